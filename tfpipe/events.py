"""The events that a run sends to its listener."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from tfpipe.errors import Diagnostic


@dataclass(frozen=True)
class Working:
    """Slow work with no steps to count has begun, such as building the graph."""

    what: str


@dataclass(frozen=True)
class Noted:
    diagnostic: Diagnostic


@dataclass(frozen=True)
class RunStarted:
    name: str
    path: Path
    stages: tuple[str, ...]


@dataclass(frozen=True)
class StageStarted:
    name: str
    type: str
    data: str | None
    rows: int | None
    reason: str = ""  # why an earlier run of it is not reused


@dataclass(frozen=True)
class VariableGroup:
    """Variables trained, or frozen for one reason, under the fewest scopes that cover just them."""

    scopes: tuple[str, ...]
    variables: int
    parameters: int
    reason: str = ""


@dataclass(frozen=True)
class TrainingStarted:
    steps: int
    steps_per_epoch: int
    trained: VariableGroup
    frozen: tuple[VariableGroup, ...]


@dataclass(frozen=True)
class Progress:
    """`step` steps are done. The metrics, `loss` first, are the means over the epoch so far."""

    step: int
    metrics: Mapping[str, float]


@dataclass(frozen=True)
class Measured:
    """A new row of the running stage's history. A resumed stage sends its earlier rows again."""

    row: Mapping[str, float]
    validation_seconds: float = 0.0


@dataclass(frozen=True)
class NodeTime:
    """Seconds, summed over the threads."""

    name: str
    forward: float
    backward: float


@dataclass(frozen=True)
class NodesTimed:
    """The steps up to `step` ran under the profiler. It is sent only if `times_nodes` is set."""

    step: int
    nodes: tuple[NodeTime, ...]
    is_compiled: bool  # then the times are those of the same steps without XLA


times_nodes = ContextVar("times_nodes", default=False)


@dataclass(frozen=True)
class StageFinished:
    """`record` is the stage's entry in `run.json`. A failed stage finishes too."""

    record: Mapping[str, Any]
    proofs: tuple[str, ...]  # what was checked, each as a short sentence
    files: tuple[Path, ...]


@dataclass(frozen=True)
class RunFinished:
    path: Path
    record: Mapping[str, Any]


Event: TypeAlias = (
    Working
    | Noted
    | RunStarted
    | StageStarted
    | TrainingStarted
    | Progress
    | Measured
    | NodesTimed
    | StageFinished
    | RunFinished
)
Listener: TypeAlias = Callable[[Event], None]

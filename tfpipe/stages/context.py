"""What every stage is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.data.load import PlanData
from tfpipe.data.rows import Rows
from tfpipe.errors import RunError
from tfpipe.events import Listener
from tfpipe.graph import Plan
from tfpipe.graph.variables import Variables
from tfpipe.runs.artifacts.npz import Arrays
from tfpipe.runs.checkpoints import Checkpoints
from tfpipe.spec.types import Stage


@dataclass(frozen=True)
class Context:
    plan: Plan
    model: BuiltModel
    data: PlanData
    listener: Listener

    @property
    def rows(self) -> Mapping[str, Rows]:
        return self.data.rows

    @property
    def variables(self) -> Variables:
        shapes = {name: tuple(v.shape) for name, v in self.model.variables.items()}
        return Variables(self.plan.graph, self.model.info, shapes=shapes)

    def batches(self, stage: Stage, size: int | None) -> Iterator[Arrays]:
        """The stage's rows in order; one empty batch if it has no data."""
        rows = self.rows.get(stage.name)
        return rows.batches(size or rows.count) if rows else iter([{}])


@dataclass(frozen=True)
class StageIO:
    """Where a running stage may write."""

    folder: Path  # for its results
    checkpoints: Checkpoints


@dataclass(frozen=True)
class Outcome:
    metrics: Mapping[str, float] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)  # further fields of its record
    proofs: tuple[str, ...] = ()
    failure: RunError | None = None  # for a stage that fails and still has results to show
    keep: bool = False  # though it fails, its files and weights are saved


Description: TypeAlias = dict[str, Any]  # only what JSON can hold


@dataclass(frozen=True)
class Prepared:
    """A stage that is traced and checked."""

    run: Callable[[StageIO], Outcome]
    description: Description = field(default_factory=dict)

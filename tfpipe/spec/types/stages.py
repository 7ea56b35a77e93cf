"""The stages, but for train stages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from tfpipe.spec.expressions import Expression
from tfpipe.spec.types.data import DataRef
from tfpipe.spec.types.values import Constant, Located, Placed

CLASS_METRICS = ("macro_precision", "macro_recall", "macro_f1")  # which `confusion` adds


@dataclass(frozen=True)
class Update(Placed):
    variable: str
    value: Expression


@dataclass(frozen=True)
class Expectation(Placed):
    metric: str
    comparison: str  # one of < <= > >= == !=
    bound: float


@dataclass(frozen=True, kw_only=True)
class Exclusions:
    freeze: tuple[Located[str], ...] = ()
    only: tuple[Located[str], ...] | None = None
    hold: tuple[Located[str], ...] = ()
    stop_gradient: tuple[Located[str], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Stage(Placed):
    """`at` is the stage's first line."""

    type: ClassVar[str]
    changes_weights: ClassVar[bool] = False
    name: str
    data: DataRef | None = None
    feed: Mapping[str, Located[Constant]] = field(default_factory=dict)  # `at` is the key
    skip: bool = False
    sound: bool = True

    @property
    def reads(self) -> tuple[DataRef, ...]:
        return (self.data,) if self.data else ()


@dataclass(frozen=True, kw_only=True)
class EvaluateStage(Stage):
    type = "evaluate"
    metrics: Mapping[str, Expression]  # with those that only `expect` names
    expect: tuple[Expectation, ...] = ()
    confusion: tuple[Expression, Expression] | None = None  # the labels and the predictions
    batch_size: int | None = 256


@dataclass(frozen=True, kw_only=True)
class PredictStage(Stage):
    type = "predict"
    outputs: Mapping[str, Expression]
    batch_size: int | None = 256


@dataclass(frozen=True, kw_only=True)
class AssignStage(Stage):
    type = "assign"
    changes_weights = True
    updates: tuple[tuple[Update, ...], ...]


@dataclass(frozen=True, kw_only=True)
class LoadStage(Stage):
    type = "load"
    changes_weights = True
    file: Located[Path]  # absolute; of a checkpoint, its .index
    only: tuple[Located[str], ...] | None = None
    exclude: tuple[Located[str], ...] = ()
    rename: Mapping[str, Located[str]] = field(default_factory=dict)  # `at` is the key


@dataclass(frozen=True, kw_only=True)
class ExportStage(Stage):
    """`feed` holds the stage's `constants`, which may name inputs too."""

    type = "export"
    outputs: Mapping[str, Expression]
    formats: tuple[Located[str], ...]
    quantize: str | None = None
    tolerance: float | None = None

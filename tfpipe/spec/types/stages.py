"""The `stages` section: a class for each type, which states what it reads, computes and writes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from tfpipe.spec.expressions import Expression
from tfpipe.spec.types.data import DataRef
from tfpipe.spec.types.selectors import Selector
from tfpipe.spec.types.values import Constant, Located, ObjectConfig, Positioned

CLASS_METRICS = ("macro_precision", "macro_recall", "macro_f1")  # which `confusion` adds
_EXPORTED = {"saved_model": "saved_model", "graph_def": "model.pb"}  # any other is model.FORMAT


@dataclass(frozen=True)
class Update(Positioned):
    variable: str
    value: Expression


@dataclass(frozen=True)
class Expectation(Positioned):
    metric: str
    comparison: str  # one of < <= > >= == !=
    bound: float


@dataclass(frozen=True, kw_only=True)
class Exclusions:
    freeze: tuple[Selector, ...] = ()
    only: tuple[Selector, ...] | None = None
    hold: tuple[Selector, ...] = ()
    stop_gradient: tuple[Selector, ...] = ()


class Expressions(NamedTuple):
    """What a stage computes. Each becomes a node, under the same field of its `StagePlan`."""

    loss: Expression | None = None
    outputs: Mapping[str, Expression] = {}  # metrics too, by label
    updates: tuple[tuple[Update, ...], ...] = ()
    extras: Mapping[str, Expression | None] = {}  # by role; `labels` are of the data's classes
    turns: tuple[Stage, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Stage(Positioned):
    """Planning, reuse and the run folder go by these properties. `at` is the stage's first line."""

    type: ClassVar[str]
    changes_weights: ClassVar[bool] = False
    adapts_layers: ClassVar[bool] = False  # gives layers such as Normalization their state
    name: str
    data: DataRef | None = None
    feed: Mapping[str, Located[Constant]] = field(default_factory=dict)  # `at` is the key
    skip: bool = False
    valid: bool = True

    @property
    def reads(self) -> tuple[DataRef, ...]:
        return (self.data,) if self.data else ()

    @property
    def expressions(self) -> Expressions:
        return Expressions()

    @property
    def selectors(self) -> tuple[Selector, ...]:
        return ()

    @property
    def input_files(self) -> list[Path]:
        """The files it reads besides its data. One may name any variable, and need any plugin."""
        return []

    @property
    def output_files(self) -> list[str]:
        """What it may write in its folder, besides the weights."""
        return []

    @property
    def packages(self) -> list[str]:
        """Besides TensorFlow and Keras, those whose version decides its result."""
        return []

    @property
    def labels(self) -> list[str]:
        """The labels of the metrics that it reports."""
        return []


@dataclass(frozen=True, kw_only=True)
class EvaluateStage(Stage):
    type = "evaluate"
    metrics: Mapping[str, Expression]  # with those that only `expect` names
    expect: tuple[Expectation, ...] = ()
    confusion: tuple[Expression, Expression] | None = None  # the labels and the predictions
    by: Located[str] | None = None  # a column of its data
    batch_size: int | None = 256

    @property
    def expressions(self) -> Expressions:
        pair = dict(zip(("labels", "predictions"), self.confusion or (), strict=False))
        return Expressions(outputs=self.metrics, extras=pair)

    @property
    def output_files(self) -> list[str]:
        by_class = ["confusion.csv", "classes.csv"] if self.confusion else []
        return [*by_class, "by.csv"] if self.by else by_class

    @property
    def labels(self) -> list[str]:
        return [*self.metrics, *(CLASS_METRICS if self.confusion else ())]


@dataclass(frozen=True, kw_only=True)
class PredictStage(Stage):
    type = "predict"
    outputs: Mapping[str, Expression]
    batch_size: int | None = 256

    @property
    def expressions(self) -> Expressions:
        return Expressions(outputs=self.outputs)

    @property
    def output_files(self) -> list[str]:
        return ["predictions.npz", "predictions.csv"]


@dataclass(frozen=True, kw_only=True)
class AssignStage(Stage):
    type = "assign"
    changes_weights = True
    updates: tuple[tuple[Update, ...], ...]
    batch_size: int | None = 256

    @property
    def expressions(self) -> Expressions:
        return Expressions(updates=self.updates)


@dataclass(frozen=True, kw_only=True)
class LoadStage(Stage):
    type = "load"
    changes_weights = True
    adapts_layers = True
    file: Located[Path]  # absolute; of a checkpoint, its .index
    only: tuple[Selector, ...] | None = None
    exclude: tuple[Selector, ...] = ()
    rename: Mapping[str, Located[str]] = field(default_factory=dict)  # `at` is the key

    @property
    def selectors(self) -> tuple[Selector, ...]:
        return (*(self.only or ()), *self.exclude)

    @property
    def input_files(self) -> list[Path]:
        return [self.file.value]

    def rename_rule(self, name: str) -> str | None:
        """The longest key of `rename` that the name starts with. The empty key fits every name."""
        fitting = (old for old in self.rename if not old or f"{name}.".startswith(f"{old}."))
        return max(fitting, key=len, default=None)

    def name_in_graph(self, name: str) -> str:
        if (old := self.rename_rule(name)) is None:
            return name
        return ".".join(filter(None, [self.rename[old].value, name[len(old) :].lstrip(".")]))

    def selects(self, name: str) -> bool:
        """Whether `only` and `exclude` let this name in the graph through."""
        included = not self.only or any(each.covers(name) for each in self.only)
        return included and not any(each.covers(name) for each in self.exclude)


@dataclass(frozen=True, kw_only=True)
class ExportStage(Stage):
    """`feed` holds the stage's `constants`, which may name inputs too."""

    type = "export"
    outputs: Mapping[str, Expression]
    formats: tuple[Located[str], ...]
    quantize: str | None = None
    tolerance: float | None = None

    @property
    def expressions(self) -> Expressions:
        return Expressions(outputs=self.outputs)

    @property
    def output_files(self) -> list[str]:
        return [_EXPORTED.get(each.value, f"model.{each.value}") for each in self.formats]

    @property
    def packages(self) -> list[str]:
        return ["tf2onnx"] if "model.onnx" in self.output_files else []


@dataclass(frozen=True, kw_only=True)
class Validation:
    data: DataRef
    every: int | None = None  # in steps; None: each epoch
    batch_size: int | None = 256


@dataclass(frozen=True, kw_only=True)
class MonitoredMetric(Positioned):
    """A metric that should keep improving. `at` is the metric's name."""

    metric: str
    patience: int
    higher_is_better: bool
    min_delta: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Plateau(MonitoredMetric):
    factor: float = 0.1
    min_scale: float = 0.0


@dataclass(frozen=True, kw_only=True)
class ScopeRule:
    """Has one of `scale`, `learning_rate` and `optimizer`."""

    selector: Selector
    scale: float | None = None
    learning_rate: float | ObjectConfig | None = None
    optimizer: ObjectConfig | None = None


@dataclass(frozen=True, kw_only=True)
class ClassWeight(Positioned):
    labels: Expression
    weights: tuple[float, ...] | Mapping[str, float] | None  # None: balanced


@dataclass(frozen=True, kw_only=True)
class Ramp(Positioned):
    start: float
    end: float
    steps: int | None = None  # None: the stage's
    curve: str = "linear"


@dataclass(frozen=True, kw_only=True)
class TrainStage(Stage):
    """With `turns`, the loss and the optimizer are those of the first turn."""

    type = "train"
    changes_weights = True
    adapts_layers = True
    loss: Expression
    optimizer: ObjectConfig
    epochs: int | None = None
    steps: int | None = None
    batch_size: int | None = 32  # None: all rows
    shuffle: bool = True
    exclusions: Exclusions = field(default_factory=Exclusions)
    metrics: Mapping[str, Expression] = field(default_factory=dict)
    updates: tuple[tuple[Update, ...], ...] = ()
    # The entries of `feed` that change with the step.
    scheduled: Mapping[str, Located[Ramp | ObjectConfig]] = field(default_factory=dict)
    warmup: Located[float] | None = None
    per_scope: tuple[ScopeRule, ...] = ()
    no_decay: tuple[Selector, ...] = ()
    sample_weight: Expression | None = None
    class_weight: ClassWeight | None = None
    validation: Validation | None = None
    early_stopping: MonitoredMetric | None = None
    plateau: Plateau | None = None
    checkpoint_every: int | None = field(default=None, compare=False)  # it decides no result
    turns: tuple[TrainStage, ...] = ()  # each named STAGE/TURN
    every: int = 1  # of a turn
    has_own_data: bool = False  # of a turn; else its `data` is the stage's, and so is its batch

    @property
    def reads(self) -> tuple[DataRef, ...]:
        return (*self.learns_from, *([self.validation.data] if self.validation else []))

    @property
    def learns_from(self) -> tuple[DataRef, ...]:
        own = (turn.data for turn in self.turns if turn.has_own_data)
        return tuple(ref for ref in (self.data, *own) if ref)

    @property
    def expressions(self) -> Expressions:
        if self.turns:
            return Expressions(turns=self.turns)
        labels = self.class_weight.labels if self.class_weight else None
        extras = {"sample_weight": self.sample_weight, "labels": labels}
        return Expressions(self.loss, self.metrics, self.updates, extras)

    @property
    def selectors(self) -> tuple[Selector, ...]:
        excluded = (text for texts in vars(self.exclusions).values() for text in texts or ())
        return (*excluded, *(rule.selector for rule in self.per_scope), *self.no_decay)

    @property
    def output_files(self) -> list[str]:
        return ["history.csv"]

    @property
    def labels(self) -> list[str]:
        """The labels of its losses and metrics, the validation's first."""
        turns = self.turns or [self]
        own = [(turn, label) for turn in turns for label in (turn.loss_label, *turn.metrics)]
        validated = (label for turn, label in own if self.validation and not turn.has_own_data)
        return [*(f"val_{label}" for label in validated), *(label for _, label in own)]

    @property
    def loss_label(self) -> str:
        _, is_turn, turn = self.name.partition("/")
        return f"{turn}_loss" if is_turn else "loss"


class ScipyFitStage(TrainStage):
    """Runs a SciPy method to convergence. For LeastSquares, `loss` holds the residuals."""

    @property
    def packages(self) -> list[str]:
        return ["scipy"]

"""Train stages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfpipe.spec.expressions import Expression
from tfpipe.spec.types.data import DataRef
from tfpipe.spec.types.stages import Exclusions, Stage, Update
from tfpipe.spec.types.values import Located, ObjectConfig, Placed


@dataclass(frozen=True, kw_only=True)
class Validation:
    data: DataRef
    every: int | None = None  # in steps; None: each epoch
    batch_size: int | None = 256


@dataclass(frozen=True, kw_only=True)
class Watch(Placed):
    """A metric that should keep improving. `at` is the metric's name."""

    metric: str
    patience: int
    higher_is_better: bool
    min_delta: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Plateau(Watch):
    factor: float = 0.1
    min_scale: float = 0.0


@dataclass(frozen=True, kw_only=True)
class ScopeRule:
    """Has one of `scale`, `learning_rate` and `optimizer`."""

    selector: Located[str]
    scale: float | None = None
    learning_rate: float | ObjectConfig | None = None
    optimizer: ObjectConfig | None = None


@dataclass(frozen=True, kw_only=True)
class ClassWeight(Placed):
    labels: Expression
    weights: tuple[float, ...] | Mapping[str, float] | None  # None: balanced


@dataclass(frozen=True, kw_only=True)
class Ramp(Placed):
    start: float
    end: float
    steps: int | None = None  # None: the stage's
    curve: str = "linear"


@dataclass(frozen=True, kw_only=True)
class TrainStage(Stage):
    """With `turns`, the loss and the optimizer are those of the first turn."""

    type = "train"
    changes_weights = True
    loss: Expression
    optimizer: ObjectConfig
    epochs: int | None = None
    steps: int | None = None
    batch_size: int | None = 32  # None: all rows
    shuffle: bool = True
    exclusions: Exclusions = field(default_factory=Exclusions)
    metrics: Mapping[str, Expression] = field(default_factory=dict)
    updates: tuple[tuple[Update, ...], ...] = ()
    scheduled: Mapping[str, Located[Ramp | ObjectConfig]] = field(
        default_factory=dict
    )  # from `feed`
    warmup: Located[float] | None = None
    per_scope: tuple[ScopeRule, ...] = ()
    no_decay: tuple[Located[str], ...] = ()
    sample_weight: Expression | None = None
    class_weight: ClassWeight | None = None
    validation: Validation | None = None
    early_stopping: Watch | None = None
    plateau: Plateau | None = None
    checkpoint_every: int | None = field(default=None, compare=False)  # it decides no result
    turns: tuple[TrainStage, ...] = ()  # each named STAGE/TURN
    every: int = 1  # of a turn

    @property
    def reads(self) -> tuple[DataRef, ...]:
        return (*super().reads, *([self.validation.data] if self.validation else []))

    @property
    def labels(self) -> list[str]:
        """Of all that it measures, on the validation rows first."""
        own = [label for turn in self.turns or [self] for label in (turn.loss_label, *turn.metrics)]
        return [f"val_{label}" for label in own if self.validation] + own

    @property
    def loss_label(self) -> str:
        _, is_turn, turn = self.name.partition("/")
        return f"{turn}_loss" if is_turn else "loss"


@dataclass(frozen=True, kw_only=True)
class ScipyFitStage(TrainStage):
    """Runs a SciPy method to convergence. For LeastSquares, `loss` holds the residuals."""

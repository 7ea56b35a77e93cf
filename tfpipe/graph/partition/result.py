"""What becomes of each variable in a stage, and why."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tfpipe.errors import Diagnostic, InputError, Position, input_error
from tfpipe.graph.graph import ForwardMode
from tfpipe.graph.stages import StagePlan
from tfpipe.graph.variables import Slice
from tfpipe.spec.types import TrainStage


@dataclass(frozen=True)
class Reason:
    text: str
    at: Position | None = None  # the selector behind it; None where nothing was declared

    @property
    def declared(self) -> bool:
        return self.at is not None


UNREACHED = Reason("the loss does not reach it")
NOT_TRAINABLE = Reason("not trainable")
NO_GRADIENT = Reason("the loss has no gradient for it")

Pinned = Mapping[str, Mapping[Slice, Reason]]  # by variable; its slices may overlap


@dataclass(frozen=True)
class Partition:
    """Every variable is in exactly one of `trained`, `updated` and `frozen`."""

    trained: tuple[str, ...]  # moved by the optimizer
    updated: tuple[str, ...]  # moved otherwise: running statistics, and targets of `updates`
    frozen: Mapping[str, Reason]  # proved unchanged after the stage
    mode: ForwardMode
    warnings: tuple[Diagnostic, ...]
    pinned: Pinned = field(default_factory=dict)  # parts of `trained`, also proved unchanged
    resting: frozenset[str] = frozenset()  # declared nodes that an exclusion puts in inference mode

    @property
    def slices(self) -> dict[Slice, Reason]:
        return {part: why for parts in self.pinned.values() for part, why in parts.items()}

    @property
    def frozen_names(self) -> list[str]:
        """All that is proved unchanged: whole variables, and parts such as `fc.bias[:2]`."""
        return sorted([*self.frozen, *map(str, self.slices)])

    def without_gradient(self, names: Collection[str], targets: Collection[str]) -> Partition:
        """Only a traced graph shows that a gradient is missing, as it is through `argmax`."""
        return replace(
            self,
            trained=tuple(name for name in self.trained if name not in names),
            updated=tuple(sorted({*self.updated, *(n for n in names if n in targets)})),
            frozen={**self.frozen, **{n: NO_GRADIENT for n in names if n not in targets}},
            pinned={name: parts for name, parts in self.pinned.items() if name not in names},
        )


def pinned_throughout(turns: Sequence[Partition]) -> Pinned:
    """The parts that every turn leaves alone, by an index or by freezing the whole variable."""
    pinned = {}
    for name in sorted({name for turn in turns for name in turn.pinned}):
        common, *others = (turn.pinned.get(name, {}) for turn in turns if name not in turn.frozen)
        for parts in others:
            common = {
                both: reason
                for part, reason in common.items()
                for other in parts
                if (both := part.overlap(other))
            }
        if common:
            pinned[name] = common
    return pinned


def nothing_to_train(plan: StagePlan[TrainStage], result: Partition) -> InputError:
    reasons = list(dict.fromkeys(result.frozen.values()))
    declared = next((reason.at for reason in reasons if reason.declared), None)
    why = "; ".join(reason.text for reason in reasons)
    hint = "The loss depends on no trainable variable."
    if declared:
        hint = f"Every variable is left out ({why}). Exclude less, or use another loss."
    elif NO_GRADIENT in reasons:
        hint = "The loss has no gradient. Look for an argmax, a comparison or a cast in it."
    return input_error(
        declared or plan.stage.loss.at,
        f"the stage {plan.stage.name!r} has nothing to train",
        hint,
    )

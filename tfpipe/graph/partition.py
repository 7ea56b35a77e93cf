"""Who trains in a stage, and why. The plan, the step, the proof and the record all read it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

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

SlicesByVariable = Mapping[str, Mapping[Slice, Reason]]  # a variable's slices may overlap


@dataclass(frozen=True)
class Partition:
    """Every variable is in exactly one of `trained`, `updated` and `frozen`."""

    trained: tuple[str, ...]  # moved by the optimizer
    updated: tuple[str, ...]  # moved otherwise: running statistics, and targets of `updates`
    frozen: Mapping[str, Reason]  # proved unchanged after the stage
    mode: ForwardMode
    warnings: tuple[Diagnostic, ...]
    frozen_slices: SlicesByVariable  # parts of `trained`, also proved unchanged
    frozen_nodes: frozenset[str]  # declared nodes whose every use runs in inference mode

    @property
    def slices(self) -> dict[Slice, Reason]:
        return {part: why for parts in self.frozen_slices.values() for part, why in parts.items()}

    @property
    def frozen_names(self) -> list[str]:
        """All that is proved unchanged: whole variables, and parts such as `fc.bias[:2]`."""
        return sorted([*self.frozen, *map(str, self.slices)])

    def settled(self, plan: StagePlan[TrainStage], missing: Collection[str]) -> Partition:
        """The partition that no longer trains the variables that `MissingGradients` names."""
        final = replace(
            self,
            trained=tuple(name for name in self.trained if name not in missing),
            updated=tuple(sorted({*self.updated, *(n for n in missing if n in plan.targets)})),
            frozen={**self.frozen, **{n: NO_GRADIENT for n in missing if n not in plan.targets}},
            frozen_slices={n: s for n, s in self.frozen_slices.items() if n not in missing},
        )
        if not final.trained:
            raise nothing_to_train(plan, final)
        return final


class MissingGradients(Exception):
    """Abandons a trace whose partition trains variables that the loss has no gradient for.

    Only a backward pass shows that, as through `argmax`. The caller traces the settled one afresh.
    """

    def __init__(self, stage: str, names: Sequence[str]) -> None:
        super().__init__(f"{stage!r} has no gradient for {', '.join(names)}")
        self.stage = stage  # or the turn
        self.names = names


def across_turns(turns: Sequence[Partition]) -> Partition:
    """A variable, or a part of one, is frozen in the stage only if it is in every turn."""
    first, trained = turns[0], {name for turn in turns for name in turn.trained}
    return replace(
        first,
        trained=tuple(sorted(trained)),
        updated=tuple(sorted({name for turn in turns for name in turn.updated} - trained)),
        frozen={n: why for n, why in first.frozen.items() if all(n in t.frozen for t in turns)},
        frozen_slices=_common_slices(turns),
        mode=replace(first.mode, training=frozenset(n for t in turns for n in t.mode.training)),
    )


def _common_slices(turns: Sequence[Partition]) -> SlicesByVariable:
    """The parts that every turn leaves alone, by an index or by freezing the whole variable."""
    found = {}
    for name in sorted({name for turn in turns for name in turn.frozen_slices}):
        common, *others = (
            turn.frozen_slices.get(name, {}) for turn in turns if name not in turn.frozen
        )
        for parts in others:
            common = {
                both: reason
                for part, reason in common.items()
                for other in parts
                if (both := part.overlap(other))
            }
        if common:
            found[name] = common
    return found


def nothing_to_train(plan: StagePlan[TrainStage], result: Partition) -> InputError:
    reasons = list(dict.fromkeys(result.frozen.values()))
    declared = next((reason.at for reason in reasons if reason.declared), None)
    why = "; ".join(reason.text for reason in reasons)
    hint = "The loss depends on no trainable variable."
    if declared:
        hint = f"Every variable is frozen ({why}). Freeze less, or use another loss."
    elif NO_GRADIENT in reasons:
        hint = "The loss has no gradient. Look for an argmax, a comparison or a cast in it."
    return input_error(
        declared or plan.stage.loss.at,
        f"the stage {plan.stage.name!r} has nothing to train",
        hint,
    )

"""The proof, after a stage, that all that is frozen has the bytes that it had before."""

from __future__ import annotations

import hashlib

import numpy as np

from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.pretrained.imports.custom_gradients import lost_gradients
from tfpipe.errors import Diagnostic, RunError, listing, run_error
from tfpipe.graph.optimizing import unused_selector_warnings
from tfpipe.graph.partition import NO_GRADIENT, Partition, Reason
from tfpipe.graph.stages import StagePlan
from tfpipe.graph.variables import Slice, covering_scopes
from tfpipe.spec.types import Stage, TrainStage
from tfpipe.stages.context import Context, Description


class FrozenCheck:
    """Made before the stage's first step, and asked after its last."""

    def __init__(self, model: BuiltModel, decided: Partition) -> None:
        self._model = model
        self._decided = decided
        self._frozen: dict[str | Slice, Reason] = dict(
            [*decided.frozen.items(), *decided.slices.items()]
        )
        self._before = {what: self._digest(what) for what in self._frozen}

    def _digest(self, what: str | Slice) -> bytes:
        name, index = (what.variable, what.index) if isinstance(what, Slice) else (what, ...)
        values = np.asarray(self._model.variables[name].value)[index]
        return hashlib.sha256(values.tobytes()).digest()

    def broken(self, stage: Stage) -> RunError | None:
        moved = [what for what, before in self._before.items() if self._digest(what) != before]
        if not moved:
            return None
        reason = self._frozen[moved[0]]
        names = listing(map(str, moved))
        return run_error(
            reason.at or stage.at,
            f"the stage {stage.name!r} changed {names}, which it freezes ({reason.text})",
            "Its weights were not kept. Look for a layer that writes its own variables.",
        )

    @property
    def proofs(self) -> tuple[str, ...]:
        count = len(self._decided.frozen)
        subject = "1 frozen variable has" if count == 1 else f"{count} frozen variables have"
        subjects = [subject] if count else []
        if parts := [str(part) for part in self._decided.slices]:
            subjects.append(f"{listing(parts)} {'has' if len(parts) == 1 else 'have'}")
        return tuple(f"{subject} the same bytes as before" for subject in subjects)


def record_fields(decided: Partition, resumed_from_step: int = 0) -> Description:
    return {
        "trained": list(decided.trained),
        "updated": list(decided.updated),
        "frozen": decided.frozen_names,
        "resumed_from_step": resumed_from_step,
    }


def late_warnings(
    plan: StagePlan[TrainStage], decided: Partition, context: Context
) -> list[Diagnostic]:
    """Those that only the built graph shows. The plan has reported the others."""
    found = [warning for warning in decided.warnings if warning not in context.plan.warnings]
    if not _unfreezes_more_later(plan.stage, context):
        found += unused_selector_warnings(plan.stage, decided.trained, context.variables)
    if stuck := [name for name, reason in decided.frozen.items() if reason == NO_GRADIENT]:
        names = listing(covering_scopes(stuck, context.model.variables))
        message = f"the loss depends on {names}, but has no gradient for it, so it will not train"
        hint = "Look for an argmax, a comparison or a cast on the way, or list it in `freeze`."
        found.append(Diagnostic(plan.stage.loss.at, message, hint, "warning"))
    return [*found, *lost_gradients(context.model, plan.loss, decided)]


def _unfreezes_more_later(stage: TrainStage, context: Context) -> bool:
    """The stages of one `unfreeze` share a place, and the last trains all that the others do."""
    family = [other.stage.name for other in context.plan.stages if other.stage.at is stage.at]
    return stage.name in family[:-1]

"""What a train stage says of who trains, whether it takes steps or runs to convergence."""

from __future__ import annotations

from tfpipe.errors import Diagnostic, listing
from tfpipe.graph.optimizing import idle_selectors
from tfpipe.graph.partition import NO_GRADIENT, Partition
from tfpipe.graph.stages import StagePlan
from tfpipe.graph.variables import covering_scopes
from tfpipe.spec.types import TrainStage
from tfpipe.stages.context import Context, Description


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
    """Those that only the built graph shows. The plan has told the others."""
    found = [warning for warning in decided.warnings if warning not in context.plan.warnings]
    if _unfreezes_more_later(plan.stage, context):
        idle = list(idle_selectors(plan.stage, decided.trained, context.variables))
        found = [warning for warning in found if warning not in idle]
    if stuck := [name for name, reason in decided.frozen.items() if reason == NO_GRADIENT]:
        names = listing(covering_scopes(stuck, context.program.variables))
        message = f"the loss depends on {names}, but has no gradient for it, so it will not train"
        hint = "Look for an argmax, a comparison or a cast on the way, or exclude it with `freeze`."
        found.append(Diagnostic(plan.stage.loss.at, message, hint, "warning"))
    return found


def _unfreezes_more_later(stage: TrainStage, context: Context) -> bool:
    """The stages of one `unfreeze` share a place, and the last trains all that the others do."""
    family = [other.stage.name for other in context.plan.stages if other.stage.at is stage.at]
    return stage.name in family[:-1]

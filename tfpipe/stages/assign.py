"""The assign stage."""

from __future__ import annotations

import tensorflow as tf

from tfpipe.backend.lowering.updates import apply_updates
from tfpipe.backend.runtime.rng import Moment
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import AssignStage
from tfpipe.stages.context import Context, Desk, Outcome, Prepared


def prepare(plan: StagePlan[AssignStage], context: Context) -> Prepared:
    def update() -> None:
        apply_updates(context.program, plan.updates, plan.setting, Moment(plan.stage.name), {})

    traced = tf.function(update, autograph=False).get_concrete_function()

    def run(desk: Desk) -> Outcome:
        traced()
        return Outcome(details={"updated": sorted(plan.targets)})

    return Prepared(run)

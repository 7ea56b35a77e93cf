"""The assign stage."""

from __future__ import annotations

import tensorflow as tf

from tfpipe.backend.lowering.updates import apply_updates
from tfpipe.backend.runtime.rng import RngContext
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import AssignStage
from tfpipe.stages.context import Context, Outcome, Prepared, StageIO


def prepare(plan: StagePlan[AssignStage], context: Context) -> Prepared:
    def update() -> None:
        apply_updates(context.model, plan.updates, plan.mode, RngContext(plan.stage.name), {})

    traced = tf.function(update, autograph=False).get_concrete_function()

    def run(stage_io: StageIO) -> Outcome:
        traced()
        return Outcome(details={"updated": sorted(plan.targets)})

    return Prepared(run)

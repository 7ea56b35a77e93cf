"""The predict stage."""

from __future__ import annotations

from tfpipe.backend.lowering.inference import Inference
from tfpipe.graph.stages import StagePlan
from tfpipe.runs.artifacts.predictions import write_predictions
from tfpipe.spec.types import PredictStage
from tfpipe.stages.context import Context, Outcome, Prepared, StageIO


def prepare(plan: StagePlan[PredictStage], context: Context) -> Prepared:
    stage = plan.stage
    predict = Inference(context.model, plan.mode, stage.name, plan.outputs, averaged=False)

    def run(stage_io: StageIO) -> Outcome:
        outputs = predict(context.batches(stage, stage.batch_size))
        rows = context.rows.get(stage.name)
        is_table = rows and all(array.shape[:1] == (rows.count,) for array in outputs.values())
        write_predictions(stage_io.folder, outputs, rows.count if rows and is_table else None)
        return Outcome()

    return Prepared(run)

"""Compares an evaluate or a predict stage with itself at another batch size."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import tensorflow as tf

from tfpipe.backend.lowering.inference import Inference
from tfpipe.check.results import Difference, Kind, Observed, StageCheck
from tfpipe.check.rounding import first_difference
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import EvaluateStage, PredictStage
from tfpipe.stages.context import Context

FEWEST_ROWS, MOST_ROWS = 64, 1024
OTHER_SIZES = (7, 3, 1)


def check_inference(plan: StagePlan[EvaluateStage | PredictStage], context: Context) -> StageCheck:
    stage, model = plan.stage, context.model
    if not (every := context.rows.get(stage.name)) or every.count < 2:
        return StageCheck(stage.name, stage.type)
    rows = every.sample(min(MOST_ROWS, max(FEWEST_ROWS, stage.batch_size or MOST_ROWS)))
    size = min(stage.batch_size or rows.count, rows.count)
    other = next((n for n in OTHER_SIZES if n < size), rows.count)

    def compared(kind: Kind, outputs: Mapping[str, str]) -> Difference | None:
        if not outputs:
            return None
        run = Inference(model, plan.mode, stage.name, outputs, averaged=kind == "metric")

        def at(batch_size: int) -> list[Observed]:
            arrays = run(rows.batches(batch_size))
            return [Observed(kind, label, arrays[label]) for label in outputs]

        return first_difference(at(size), lambda: at(other), model)

    own: Kind = "metric" if isinstance(stage, EvaluateStage) else "output"
    if difference := compared(own, plan.outputs) or compared("output", plan.extras):
        nodes = {name: name for name in _comparable_nodes(plan, context)}
        avoiding = (f"stages.{stage.name}.batch_size=all",)
        difference = replace(compared("node", nodes) or difference, avoided_by=avoiding)
    sizes = (f"batches of {size:,} and of {other:,}",)
    return StageCheck(stage.name, stage.type, sizes, rows.count, difference=difference)


def _comparable_nodes(plan: StagePlan[EvaluateStage | PredictStage], context: Context) -> list[str]:
    """Those with one tensor whose shape does not follow the batch, from the inputs onward."""
    graph, specs = context.model.graph, context.model.specs
    return [
        name
        for name in graph.ancestors(plan.roots, plan.mode)
        if name in graph.named
        and isinstance(spec := specs.get(name), tf.TensorSpec)
        and spec.shape[1:].is_fully_defined()
    ]

"""The assign stage."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import tensorflow as tf

from tfpipe.backend.core.values import is_batched
from tfpipe.backend.lowering.inference import Inference
from tfpipe.backend.lowering.updates import apply_updates
from tfpipe.backend.runtime.rng import RngContext
from tfpipe.errors import run_error
from tfpipe.graph.stages import Assignment, StagePlan
from tfpipe.spec.types import AssignStage
from tfpipe.stages.context import Context, Outcome, Prepared, StageIO


def prepare(plan: StagePlan[AssignStage], context: Context) -> Prepared:
    entries = [_traced(entry, plan, context) for entry in plan.updates]

    def run(stage_io: StageIO) -> Outcome:
        for apply in entries:
            apply()
        return Outcome(details={"updated": sorted(plan.targets)})

    return Prepared(run)


def _traced(
    entry: Sequence[Assignment], plan: StagePlan[AssignStage], context: Context
) -> Callable[[], None]:
    """What reads the data is computed over all rows first, as a predict stage would."""
    stage, model, rows = plan.stage, context.model, context.rows.get(plan.stage.name)
    measured = {u.node: u for u in entry if model.graph.inputs_of([u.node], plan.mode)}
    signature = {}
    if rows and measured:
        measure = Inference(model, plan.mode, stage.name, {n: n for n in measured}, averaged=False)
        signature = {
            node: tf.TensorSpec([rows.count, *x.shape[1:]] if is_batched(x) else x.shape, x.dtype)
            for node, x in measure.symbolic.items()
        }

    def update(given: dict[str, tf.Tensor]) -> None:
        apply_updates(model, [entry], plan.mode, RngContext(stage.name), given)

    traced = tf.function(update, autograph=False).get_concrete_function(signature)

    def apply() -> None:
        found = measure(context.batches(stage, stage.batch_size)) if signature else {}
        for node, value in found.items():
            if not signature[node].shape.is_compatible_with(value.shape):
                target = measured[node]
                message = f"{target.variable!r} cannot take a value of shape {list(value.shape)}"
                raise run_error(target.at, message, "Reduce it, or give it a fixed size.")
        traced({node: tf.constant(value, signature[node].dtype) for node, value in found.items()})

    return apply

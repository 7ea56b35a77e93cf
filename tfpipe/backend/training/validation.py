"""A train stage's loss and metrics on the rows that it holds out."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfpipe.backend.lowering.forward_pass import ForwardPass
from tfpipe.backend.lowering.inference import Inference
from tfpipe.backend.training.cache.feature_cache import InputSource, validation_mode
from tfpipe.backend.training.step import Step
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import TrainStage


class Validation:
    """The metrics are an evaluate stage's. A loss is that of the steps, in inference mode.

    As in Keras, it has no class weights.
    """

    def __init__(
        self, plan: StagePlan[TrainStage], turns: Sequence[Step], input_source: InputSource
    ) -> None:
        assert plan.stage.validation
        self._plan, self._turns, self._input_source = plan, turns, input_source
        self._batch_size = plan.stage.validation.batch_size
        model = turns[0].model
        self._measure = Inference(
            model,
            validation_mode(model, plan),
            plan.stage.name,
            plan.validated,
            averaged=True,
            cached=input_source.cached,
            batch_outputs=self._loss_terms,
        )

    def __call__(self) -> dict[str, float]:
        rows = self._input_source.rows
        assert rows
        means = self._measure(rows.batches(self._batch_size or rows.count))
        return {
            label: float(means.get(f"{label}:weighted", means[label]))
            + float(means.get(f"{label}:penalty", 0))
            for label in self._plan.reported
        }

    def _loss_terms(self, forward: ForwardPass) -> dict[str, tf.Tensor]:
        """A batch's terms are repeated for each of its rows, so that a short one counts less."""
        terms = {}
        for turn in self._turns:
            label, loss = turn.plan.stage.loss_label, turn.loss
            if turn.plan.stage.sample_weight:
                terms[f"{label}:weighted"] = loss.of_examples(forward, by_class=False)
                if _combines_rows(forward, [turn.plan.loss, turn.plan.extras["sample_weight"]]):
                    self._batch_size = self._plan.stage.batch_size
            if penalties := loss.penalties(forward):
                terms[f"{label}:penalty"] = tf.add_n([tf.cast(p, tf.float64) for p in penalties])
            if loss.activity_losses(forward):  # one may grow with the batch, as a sum does
                self._batch_size = self._plan.stage.batch_size
        given = (
            forward.values[name] for name in self._input_source.names if name in forward.values
        )
        rows = tf.shape(next(given, [0]))[:1]
        return {label: tf.fill(rows, tf.cast(term, tf.float64)) for label, term in terms.items()}


def _combines_rows(forward: ForwardPass, nodes: list[str]) -> bool:
    return not forward.across_rows.isdisjoint(forward.graph.ancestors(nodes, forward.mode))

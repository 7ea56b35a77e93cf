"""A stage's loss, as the steps, SciPy and the validation all compute it."""

from __future__ import annotations

import tensorflow as tf

from tfpipe.backend.program import Program
from tfpipe.backend.slices import Pins
from tfpipe.backend.trace import Trace
from tfpipe.backend.weighting import Weighting
from tfpipe.data.rows import Rows
from tfpipe.graph.partition import Partition
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import TrainStage


class Loss:
    """The mean of the weighted examples, plus the penalties of whatever is not excluded."""

    def __init__(
        self, program: Program, plan: StagePlan[TrainStage], partition: Partition, rows: Rows | None
    ) -> None:
        self._program = program
        self._node = plan.loss
        self._partition = partition
        self._pins = Pins(program, partition.pinned)
        self._weighting = Weighting(program, plan, rows)

    def __call__(self, trace: Trace) -> tf.Tensor:
        loss = self.of_examples(trace)
        return sum((tf.cast(penalty, loss.dtype) for penalty in self.penalties(trace)), loss)

    def of_examples(self, trace: Trace, *, by_class: bool = True) -> tf.Tensor:
        """As in Keras, the mean is over the examples, and not over their weights."""
        losses = self._weighting.by_sample(trace.number(self._node), trace)
        return tf.reduce_mean(self._weighting.by_class(losses, trace) if by_class else losses)

    def penalties(self, trace: Trace) -> list[tf.Tensor]:
        """Scalars: the activity losses, and then the regularizers of the trained variables."""
        penalties = self.activity_losses(trace)
        for name in self._partition.trained:
            variable = self._program.variables[name]
            if variable.regularizer is not None:
                value = tf.convert_to_tensor(variable.value)
                penalties.append(variable.regularizer(self._pins.free_part(name, value)))
        return [tf.reduce_sum(penalty) for penalty in penalties]

    def activity_losses(self, trace: Trace) -> list[tf.Tensor]:
        """Of `activity_regularizer` and `add_loss`, in the layers that the loss depends on."""
        graph, resting = self._program.graph, self._partition.resting
        trace.value(self._node)
        return [
            loss
            for name in graph.ancestors([self._node], trace.setting)
            if graph.nodes[name].origin not in resting
            for loss in trace.activity_losses.get(name, ())
        ]

"""The batches of a turn that has its own `data`: like the stage's, a pure function of the step."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfpipe.backend.distribute.strategy import worker_shard
from tfpipe.backend.training.batches import Batches, BatchIndices
from tfpipe.data.rows import Rows
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import TrainStage


class TurnBatches:
    """Every batch is full: one that the rows run out in goes on into their next order."""

    def __init__(self, plan: StagePlan[TrainStage], rows: Rows, root: int) -> None:
        stage = plan.stage
        self.size = min(stage.batch_size or rows.count, rows.count)
        self.bytes = self.size * rows.narrowed(plan.inputs, {}).example_bytes
        # Their names in a step's batch, where the stage's rows may fill the same inputs.
        self.keys = {name: f"{stage.name}:{name}" for name in plan.inputs}
        self._rows, self._every = rows, stage.every
        self._batches = Batches(rows.count, self.size, stage.shuffle, root, stage.name)

    def batch(self, step: int) -> dict[str, tf.Tensor]:
        taken = self._rows.take(self._examples(step, 1)[0], self.keys)
        return {name: tf.constant(array) for name, array in taken.items()}

    def stacked(self, first: int, steps: int, length: int) -> dict[str, tf.Tensor]:
        """This worker's rows for some steps, as `[length, rows, ...]`. What is over is filler."""
        examples = self._examples(first, steps)[:, worker_shard().taken(self.size)]
        taken = self._rows.take(examples.ravel(), self.keys)
        return {
            self.keys[name]: tf.constant(np.resize(x, (length, examples.shape[1], *x.shape[1:])))
            for name, x in taken.items()
        }

    def picked(self, batch: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return {name: batch[key] for name, key in self.keys.items()}

    def _examples(self, first: int, steps: int) -> BatchIndices:
        taken_before = np.arange(first, first + steps) // self._every
        places = taken_before[:, None] * self.size + np.arange(self.size)
        start, end = (int(place) // self._rows.count for place in (places[0, 0], places[-1, -1]))
        orders = np.concatenate([self._batches.order(epoch) for epoch in range(start, end + 1)])
        return orders[places - start * self._rows.count]

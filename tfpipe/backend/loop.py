"""Many steps in one call: the batches are picked, and the metrics logged, inside the graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend import private
from tfpipe.backend.batches import Batches, Block
from tfpipe.backend.distribution import active_team, own_portion
from tfpipe.backend.feeding import Tensors
from tfpipe.backend.tally import Numbers

MOST_ROWS_A_CALL = 2**20
MOST_STEPS_A_CALL = 2**12
MOST_STEPS_UNDER_XLA = 2**9  # it needs fixed shapes, so each block is padded to this length


class Loop:
    """`step` takes this process's rows of a batch, the step's number and the whole batch's size.

    It gives `width` numbers to log.
    """

    def __init__(
        self,
        step: Callable[[Tensors, tf.Tensor, tf.Tensor], tf.Tensor],
        signature: Mapping[str, tf.TensorSpec],
        batches: Batches,
        width: int,
    ) -> None:
        self._step = step
        self._batches = batches
        self._width = width
        count = tf.TensorSpec([], tf.int32)
        self._signature = signature, tf.TensorSpec([None, None], tf.int32), count, count
        self.traced = tf.function(self._steps, autograph=False).get_concrete_function(
            *self._signature
        )
        self._compiled: Any = None
        self.most = MOST_STEPS_A_CALL
        if not batches.is_whole:
            self.most = min(self.most, max(1, MOST_ROWS_A_CALL // batches.size))

    def compile(self) -> None:
        """From now on full batches go through XLA. A short one is not worth compiling again."""
        self.most = min(self.most, MOST_STEPS_UNDER_XLA)
        # Traced again, as TensorFlow differentiates an inner loop in another way for XLA.
        function = tf.function(self._steps, autograph=False, jit_compile=True)
        self._compiled = function.get_concrete_function(*self._signature)

    def __call__(self, data: Tensors, block: Block, first: int) -> Numbers:
        """A line for each step taken, which among several workers may be fewer than the block's."""
        if not (team := active_team()):
            return self._run(data, block, first)
        with team.in_contact():
            return self._run(data, block[: team.fewest_steps(first, len(block))], first)

    def _run(self, data: Tensors, block: Block, first: int) -> Numbers:
        is_short = not self._batches.is_whole and block.shape[1] != self._batches.size
        if self._compiled is None or is_short:
            return self.without_xla(data, block, first)
        padded = np.zeros((self.most, block.shape[1]), np.int32)
        padded[: len(block)] = block
        return _call(self._compiled, data, padded, first, len(block))[: len(block)]

    def without_xla(self, data: Tensors, block: Block, first: int) -> Numbers:
        return _call(self.traced, data, block, first, len(block))

    def _steps(
        self, data: Tensors, block: tf.Tensor, first: tf.Tensor, count: tf.Tensor
    ) -> tf.Tensor:
        whole, portion = self._batches.is_whole, own_portion()
        rows = tf.constant(self._batches.rows) if whole else tf.shape(block)[1]
        if portion.count > 1 and not whole:
            block = block[:, portion.taken(rows)]

        def body(index: tf.Tensor, log: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            batch = data if whole else _picked(data, block[index])
            return index + 1, log.write(index, self._step(batch, first + index, rows))

        log = tf.TensorArray(tf.float64, tf.shape(block)[0], element_shape=[self._width])
        _, log = tf.while_loop(
            lambda index, _: index < count, body, (0, log), parallel_iterations=1
        )
        return log.stack()


def _picked(data: Tensors, rows: tf.Tensor) -> Tensors:
    return {name: tf.gather(column, rows) for name, column in data.items()}


def _call(function: Any, data: Tensors, block: Block, first: int, count: int) -> Numbers:
    numbers = (tf.constant(value) for value in (block, np.int32(first), np.int32(count)))
    return private.call_flat(function, [*tf.nest.flatten(data), *numbers]).numpy()

"""Many steps in one call: the batches are picked, and the metrics logged, inside the graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.compat import tracing
from tfpipe.backend.compat.cpp_logging import start_xla_quietly
from tfpipe.backend.distribute.strategy import active_worker_group, worker_shard
from tfpipe.backend.training.batches import Batches, BatchIndices
from tfpipe.backend.training.feeding import BYTES_A_CHUNK, Tensors
from tfpipe.backend.training.metric_means import Numbers
from tfpipe.backend.training.turn_batches import TurnBatches
from tfpipe.backend.xla.parity import Parity, exempt

MOST_ROWS_A_CALL = 2**20
MOST_STEPS_A_CALL = 2**12


class FailedCheck(Exception):
    """XLA went on where TensorFlow may raise an error, so the variables must be put back."""

    def __init__(self, passed_steps: int) -> None:
        self.passed_steps = passed_steps  # of this call, before the one that failed


class Loop:
    """`step` takes this process's rows of a batch, the step's number and the whole batch's size.

    It gives `width` numbers to log. The rows of `own` come stacked, a batch for each step.
    """

    def __init__(
        self,
        step: Callable[[Tensors, tf.Tensor, tf.Tensor], tf.Tensor],
        signature: Mapping[str, tf.TensorSpec],
        batches: Batches,
        width: int,
        own: Sequence[TurnBatches] = (),
    ) -> None:
        self._own = own
        self._stacked = {key for each in own for key in each.keys.values()}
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
        for each in own:
            self.most = min(self.most, max(1, BYTES_A_CHUNK // max(1, each.bytes)))

    def compile(self, most: int, *, whole_loop: bool) -> list[str]:
        """From now on full batches go through XLA. A short one is not worth compiling again.

        XLA gets the whole loop, or only the step, which TensorFlow's loop then calls. It needs
        fixed shapes, so each call's indices are padded to the `most` steps that one can take.
        If XLA would give other results for some ops, it returns their types and changes nothing.
        """
        start_xla_quietly()
        self._parity = Parity()
        # Traced again, as TensorFlow differentiates an inner loop in another way for XLA.
        step = self._checked_step
        if not whole_loop:
            step = tf.function(step, autograph=False, jit_compile=True)
        steps = partial(self._checked_steps, step)
        function = tf.function(steps, autograph=False, jit_compile=whole_loop)
        compiled = function.get_concrete_function(*self._signature)
        if not (unmatched := self._parity.unmatched(compiled.graph)):
            self._compiled = compiled
            self.most = min(self.most, most)
        return unmatched

    def __call__(self, data: Tensors, indices: BatchIndices, first: int) -> Numbers:
        """Returns a row of the log for each step. Several workers may take fewer than asked."""
        if not (group := active_worker_group()):
            return self._run(data, indices, first)
        with group.in_contact():
            return self._run(data, indices[: group.fewest_steps(first, len(indices))], first)

    def _run(self, data: Tensors, indices: BatchIndices, first: int) -> Numbers:
        is_short = not self._batches.is_whole and indices.shape[1] != self._batches.size
        if self._compiled is None or is_short:
            return self.without_xla(data, indices, first)
        padded = np.zeros((self.most, indices.shape[1]), np.int32)
        padded[: len(indices)] = indices
        data = self._with_own(data, first, len(indices), self.most)
        log = _call(self._compiled, data, padded, first, len(indices))[: len(indices)]
        if log[:, -1].any():
            raise FailedCheck(int(log[:, -1].argmax()))
        return log[:, :-1]

    def without_xla(self, data: Tensors, indices: BatchIndices, first: int) -> Numbers:
        data = self._with_own(data, first, len(indices), len(indices))
        return _call(self.traced, data, indices, first, len(indices))

    def _with_own(self, data: Tensors, first: int, steps: int, length: int) -> Tensors:
        for each in self._own:
            data = {**data, **each.stacked(first, steps, length)}
        return data

    def _steps(
        self, data: Tensors, indices: tf.Tensor, first: tf.Tensor, count: tf.Tensor
    ) -> tf.Tensor:
        whole, shard = self._batches.is_whole, worker_shard()
        rows = self._rows(indices)
        if shard.count > 1 and not whole:
            indices = indices[:, shard.taken(rows)]

        def body(index: tf.Tensor, log: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            batch = self._batch(data, indices, index)
            return index + 1, log.write(index, self._step(batch, first + index, rows))

        return _logged(body, count, indices, self._width)

    def _checked_step(self, batch: Tensors, number: tf.Tensor, rows: tf.Tensor) -> Any:
        return self._parity.traced(lambda: self._step(batch, number, rows))

    def _checked_steps(
        self,
        step: Callable[..., Any],
        data: Tensors,
        indices: tf.Tensor,
        first: tf.Tensor,
        count: tf.Tensor,
    ) -> tf.Tensor:
        """For XLA. It stops after a step that fails a check, and logs that in one more column."""
        rows = self._rows(indices)

        def body(index: tf.Tensor, log: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            with exempt():
                batch = self._batch(data, indices, index)
            line, failed = step(batch, first + index, rows)
            line = tf.concat([line, [tf.cast(failed, line.dtype)]], 0)
            return tf.where(failed, count, index + 1), log.write(index, line)

        return _logged(body, count, indices, self._width + 1)

    def _rows(self, indices: tf.Tensor) -> tf.Tensor:
        return tf.constant(self._batches.rows) if self._batches.is_whole else tf.shape(indices)[1]

    def _batch(self, data: Tensors, indices: tf.Tensor, index: tf.Tensor) -> Tensors:
        own = {key: tf.gather(data[key], index) for key in sorted(self._stacked)}
        shared = {name: column for name, column in data.items() if name not in own}
        if self._batches.is_whole:
            return shared | own
        rows = indices[index]
        return {name: tf.gather(column, rows) for name, column in shared.items()} | own


def _logged(
    body: Callable[..., Any], count: tf.Tensor, indices: tf.Tensor, width: int
) -> tf.Tensor:
    log = tf.TensorArray(tf.float64, tf.shape(indices)[0], element_shape=[width])
    _, log = tf.while_loop(lambda index, _: index < count, body, (0, log), parallel_iterations=1)
    return log.stack()


def _call(function: Any, data: Tensors, indices: BatchIndices, first: int, count: int) -> Numbers:
    numbers = (tf.constant(value) for value in (indices, np.int32(first), np.int32(count)))
    return tracing.call_flat(function, [*tf.nest.flatten(data), *numbers]).numpy()

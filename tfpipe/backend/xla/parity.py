"""Traces a step so that XLA matches TensorFlow's random numbers and its errors."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf

from tfpipe.backend.compat import tracing
from tfpipe.backend.core import checks
from tfpipe.backend.xla import random_ops

_MATCHED = "_matches_tensorflow"  # an attribute of each op that has been dealt with


class Parity:
    def __init__(self) -> None:
        # A variable, so that a check within an inner loop or a branch can reach it.
        self._failures = tf.Variable(0, dtype=tf.float32, trainable=False)

    def traced(self, step: Callable[[], tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """The step's result, and whether one of TensorFlow's kernels would have raised an error."""
        self._failures.assign(0)
        with tracing.on_each_op(self._match):
            result = step()
        return result, self._failures > 0

    @staticmethod
    def unmatched(graph: Any) -> list[str]:
        """The types of the ops that have no match, or lie in a function that was traced before."""
        ops = tracing.all_ops(graph)
        left = (op for op in ops if random_ops.is_random(op) or checks.can_fail(op))
        return sorted({op.type for op in left if _MATCHED not in op.node_def.attr})

    def _match(self, op: Any) -> list[tf.Tensor] | None:
        outputs = None
        if random_ops.is_random(op):
            with exempt():
                outputs = random_ops.with_tf_numbers(op)
            if outputs:
                tracing.set_flag(op, _MATCHED)
        elif checks.can_fail(op) and tracing.is_in_gradient_body(op):
            # It cannot capture a new variable, and the forward pass has checked its indices.
            tracing.set_flag(op, _MATCHED)
        elif checks.can_fail(op):
            with exempt():
                failed = checks.fails(op)
            if failed is not None:
                self._failures.assign_add(tf.cast(failed, tf.float32), read_value=False)
                tracing.set_flag(op, _MATCHED)
        return outputs


def exempt() -> AbstractContextManager[None]:
    """For tfpipe's own ops, which need no match: the loop's indices, say, are always in range."""
    return tracing.flagging_ops(_MATCHED)

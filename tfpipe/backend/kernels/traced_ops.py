"""The ops of a step, while they are rewritten."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfpipe.backend.compat import tf_kernels


class TracedOps:
    """Those that are traced from now on. A replaced op stays in the graph, but is left out here."""

    def __init__(self) -> None:
        self._graph = tf.compat.v1.get_default_graph()
        self._earlier = len(self._graph.get_operations())
        self._replaced: set[Any] = set()

    def ops(self) -> list[Any]:
        added = self._graph.get_operations()[self._earlier :]
        return [op for op in added if op not in self._replaced]

    def consumers(self, op: Any) -> list[Any]:
        return [each for each in op.outputs[0].consumers() if each not in self._replaced]

    def replace(self, op: Any, result: tf.Tensor) -> None:
        tf_kernels.redirect(op.outputs[0], result)
        self.drop(op)

    def drop(self, *ops: Any) -> None:
        """Says that nothing needs them any more."""
        self._replaced.update(ops)

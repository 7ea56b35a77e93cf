"""Lowers expressions on a replica, so that each has the value that it has on one device.

What treats each example alone runs on the replica's own rows. Anything else is given the whole
batch, and if its result has a row for each example, the replica goes on with its own.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import tensorflow as tf

from tfpipe.backend.core.values import Value, is_batched, tensors_in
from tfpipe.backend.distribute.exchange import Exchange
from tfpipe.backend.lowering.expressions import Lowering, Operation

T = TypeVar("T")

# A batch size that stands out among the other sizes of a result.
_SENTINEL_ROWS = 1_000_003


@dataclass(kw_only=True)
class ReplicaLowering(Lowering):
    exchange: Exchange

    def apply(self, operation: Operation, operands: list[Value]) -> Value:
        exchange = self.exchange
        if exchange.is_own(operands):
            aligned = not exchange.has_common_rows(operands)
            if aligned and self._dry_run(lambda dry: operation(dry, operands)[1]):
                return super().apply(operation, operands)
        elif not any(tensor is exchange.rows for tensor in tensors_in(operands)):
            return super().apply(operation, operands)
        result = super().apply(operation, exchange.whole(operands))
        leaves = tf.nest.flatten(result)
        if not any(map(is_batched, tensors_in(result))):
            return result
        for index in self._with_a_row_each(operation, operands):
            if is_batched(leaves[index]):
                leaves[index] = exchange.cut(leaves[index])
        return tf.nest.pack_sequence_as(result, leaves)

    def shape(self, value: Value) -> Value:
        if not (tf.is_tensor(value) and self.exchange.is_own(value)):
            return super().shape(self.exchange.whole(value))
        return (self.exchange.rows, *self.exchange.as_common(super().shape(value)[1:]))

    def gradient(self, top: tf.Tensor, source: Any) -> tf.Tensor:
        exchange = self.exchange
        own_top, own_source = exchange.is_own(top), exchange.is_own(source)
        if own_top and own_source and not exchange.has_summed:
            return super().gradient(top, source)
        # Over all replicas, each value of `top` must count once.
        counted = exchange.fraction > 0 if own_top else exchange.fraction
        part = super().gradient(top * tf.cast(counted, top.dtype), source)
        if own_source:
            return exchange.cut(exchange.gather(part))  # so that a stand-in row is a real one
        return tf.ensure_shape(exchange.total(part), part.shape)

    def _with_a_row_each(self, operation: Operation, operands: list[Value]) -> list[int]:
        """The places of those results whose first axis is as long as the batch."""

        def sized(leaf: Value) -> Value:
            if leaf is self.exchange.rows:
                return tf.constant(_SENTINEL_ROWS)
            if self.exchange.is_own(leaf):
                return tf.ensure_shape(leaf, [_SENTINEL_ROWS, *leaf.shape[1:]])
            return leaf

        def places(dry: Lowering) -> list[int]:
            results = tf.nest.flatten(operation(dry, tf.nest.map_structure(sized, operands))[0])
            return [
                index
                for index, result in enumerate(results)
                if tf.is_tensor(result) and result.shape[:1] == [_SENTINEL_ROWS]
            ]

        with suppress(Exception):  # such as a reshape into pairs; keeping all rows is always right
            return self._dry_run(places)
        return []

    def _dry_run(self, look: Callable[[Lowering], T]) -> T:
        """Traces `look` into a graph that never runs, and uses up no random numbers."""
        dry = replace(self, next_seed=lambda: tf.zeros(2, tf.int32))
        seen: list[T] = []
        tf.function(lambda: seen.append(look(dry)), autograph=False).get_concrete_function()
        return seen[0]

"""How a replica gets from its own rows of a batch to all of them, and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.core.values import Value, is_batched, tensors_in
from tfpipe.backend.distribute.strategy import BatchShard
from tfpipe.graph.graph import depth_first


class Exchange:
    """A tensor is either this replica's own, or common: all replicas have the same value.

    All replicas must ask for the same sums in the same order. Each sum can be differentiated.
    """

    def __init__(self, shard: BatchShard, rows: tf.Tensor) -> None:
        self._context = tf.distribute.get_replica_context()
        self._start, self._end = shard.bounds(rows)
        self._is_own: dict[Any, bool] = {}
        self._gathered: dict[Any, tf.Tensor] = {}
        self.rows = rows  # of the whole batch
        self.fraction = tf.cast(self._end - self._start, tf.float64) / tf.cast(rows, tf.float64)
        self.has_summed = False

    def is_own(self, value: Value) -> bool:
        """Whether it is computed from own rows, with no sum over the replicas on the way."""
        known, roots = self._is_own, _in_graph(value)
        for tensor in depth_first(roots, lambda t: () if t.ref() in known else t.op.inputs, id):
            if tensor.ref() not in known:
                known[tensor.ref()] = any(known[each.ref()] for each in tensor.op.inputs)
        return any(known[tensor.ref()] for tensor in roots)

    def has_common_rows(self, value: Value) -> bool:
        return any(is_batched(each) and not self.is_own(each) for each in tensors_in(value))

    def as_common(self, value: Value) -> Value:
        self._is_own.update((tensor.ref(), False) for tensor in _in_graph(value))
        return value

    def total(self, tensors: Any) -> Any:
        self.has_summed = True
        return self.as_common(self._context.all_reduce(tf.distribute.ReduceOp.SUM, tensors))

    def cut(self, tensor: tf.Tensor, first: tf.Tensor | int = 0) -> tf.Tensor:
        """This replica's rows of a tensor that holds the batch from its row `first` on."""

        def own_rows(given: tf.Tensor) -> tf.Tensor:
            start = tf.minimum(self._start - first, tf.shape(given)[0] - 1)
            own = given[start : tf.maximum(self._end - first, start + 1)]
            self._is_own[own.ref()] = True
            return own

        return _with_its_mask(own_rows, tensor)

    def whole(self, value: Value) -> Value:
        """The value with all rows of the batch in place of this replica's."""

        def all_gather(leaf: Value) -> Value:
            if not (self.is_own(leaf) and is_batched(leaf)):
                return leaf
            if leaf.ref() not in self._gathered:
                self._gathered[leaf.ref()] = _with_its_mask(self.gather, leaf)
            return self._gathered[leaf.ref()]

        return tf.nest.map_structure(all_gather, value)

    def gather(self, own: tf.Tensor) -> tf.Tensor:
        """Each replica puts its rows among zeros, and these are summed."""
        if own.dtype == tf.string:
            return self._gather_texts(own)
        summable = tf.cast(own, _summable(own.dtype))
        around = [[self._start, self.rows - self._end], *[[0, 0]] * (own.shape.rank - 1)]
        summed = self.total(tf.pad(summable[: self._end - self._start], around))
        return tf.ensure_shape(tf.cast(summed, own.dtype), own.shape)

    def _gather_texts(self, own: tf.Tensor) -> tf.Tensor:
        lengths = self.gather(tf.strings.length(own))
        width = tf.reduce_max(lengths) + 1  # never 0
        codes = self.gather(tf.io.decode_raw(own, tf.uint8, fixed_length=width))
        letters = tf.gather([bytes([code]) for code in range(256)], tf.cast(codes, tf.int32))
        padded = tf.strings.reduce_join(letters, axis=-1)
        texts = tf.strings.substr(padded, tf.zeros_like(lengths), lengths)
        return tf.ensure_shape(texts, own.shape)


def _in_graph(value: Value) -> list[tf.Tensor]:
    leaves = tf.nest.flatten(tensors_in(value), expand_composites=True)
    return [leaf for leaf in leaves if tf.is_symbolic_tensor(leaf)]


def _with_its_mask(change: Callable[[tf.Tensor], tf.Tensor], tensor: tf.Tensor) -> tf.Tensor:
    changed = change(tensor)
    if (mask := keras_layers.get_keras_mask(tensor)) is not None:
        keras_layers.set_keras_mask(changed, change(mask))
    return changed


def _summable(dtype: tf.DType) -> tf.DType:
    """A type that holds the same values, and that workers can sum."""
    if dtype.is_integer or dtype.is_bool:
        return tf.int64 if dtype.size >= 4 else tf.int32
    return tf.float32 if dtype.size < 4 else dtype

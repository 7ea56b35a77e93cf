"""An embedding's gradient, which lists a row once for each time that the batch looks it up."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf


def summed_rows(gradient: Any, optimizer: Any) -> Any:
    """The gradient in a form that gives the update of the dense one.

    Keras's optimizers would square a row's parts apart. Most of them pass over the whole table
    anyway, so it stays sparse only for those that leave a row with no gradient alone.
    """
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    if type(optimizer) is keras.optimizers.SGD and not optimizer.momentum:
        return gradient  # linear, so the parts add up
    if type(optimizer) is keras.optimizers.Adagrad:
        return _summed_into_first(gradient)
    return tf.convert_to_tensor(gradient)


def _summed_into_first(gradient: tf.IndexedSlices) -> tf.IndexedSlices:
    """A row's later entries become zeros. XLA could not compile `tf.unique`, which drops them."""
    rows, count = gradient.indices, tf.size(gradient.indices)
    first = tf.math.unsorted_segment_min(tf.range(count), rows, gradient.dense_shape[0])
    values = tf.math.unsorted_segment_sum(gradient.values, tf.gather(first, rows), count)
    return tf.IndexedSlices(values, rows, gradient.dense_shape)

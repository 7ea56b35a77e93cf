"""Mixed precision: layers compute in 16 bits, and everything else in float32."""

from __future__ import annotations

import tensorflow as tf

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.core.values import Value


def widened(value: Value) -> Value:
    """A layer's result as expressions see it, since a softmax or a mean in 16 bits loses much."""

    def widen(leaf: Value) -> Value:
        if not (tf.is_tensor(leaf) and leaf.dtype in (tf.float16, tf.bfloat16)):
            return leaf
        wide = tf.cast(leaf, tf.float32)
        keras_layers.set_keras_mask(wide, keras_layers.get_keras_mask(leaf))
        return wide

    return tf.nest.map_structure(widen, value)

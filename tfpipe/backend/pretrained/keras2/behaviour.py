"""What Keras 2 computed, where Keras 3 computes something else under the same name."""

from __future__ import annotations

from functools import cache
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.compat.keras_layers import get_keras_mask

MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate")


def keras2_hard_sigmoid(x: Any) -> Any:
    """Keras 3 has the slope 1/6."""
    return keras.ops.clip(x * 0.2 + 0.5, 0.0, 1.0)


@cache
def masked_merge(name: str) -> Any:
    """Keras 2 merges masked values like any others, and keeps a step only if every input does."""
    base = getattr(keras.layers, name)

    def call(self: Any, inputs: Any) -> Any:
        return base.call(self, [tf.identity(each) for each in inputs])  # copies have no mask

    def compute_mask(self: Any, inputs: Any, mask: Any = None) -> Any:
        masks = [each for each in mask or () if each is not None]
        if not masks:
            return None
        rank = len(inputs[0].shape)
        if name == "Concatenate" and self.axis % rank != rank - 1:
            return base.compute_mask(self, inputs, mask)
        kept = masks[0]
        for each in masks[1:]:
            kept = keras.ops.logical_and(kept, each)
        return kept

    return type(name, (base,), {"call": call, "compute_mask": compute_mask, "__module__": __name__})


@cache
def masked_recurrent(base: Any) -> Any:
    """Keras 3 gives no mask to a recurrent layer that is also given an initial state."""

    def call(
        self: Any, sequences: Any, initial_state: Any = None, mask: Any = None, training: Any = None
    ) -> Any:
        mask = get_keras_mask(sequences) if mask is None else mask
        return base.call(self, sequences, initial_state=initial_state, mask=mask, training=training)

    return type(base.__name__, (base,), {"call": call, "__module__": __name__})


class Copy(keras.layers.Layer):
    """Stands before MultiHeadAttention, which in Keras 3 deletes the masks of its inputs."""

    def __init__(self, *, keeps_mask: bool, name: str) -> None:
        super().__init__(name=name, autocast=False)
        self.keeps_mask = keeps_mask

    def call(self, inputs: Any) -> Any:
        return tf.identity(inputs)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return mask if self.keeps_mask else None


class UpSampling2D(keras.layers.UpSampling2D):
    """Standalone Keras interpolated as TensorFlow 1 does, without half-pixel centres."""

    def call(self, inputs: Any) -> Any:
        channels_first = self.data_format == "channels_first"
        images = tf.transpose(inputs, [0, 2, 3, 1]) if channels_first else inputs
        images = tf.compat.v1.image.resize_bilinear(images, tf.shape(images)[1:3] * self.size)
        images = tf.transpose(images, [0, 3, 1, 2]) if channels_first else images
        return tf.ensure_shape(images, self.compute_output_shape(inputs.shape))

"""The random image layers of Keras 2 that Keras 3 changed or dropped."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf


class RandomCrop(keras.layers.Layer):
    """Outside training it resizes the image, where Keras 3 cuts out its centre."""

    def __init__(
        self, height: int, width: int, resizes_first: bool, seed: int | None = None, **common: Any
    ) -> None:
        super().__init__(**common)
        self.size, self.resizes_first = (height, width), resizes_first
        self.seed_generator = keras.random.SeedGenerator(seed)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return (*input_shape[:-3], *self.size, input_shape[-1])

    def call(self, inputs: Any, training: bool = False) -> Any:
        images = tf.cast(inputs, self.compute_dtype)
        if training:
            spare = tf.shape(images)[-3:-1] - self.size
            shares = keras.random.uniform([2], seed=self.seed_generator)
            start = tf.minimum(tf.cast(shares * tf.cast(spare + 1, shares.dtype), tf.int32), spare)
            result = tf.cond(
                tf.reduce_all(spare >= 0),
                lambda: _window(images, start, self.size),
                lambda: self._resized(images),
            )
        else:
            result = self._resized(images)
        return tf.ensure_shape(result, self.compute_output_shape(tuple(inputs.shape)))

    def _resized(self, images: Any) -> Any:
        given, size = tf.shape(images)[-3:-1], tf.constant(self.size)
        if self.resizes_first:
            covering = tf.maximum(size, given * size[::-1] // given[::-1])
            result = _window(tf.image.resize(images, covering), (covering - size) // 2, size)
        else:
            kept = tf.minimum(given, given[::-1] * size // size[::-1])
            result = tf.image.resize(_window(images, (given - kept) // 2, kept), self.size)
        return tf.cast(result, self.compute_dtype)


def _window(images: Any, start: Any, size: Any) -> Any:
    return images[..., start[0] : start[0] + size[0], start[1] : start[1] + size[1], :]


class RandomStretch(keras.layers.Layer):
    """RandomHeight along the axis -3, and RandomWidth along -2."""

    def __init__(
        self, axis: int, factor: Any, interpolation: str, seed: int | None = None, **common: Any
    ) -> None:
        super().__init__(**common)
        self.axis, self.interpolation = axis, interpolation
        self.bounds = tuple(factor) if isinstance(factor, list | tuple) else (-factor, factor)
        self.seed_generator = keras.random.SeedGenerator(seed)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return (*input_shape[: self.axis], None, *input_shape[self.axis + 1 :])

    def call(self, inputs: Any, training: bool = False) -> Any:
        images = tf.cast(inputs, self.compute_dtype)
        if not training:
            return images
        scale = 1 + keras.random.uniform([], *self.bounds, seed=self.seed_generator)
        size = tf.unstack(tf.shape(images)[-3:-1])
        size[self.axis + 3] = tf.cast(scale * tf.cast(size[self.axis + 3], scale.dtype), tf.int32)
        result = tf.cast(tf.image.resize(images, size, self.interpolation), self.compute_dtype)
        return tf.ensure_shape(result, self.compute_output_shape(tuple(inputs.shape)))

"""Corrects the gradients that are wrong in TensorFlow 2.19 and right in 2.22."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import tensorflow as tf

from tfpipe.backend.compat.tf_kernels import gradient_replaced


@contextmanager
def corrected() -> Iterator[None]:
    with ExitStack() as undo:
        if tf.__version__.startswith(("2.19.", "2.20.", "2.21.")):
            undo.enter_context(patch.object(tf.nn, "moments", _moments))
            undo.enter_context(gradient_replaced("Cumprod", _cumprod_gradient))
        yield


def _moments(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """TensorFlow stops the mean's gradient in the variance, which spoils the second derivative."""
    with tf.name_scope(name or "moments"):
        x = tf.convert_to_tensor(x)
        wide = tf.cast(x, tf.float32) if x.dtype == tf.float16 else x
        mean = tf.reduce_mean(wide, axes, keepdims=True)
        variance = tf.reduce_mean(tf.math.squared_difference(wide, mean), axes, keepdims=keepdims)
        mean = mean if keepdims else tf.squeeze(mean, axes)
        return tf.cast(mean, x.dtype), tf.cast(variance, x.dtype)


def _cumprod_gradient(op: Any, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    """TensorFlow divides the products by each factor, and gives 0 for a factor of 0."""
    (x, axis), exclusive, reverse = op.inputs, op.get_attr("exclusive"), op.get_attr("reverse")
    is_zero = tf.equal(x, 0)
    is_first_zero = is_zero & (tf.cumsum(tf.cast(is_zero, tf.int32), axis, reverse=reverse) == 1)

    def summed(factors: tf.Tensor) -> tf.Tensor:
        """Over the products that each factor is part of."""
        products = tf.math.cumprod(factors, axis, exclusive, reverse)
        return tf.cumsum(products * upstream, axis, exclusive, not reverse)

    at_zero = summed(tf.where(is_first_zero, tf.ones_like(x), x))
    return [tf.where(is_first_zero, at_zero, tf.math.divide_no_nan(summed(x), x)), None]

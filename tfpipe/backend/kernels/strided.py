"""Keeps the filter gradient of a strided 1x1 convolution from oneDNN, which crashes on it.

oneDNN overruns the buffer in which it drops the skipped pixels. Here a slice drops them, and the
gradient is that of a convolution without strides. One-dimensional convolutions are the same ops.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import tensorflow as tf

from tfpipe.backend.compat import tf_kernels

_TRANSPOSED = "BackpropInput"
_ATTRIBUTES = ("strides", "padding", "explicit_paddings", "data_format", "dilations")


@contextmanager
def safe_strided_gradients() -> Iterator[None]:
    with ExitStack() as undo:
        for op_type in ("Conv2D", "DepthwiseConv2dNative"):
            undo.enter_context(tf_kernels.gradient_replaced(op_type, _of_convolution))
            undo.enter_context(tf_kernels.gradient_replaced(op_type + _TRANSPOSED, _of_transposed))
        yield


def _of_convolution(op: Any, upstream: tf.Tensor) -> list[tf.Tensor] | None:
    if not _is_strided_1x1(op):
        return None
    images, kernel = op.inputs
    transposed = getattr(tf.raw_ops, op.type + _TRANSPOSED)
    return [
        transposed(
            input_sizes=tf.shape(images), filter=kernel, out_backprop=upstream, **_attributes(op)
        ),
        _filter_gradient(op, images, upstream),
    ]


def _of_transposed(op: Any, upstream: tf.Tensor) -> list[tf.Tensor | None] | None:
    if not _is_strided_1x1(op):
        return None
    _, kernel, result = op.inputs
    convolution = getattr(tf.raw_ops, op.type.removesuffix(_TRANSPOSED))
    return [
        None,
        _filter_gradient(op, upstream, result),
        convolution(input=upstream, filter=kernel, **_attributes(op)),
    ]


def _filter_gradient(op: Any, images: tf.Tensor, result: tf.Tensor) -> tf.Tensor:
    kept = images[tuple(slice(None, None, stride) for stride in op.get_attr("strides"))]
    gradient = getattr(tf.raw_ops, op.type.removesuffix(_TRANSPOSED) + "BackpropFilter")
    unstrided = _attributes(op) | {"strides": [1] * 4}
    return gradient(
        input=kept, filter_sizes=tf.shape(op.inputs[1]), out_backprop=result, **unstrided
    )


def _is_strided_1x1(op: Any) -> bool:
    return (
        op.inputs[1].shape[:2] == [1, 1]
        and max(op.get_attr("strides")) > 1
        and not any(op.get_attr("explicit_paddings"))
    )


def _attributes(op: Any) -> dict[str, Any]:
    return {name: op.get_attr(name) for name in _ATTRIBUTES}

"""A LoRA adapter: a low-rank update to one layer's kernel, applied beside it or merged into it."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf
from keras import layers, ops

from tfpipe.backend.compat import keras_layers, tracing
from tfpipe.backend.core.values import Value
from tfpipe.spec.types import Lora

_DENSE = (layers.Dense, layers.EinsumDense)
_PLAIN = (layers.Conv1D, layers.Conv2D, layers.Conv3D)
_TRANSPOSED = (layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose)
_DEPTHWISE = (layers.DepthwiseConv1D, layers.DepthwiseConv2D)
_KERNELS = {
    "kernel": (*_DENSE, *_PLAIN, *_TRANSPOSED, *_DEPTHWISE),
    "pointwise_kernel": (layers.SeparableConv1D, layers.SeparableConv2D),
    "embeddings": (layers.Embedding,),
}


def kernel_of(layer: Any) -> Any | None:
    """The variable that an adapter would update; None if the layer can take no adapter."""
    for variable in keras_layers.own_weights(layer):
        if isinstance(layer, _KERNELS.get(variable.name, ())) and not layer.quantization_mode:
            return variable
    return None


class LoraAdapter:
    """Makes the layer compute as if its kernel were `kernel + alpha / rank * a @ b`.

    `a` has the kernel's input axes and `b` its output axes, whatever the heads of an attention.
    """

    def __init__(self, layer: Any, kernel: Any, lora: Lora) -> None:
        self.layer, self.kernel = layer, kernel
        self.scale = lora.alpha / lora.rank
        self._merged: tf.Variable | None = None

        axes, inputs, outputs = _axes(layer, len(kernel.shape))
        self._rank = rank = next(
            c for c in string.ascii_letters if c not in axes + getattr(layer, "equation", "")
        )
        self._a, self._b = inputs + rank, rank + outputs
        self._product = f"{self._a},{self._b}->{axes}"
        sizes = {**dict(zip(axes, kernel.shape, strict=True)), rank: lora.rank}
        self.a, self.b = (
            keras.Variable("zeros", [sizes[c] for c in own], kernel.dtype, name=name)
            for name, own in (("lora_a", self._a), ("lora_b", self._b))
        )
        summed = [sizes[c] for c in inputs if c not in outputs]
        self._fan_in = 1 if isinstance(layer, layers.Embedding) else math.prod(summed)

        self._own_call = layer.call
        layer.call = functools.wraps(layer.call)(functools.partial(self._call))

    @property
    def initializer(self) -> Any:
        """Of `a`, as in the authors' code. `b` starts at zero, and so does the update."""
        limit = self._fan_in**-0.5
        return keras.initializers.RandomUniform(-limit, limit)

    def merged_kernel(self) -> tf.Tensor:
        return self.kernel.value + self.scale * tf.einsum(self._product, self.a.value, self.b.value)

    @contextmanager
    def merged(self) -> Iterator[None]:
        """Within the block, the layer reads one new variable, and neither `a` nor `b`."""
        with tracing.outside_the_trace():
            self._merged = tf.Variable(self.merged_kernel(), trainable=False, name="kernel")
        try:
            yield
        finally:
            self._merged = None

    def _call(self, inputs: Value, *args: Any, **kwargs: Any) -> Value:
        call = functools.partial(self._own_call, inputs, *args, **kwargs)
        if self._merged is not None:
            return self._with_kernel(self._merged, call)
        if (update := self._update(inputs)) is None:
            whole = self.scale * ops.einsum(self._product, self.a, self.b)
            return self._with_kernel(ops.add(self.kernel, whole), call)
        if isinstance(self.layer, layers.Embedding):
            return call() + update
        activation = self.layer.activation
        self.layer.activation = lambda result: (activation or ops.convert_to_tensor)(
            result + update
        )
        try:
            return call()
        finally:
            self.layer.activation = activation

    def _with_kernel(self, kernel: Value, call: Any) -> Value:
        with keras.StatelessScope([(self.kernel, kernel)]):
            return call()

    def _update(self, inputs: Value) -> tf.Tensor | None:
        """`inputs @ a @ b`, for which no gradient of the kernel's size is computed.

        None for a layer that does not factor so, as a depthwise one or one with its own `call`.
        """
        layer, call = self.layer, type(self.layer).call
        a, b = (ops.cast(each, layer.compute_dtype) for each in (self.a, self.b))
        b *= self.scale
        if call is layers.Dense.call:
            return ops.matmul(ops.matmul(inputs, a), b)
        if call is layers.EinsumDense.call:
            given, _, result = _terms(layer.equation)
            kept = "".join(c for c in given if c in result) + self._rank
            narrow = ops.einsum(f"{given},{self._a}->{kept}", inputs, a)
            return ops.einsum(f"{kept},{self._b}->{result}", narrow, b)
        if call is layers.Embedding.call:
            return ops.matmul(ops.take(a, ops.cast(inputs, "int64"), axis=0), b)
        if _is_plain_convolution(layer):
            return ops.matmul(layer.convolution_op(inputs, a), b)
        return None


def _is_plain_convolution(layer: Any) -> bool:
    # Conv1D has a `call` of its own, for causal padding.
    return (
        type(layer) in _PLAIN
        and layer.groups == 1
        and layer.padding != "causal"
        and layer.data_format == "channels_last"
    )


def _terms(equation: str) -> list[str]:
    return equation.replace(" ", "").replace("->", ",").split(",")


def _axes(layer: Any, count: int) -> tuple[str, str, str]:
    """A letter for each axis of the kernel, then those of `a`, and those of `b`."""
    if isinstance(layer, layers.EinsumDense):
        given, axes, result = _terms(layer.equation)
        inputs = "".join(c for c in axes if c in given)
        return axes, inputs, "".join(c for c in axes if c in result or c not in given)
    axes = string.ascii_lowercase[:count]
    if isinstance(layer, _TRANSPOSED):
        return axes, axes[-1], axes[:-1]
    split = -2 if isinstance(layer, _DEPTHWISE) else -1
    return axes, axes[:split], axes[split:]

"""Keeps the full precision of Python's floats in a float64 graph.

TensorFlow reads a bare Python float as float32, so `tf.cast(0.1, tf.float64)` is 0.10000000149.
Keras converts most constants that way, in functions, layers, losses and optimizers alike.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import tensorflow as tf

_cast, _convert_to_tensor, _log = tf.cast, tf.convert_to_tensor, tf.math.log
_leaky_relu, _bucketize = tf.nn.leaky_relu, tf.raw_ops.Bucketize


@contextmanager
def exact_constants() -> Iterator[None]:
    """No tensor changes its type in the block. Only values that end as float64 differ."""
    with ExitStack() as undo:
        for module, name, replacement in (
            (tf, "cast", _exact_cast),
            (tf, "convert_to_tensor", _remembering_convert),
            (tf.math, "log", _remembering_log),  # for the log(2.0) in log_cosh and logaddexp2
            # These two ops hold their constants in float32 attributes.
            (tf.nn, "leaky_relu", _exact_leaky_relu),
            (tf.raw_ops, "Bucketize", _exact_bucketize),
        ):
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, replacement)
        yield


def _is_python_floats(value: Any) -> bool:
    kinds = {type(leaf) for leaf in tf.nest.flatten(value)}
    return float in kinds and kinds <= {float, int}


def _remembering_convert(value: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    tensor = _convert_to_tensor(value, dtype, *args, **kwargs)
    if dtype is None and _is_python_floats(value):
        tensor.unrounded = value
    return tensor


def _remembering_log(x: Any, name: str | None = None) -> Any:
    tensor, source = _log(x, name), getattr(x, "unrounded", x)
    if type(source) is float and source > 0:
        tensor.unrounded = math.log(source)
    return tensor


def _exact_cast(x: Any, dtype: Any, name: str | None = None) -> Any:
    source = getattr(x, "unrounded", x)
    if tf.as_dtype(dtype) == tf.float64 and _is_python_floats(source):
        return tf.constant(source, tf.float64)
    return _cast(x, dtype, name)


def _exact_leaky_relu(features: Any, alpha: float = 0.2, name: str | None = None) -> Any:
    if getattr(features, "dtype", None) != tf.float64:
        return _leaky_relu(features, alpha, name)
    return tf.where(features > 0, features, features * _exact_cast(alpha, tf.float64), name)


def _exact_bucketize(*, input: Any, boundaries: list[float], name: str | None = None) -> Any:
    if getattr(input, "dtype", None) != tf.float64 or boundaries != sorted(boundaries):
        return _bucketize(input=input, boundaries=boundaries, name=name)
    below = input[..., None] < tf.constant(boundaries, tf.float64)
    return len(boundaries) - tf.reduce_sum(_cast(below, tf.int32), axis=-1)

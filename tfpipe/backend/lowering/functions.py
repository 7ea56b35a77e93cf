"""Calls the functions of expressions: keras.ops, keras.losses and the seeded random ops."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, reduce
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.core import indices
from tfpipe.backend.core.values import (
    Value,
    as_dtype,
    as_tensor,
    broadcast_mistake,
    check_broadcast,
    tensors_in,
    to_float,
)
from tfpipe.backend.lowering import integers, operators
from tfpipe.backend.runtime.rng import SeedSource
from tfpipe.errors import Position

# Parameters that take data, as against an axis, a shape or an option.
_DATA = {"x", "x1", "x2", "y_true", "y_pred", "target", "output", "fill_value", "start", "stop"}
_SPACED = {"linspace", "logspace", "geomspace"}  # whose integer limits stand for floats
_AS_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "power": "**"}
_NOT_ELEMENTWISE = {
    *("matmul", "dot", "vdot", "inner", "outer", "tensordot", "kron", "cross", "correlate"),
    *("append", "isin", "convolve"),
}
_ALSO_BROADCASTS = re.compile(r"^where|^bitwise_|_shift$|polar")
# Losses whose labels lack an axis of the predictions, or that check the ranks themselves.
_CHECKS_ITS_LABELS = re.compile(r"crossentropy|circle|ctc")


@cache
def lookup(name: str) -> Callable[..., Any]:
    *_, last = path = name.split(".")
    if path[0] != "losses" and hasattr(keras.ops, path[0]):
        return reduce(getattr, path, keras.ops)
    return getattr(keras.losses, last)


def bind(name: str, arguments: list[Value], keywords: dict[str, Value]) -> inspect.BoundArguments:
    return inspect.signature(lookup(name)).bind(*arguments, **keywords)


def broadcasts(name: str, bound: inspect.BoundArguments) -> bool:
    """Whether it combines several tensors by broadcasting them."""
    pairwise = {"x1", "x2"} <= bound.signature.parameters.keys()
    return name == "clip" or (pairwise and name not in _NOT_ELEMENTWISE)


def call(name: str, bound: inspect.BoundArguments, floatx: tf.DType, at: Position) -> Value:
    given = bound.arguments
    inexact = (int, float) if name in _SPACED else float
    for parameter in given.keys() & _DATA:
        if any(isinstance(leaf, inexact) for leaf in tf.nest.flatten(given[parameter])):
            given[parameter] = as_dtype(given[parameter], floatx)
    if broadcasts(name, bound) or _ALSO_BROADCASTS.search(name):
        check_broadcast(list(given.values()), at)
    if name in _AS_OPERATORS and integers.are_integers(list(given.values())):
        result = operators.binary(_AS_OPERATORS[name], given["x1"], given["x2"], floatx, at)
        return as_tensor(result, floatx)
    integers.widen(name.rpartition(".")[2], given, floatx)
    if "sparse" not in name:
        _match_labels(given, floatx)
    if {"y_true", "y_pred"} <= given.keys() and not _CHECKS_ITS_LABELS.search(name):
        check_broadcast([given["y_true"], given["y_pred"]], at)
    indices.check_arguments(name.rpartition(".")[2], given)

    def attempt(convert: Callable[[Value], Value]) -> Value:
        return lookup(name)(*convert(bound.args), **convert(bound.kwargs))

    def as_floats(value: Value) -> Value:
        return to_float(value, floatx)

    try:
        result = attempt(lambda value: value)
    except (TypeError, ValueError) as error:
        try:  # many of them, such as softmax, take only floats
            return attempt(as_floats)
        except (TypeError, ValueError):
            raise error from None
    if "dtype" in given:
        return result
    if _lost_precision(result, given, floatx):
        # Keras divides integers, for one, in float32 whatever the default float is.
        with suppress(TypeError, ValueError):  # indices and sizes stay integers
            result = attempt(as_floats)
        return tf.nest.map_structure(
            lambda tensor: tf.cast(tensor, floatx) if tensor.dtype == tf.float32 else tensor, result
        )
    return attempt(as_floats) if _needlessly_float64(result, given, floatx) else result


def _lost_precision(result: Value, given: dict[str, Value], floatx: tf.DType) -> bool:
    def has_float32(value: Value) -> bool:
        return any(tensor.dtype == tf.float32 for tensor in tensors_in(value))

    return floatx == tf.float64 and has_float32(result) and not has_float32(list(given.values()))


def _needlessly_float64(result: Value, given: dict[str, Value], floatx: tf.DType) -> bool:
    """Keras turns int64 into float64, which `log(sum(counts))` must not bring into the graph."""
    if floatx == tf.float64 or all(tensor.dtype != tf.float64 for tensor in tensors_in(result)):
        return False
    wide = [tensor for tensor in tensors_in(list(given.values())) if tensor.dtype.size >= 8]
    return bool(wide) and all(map(integers.is_widened_total, wide))


def _match_labels(given: dict[str, Value], floatx: tf.DType) -> None:
    """Gives labels the type of the predictions, and `[n]` the axis of `[n, 1]`, as `fit` does."""
    for labels, predictions in (("y_true", "y_pred"), ("target", "output")):
        if labels not in given or predictions not in given or not tf.is_tensor(given[predictions]):
            continue
        given[predictions] = to_float(given[predictions], floatx)
        given[labels] = as_dtype(given[labels], given[predictions].dtype)
        for short, long in ((labels, predictions), (predictions, labels)):
            ranks = given[short].shape.rank, given[long].shape.rank
            if ranks[0] and ranks[1] == ranks[0] + 1 and given[long].shape[-1] == 1:
                given[short] = given[short][..., None]


def random_normal(
    next_seed: SeedSource, floatx: tf.DType, shape: Value, mean: Value = 0.0, stddev: Value = 1.0
) -> tf.Tensor:
    noise = tf.random.stateless_normal(_shape(shape), next_seed(), dtype=floatx)
    mean, stddev = _parameters(noise, mean, stddev)
    return mean + stddev * noise


def random_uniform(
    next_seed: SeedSource, floatx: tf.DType, shape: Value, minval: Value = 0.0, maxval: Value = 1.0
) -> tf.Tensor:
    noise = tf.random.stateless_uniform(_shape(shape), next_seed(), dtype=floatx)
    low, high = _parameters(noise, minval, maxval)
    return low + (high - low) * noise


def _parameters(noise: tf.Tensor, *values: Value) -> list[tf.Tensor]:
    tensors = [as_dtype(value, noise.dtype) for value in values]
    if mistake := broadcast_mistake([noise, *tensors]):
        raise ValueError(". ".join(mistake))
    return tensors


def _shape(shape: Value) -> tf.Tensor:
    sizes = as_tensor([shape] if isinstance(shape, int) else shape, tf.float32)
    if sizes.dtype.is_floating:
        raise TypeError("a shape is a list of whole numbers, such as [3] or shape(x)")
    return tf.cast(sizes, tf.int32)


RANDOM_FUNCTIONS = {"random_normal": random_normal, "random_uniform": random_uniform}

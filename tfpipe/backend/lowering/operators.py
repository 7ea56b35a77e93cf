"""The operators of expressions, on values of any types."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce

import keras
import tensorflow as tf

from tfpipe.backend.core.indices import as_index
from tfpipe.backend.core.values import (
    Value,
    as_dtype,
    as_tensor,
    check_broadcast,
    common_dtype,
    tensors_in,
)
from tfpipe.errors import Position

_ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_EQUALITIES = {"==": tf.equal, "!=": tf.not_equal}
_LOGICAL = {"and": tf.logical_and, "or": tf.logical_or}
LARGEST_INTEGER_POWER = 63
LARGEST_PRODUCT = 4  # whole powers up to this are multiplied out


def unary(symbol: str, value: Value, floatx: tf.DType) -> Value:
    if symbol == "not":
        return not value if _are_numbers([value]) else tf.logical_not(_truth(value, floatx))
    if not _are_numbers([value]):
        value = as_dtype(value, common_dtype([value, 0], floatx))
    return -value if symbol == "-" else value


def binary(symbol: str, left: Value, right: Value, floatx: tf.DType, at: Position) -> Value:
    if symbol in _ARITHMETIC and _are_numbers([left, right]):
        huge = symbol == "**" and abs(right) > LARGEST_INTEGER_POWER
        result = _ARITHMETIC[symbol](float(left) if huge else left, right)
        if isinstance(result, complex):
            raise ValueError("a negative number has no fractional power")
        return result
    if symbol not in ("@", "in"):
        check_broadcast([left, right], at)
    if symbol in _LOGICAL:
        return _LOGICAL[symbol](_truth(left, floatx), _truth(right, floatx))

    dtype = common_dtype([left, right], floatx)
    negative_power = symbol == "**" and _are_numbers([right]) and right < 0
    if (dtype.is_integer or dtype.is_bool) and (symbol == "/" or negative_power):
        dtype = floatx
    elif dtype.is_bool and symbol not in _EQUALITIES:
        dtype = tf.int32
    if symbol == "**" and dtype.is_floating:
        return _power(as_dtype(left, dtype), right)
    left, right = as_dtype(left, dtype), as_dtype(right, dtype)
    if symbol == "@":
        # Keras would leave a vector of the wrong length to fail at the first step.
        inner = left.shape[-1], right.shape[-min(2, right.shape.rank)]
        if None not in inner and inner[0] != inner[1]:
            raise ValueError(f"the inner sizes {inner[0]} and {inner[1]} differ")
        return keras.ops.matmul(left, right)
    if symbol == "in":
        return tf.reduce_any(tf.equal(left[..., None], right), axis=-1)
    return {**_ARITHMETIC, **_ORDERINGS, **_EQUALITIES}[symbol](left, right)


def _power(base: tf.Tensor, exponent: Value) -> tf.Tensor:
    """At a base of 0, the derivatives of `tf.pow` meet 0 * inf where the true ones are finite."""
    if _are_numbers([exponent]):
        if exponent == 0:
            return tf.ones_like(base)
        if exponent in range(1, LARGEST_PRODUCT + 1):
            return reduce(operator.mul, [base] * int(exponent))
        return tf.pow(base, as_dtype(exponent, base.dtype))
    # Such as `(x / scale) ** shape` in a row where x is 0, which no parameter can change.
    exponent = as_dtype(exponent, base.dtype)
    steep = tf.equal(base, 0) & (exponent < 1)
    smooth = tf.pow(tf.where(steep, tf.ones_like(base), base), exponent)
    return tf.where(steep, tf.stop_gradient(tf.pow(base, exponent)), smooth)


def select(condition: Value, yes: Value, no: Value, floatx: tf.DType, at: Position) -> Value:
    check_broadcast([condition, yes, no], at)
    dtype = common_dtype([yes, no], floatx)
    return tf.where(_truth(condition, floatx), as_dtype(yes, dtype), as_dtype(no, dtype))


def index(value: Value, items: Sequence[Value], floatx: tf.DType) -> Value:
    first = items[0]
    if isinstance(value, list | tuple) and len(items) == 1 and isinstance(first, int | slice):
        return value[first]
    tensor = as_tensor(value, floatx)
    picks = [axis for axis, item in enumerate(items) if _picks_several(item)]
    if not picks:
        return tensor[tuple(items)]
    axis = picks[0]
    if any(item != slice(None) for item in items if not _picks_several(item)) or len(picks) > 1:
        raise ValueError("a list or a tensor can index one axis, with `:` on the others")
    chosen = as_tensor(items[axis], floatx)
    if chosen.dtype.is_bool:
        return tf.boolean_mask(tensor, chosen, axis=axis)
    chosen = as_index(chosen) if chosen.dtype.is_integer else chosen
    from_end = tf.shape(tensor, out_type=tf.int64)[axis] * tf.cast(chosen < 0, tf.int64)
    return tf.gather(tensor, chosen + tf.cast(from_end, chosen.dtype), axis=axis)


def _picks_several(item: Value) -> bool:
    return isinstance(item, list) or any(tensor.shape.rank != 0 for tensor in tensors_in(item))


def _are_numbers(values: Sequence[Value]) -> bool:
    return all(isinstance(value, int | float) for value in values)


def _truth(value: Value, floatx: tf.DType) -> tf.Tensor:
    return as_dtype(as_tensor(value, floatx), tf.bool)

"""Values in a forward pass, and the rules by which their types and shapes mix.

A value is a tensor, a Python scalar, None, or a list of values. Scalars stay Python's until they
meet a tensor, so they take its type and can serve as an axis or a shape.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tfpipe.errors import Position, input_error

Value: TypeAlias = Any
Gradients: TypeAlias = Mapping[str, tf.Tensor]  # by variable


def tensors_in(value: Value) -> list[tf.Tensor]:
    return [leaf for leaf in tf.nest.flatten(value) if tf.is_tensor(leaf)]


def is_batched(tensor: tf.Tensor) -> bool:
    """Graphs are traced with a free batch axis, which is how it is told from the others."""
    return bool(tensor.shape.rank) and tensor.shape[0] is None


def shape_text(value: Value) -> str:
    if isinstance(value, list | tuple):
        return f"({', '.join(map(shape_text, value))})"
    if not tf.is_tensor(value):
        return repr(value)
    if value.shape.rank is None:
        return "[...]"
    sizes = ["?" if size is None else str(size) for size in value.shape]
    return f"[{', '.join(['n', *sizes[1:]] if is_batched(value) else sizes)}]"


def described(values: Sequence[Value]) -> str:
    """`float32 [n, 3] and int32 [n]`, for an error."""
    found = [f"{tensor.dtype.name} {shape_text(tensor)}" for tensor in tensors_in(list(values))]
    return " and ".join(found) or "constants"


def common_dtype(values: Sequence[Value], floatx: tf.DType) -> tf.DType:
    """The widest float among tensors; else `floatx` if floats occur; else the widest integer."""
    leaves = tf.nest.flatten(list(values))
    dtypes = {leaf.dtype for leaf in leaves if tf.is_tensor(leaf)}
    scalars = {type(leaf) for leaf in leaves if not tf.is_tensor(leaf)}
    if type(None) in scalars:
        raise TypeError("null is not a number")
    if tf.string in dtypes or str in scalars:
        if dtypes - {tf.string} or scalars - {str}:
            raise TypeError("text and numbers do not mix")
        return tf.string
    if inexact := [dtype for dtype in dtypes if dtype.is_floating or dtype.is_complex]:
        return max(inexact, key=lambda dtype: (dtype.is_complex, dtype.size, dtype.name))
    if float in scalars:
        return floatx
    integers = dtypes - {tf.bool}
    if not integers and int not in scalars:
        return tf.bool
    large = any(type(leaf) is int and abs(leaf) >= 2**31 for leaf in leaves)
    # Narrow integers widen, or `image - 128` would wrap around.
    return tf.int64 if large or integers & {tf.int64, tf.uint32, tf.uint64} else tf.int32


def as_dtype(value: Value, dtype: tf.DType) -> tf.Tensor:
    if tf.is_tensor(value):
        return value if value.dtype == dtype else tf.cast(value, dtype)
    if tensors_in(value):
        return tf.stack([as_dtype(item, dtype) for item in value])
    if dtype.is_floating or dtype.is_integer:
        value = tf.nest.map_structure(float if dtype.is_floating else int, value)
    return tf.constant(value, dtype)


def as_tensor(value: Value, floatx: tf.DType) -> tf.Tensor:
    return value if tf.is_tensor(value) else as_dtype(value, common_dtype([value], floatx))


def to_float(value: Value, floatx: tf.DType) -> Value:
    """Integer and boolean tensors as floats; all else as it is."""

    def convert(leaf: Value) -> Value:
        exact = tf.is_tensor(leaf) and (leaf.dtype.is_integer or leaf.dtype.is_bool)
        return tf.cast(leaf, floatx) if exact else leaf

    return tf.nest.map_structure(convert, value)


def check_broadcast(values: Sequence[Value], at: Position) -> None:
    """Refuses to line the batch axis of one tensor up with another axis of the other."""
    if mistake := broadcast_mistake(values):
        raise input_error(at, *mistake)


def broadcast_mistake(values: Sequence[Value]) -> tuple[str, str] | None:
    """The message and the hint, if the values would broadcast over the batch."""
    batched = [value for value in values if tf.is_tensor(value) and is_batched(value)]
    for short in batched:
        for long in batched:
            offset = long.shape.rank - short.shape.rank
            if offset > 0 and long.shape[offset] is not None:
                squeeze = ", or drop the last axis of the other with [:, 0]" * (
                    long.shape[1:] == [1]
                )
                return (
                    f"the shapes {shape_text(short)} and {shape_text(long)} would broadcast over "
                    "the batch, and pair each example with all the others",
                    f"Give the {shape_text(short)} side one more axis with [:, null]{squeeze}.",
                )
    return None


def _without_wrapping(value: Value, dtype: tf.DType) -> tf.Tensor:
    """In an integer type. The computation fails if a number lies outside that type's range."""
    if all(tf.is_tensor(leaf) and leaf.dtype == dtype for leaf in tf.nest.flatten(value)):
        return as_dtype(value, dtype)
    wide = as_dtype(value, tf.int64)
    if dtype == tf.int64:
        return wide
    fits = tf.reduce_all((wide >= dtype.min) & (wide <= dtype.max))
    message = f"{dtype.name} holds only {dtype.min} to {dtype.max}; give the variable a wider dtype"
    with tf.control_dependencies([tf.raw_ops.Assert(condition=fits, data=[message])]):
        return tf.cast(wide, dtype)


def cast_and_broadcast(value: Value, dtype: str, shape: tuple[int, ...] | None) -> tf.Tensor:
    """The value in a variable's type and shape, unless that would lose something."""
    wanted = tf.as_dtype(dtype)
    fractional = any(
        leaf.dtype.is_floating if tf.is_tensor(leaf) else isinstance(leaf, float) and leaf % 1 != 0
        for leaf in tf.nest.flatten(value)
    )
    if fractional and not wanted.is_floating:
        raise TypeError(f'it is {dtype} and the value is a float; write cast(..., "{dtype}")')
    tensor = _without_wrapping(value, wanted) if wanted.is_integer else as_dtype(value, wanted)
    if shape is None or tensor.shape == shape:
        return tensor
    pairs = zip(reversed(tensor.shape.as_list()), reversed(shape), strict=False)
    if tensor.shape.rank > len(shape) or any(size not in (1, full) for size, full in pairs):
        raise ValueError(f"its shape is {list(shape)} and the value's is {shape_text(tensor)}")
    return tf.broadcast_to(tensor, shape)

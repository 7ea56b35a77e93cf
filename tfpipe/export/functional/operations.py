"""The operators and functions of expressions as `keras.ops`, in the types that a run gives them.

Values are those of a forward pass, but that whatever depends on an input is a KerasTensor.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfpipe.backend.core import values
from tfpipe.backend.core.values import Value
from tfpipe.backend.lowering import functions
from tfpipe.backend.lowering.operators import LARGEST_PRODUCT

_BINARY = {
    "+": ops.add, "-": ops.subtract, "*": ops.multiply, "/": ops.divide, "//": ops.floor_divide,
    "%": ops.mod, "**": ops.power, "@": ops.matmul, "and": ops.logical_and, "or": ops.logical_or,
    "<": ops.less, "<=": ops.less_equal, ">": ops.greater, ">=": ops.greater_equal,
    "==": ops.equal, "!=": ops.not_equal,
}  # fmt: skip
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=", "in")
# The parameters whose type the result takes, and those that hold a list of such.
_OPERANDS = {"x", "x1", "x2", "x_min", "x_max", "y_true", "y_pred", "target", "output"}
_LISTS = {"xs", "operands"}


def is_symbolic(value: Value) -> bool:
    return isinstance(value, keras.KerasTensor)


def symbolic_in(value: Value) -> list[Any]:
    if isinstance(value, slice):
        return symbolic_in([value.start, value.stop, value.step])
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in symbolic_in(item)]
    return [value] if is_symbolic(value) else []


def cast(value: Value, dtype: str) -> Value:
    if is_symbolic(value):
        return value if value.dtype == dtype else ops.cast(value, dtype)
    if symbolic_in(value):
        return ops.stack([cast(item, dtype) for item in value])
    return values.as_dtype(value, tf.as_dtype(dtype))


def common_dtype(operands: Sequence[Value], floatx: tf.DType) -> str:
    leaves = tf.nest.flatten(list(operands))
    typed = [tf.zeros([], leaf.dtype) if is_symbolic(leaf) else leaf for leaf in leaves]
    return values.common_dtype(typed, floatx).name


def unary(symbol: str, value: Value, dtype: str) -> Value:
    value = cast(value, dtype)
    if symbol == "not":
        return ops.logical_not(value)
    return ops.negative(value) if symbol == "-" else value


def binary(symbol: str, left: Value, right: Value, dtype: str, floatx: tf.DType) -> Value:
    """`dtype` is that of the result."""
    if symbol in _COMPARISONS:
        dtype = common_dtype([left, right], floatx)
        if dtype == "string":
            return _compare_text(symbol, left, right)
        dtype = "int32" if dtype == "bool" else dtype
    left = cast(left, dtype)
    if symbol == "**" and isinstance(right, int | float) and right in range(1, LARGEST_PRODUCT + 1):
        return reduce(ops.multiply, [left] * int(right))
    if symbol == "in":
        return ops.any(ops.equal(ops.expand_dims(left, -1), cast(right, dtype)), axis=-1)
    return _BINARY[symbol](left, cast(right, dtype))


def _compare_text(symbol: str, left: Value, right: Value) -> Value:
    text, fixed = (right, left) if symbol != "in" and is_symbolic(right) else (left, right)
    if symbolic_in(fixed) or symbol not in ("==", "!=", "in"):
        raise TypeError("Keras can only look text up among constants")
    unknown = ops.equal(_lookup(list(dict.fromkeys(_texts(fixed))), num_oov_indices=1)(text), 0)
    return unknown if symbol == "!=" else ops.logical_not(unknown)


def select(condition: Value, yes: Value, no: Value, dtype: str) -> Value:
    if dtype == "string" and isinstance(yes, str) and isinstance(no, str):
        return take(tf.constant([no, yes]), cast(cast(condition, "bool"), "int32"))
    return ops.where(cast(condition, "bool"), cast(yes, dtype), cast(no, dtype))


def index(value: Value, items: Sequence[Value], floatx: tf.DType) -> Value:
    tensor = value if is_symbolic(value) or tf.is_tensor(value) else None
    tensor = cast(value, common_dtype([value], floatx)) if tensor is None else tensor
    picks = [i for i, item in enumerate(items) if isinstance(item, list) or hasattr(item, "dtype")]
    if not picks:
        if symbolic_in(items):
            raise TypeError("the limits of a slice must be constants")
        return ops.get_item(tensor, tuple(items))
    axis, *others = picks
    if others or any(item != slice(None) for item in items[:axis]):
        raise TypeError("a tensor can index one axis, with `:` on those before it")
    if common_dtype([items[axis]], floatx) == "bool":
        if symbolic_in(items[axis]):
            raise TypeError("Keras has no operation that selects by a computed mask")
        return take(tensor, tf.constant(np.flatnonzero(items[axis])), axis)
    taken = take(tensor, cast(items[axis], "int64"), axis)
    rest = tuple(items[axis + 1 :])  # only a single index can be followed by more than `:`
    if all(item == slice(None) for item in rest):
        return taken
    return ops.get_item(taken, (*items[:axis], *rest))


def take(table: Value, indices: Value, axis: int = 0) -> Value:
    if is_symbolic(table) or table.dtype != tf.string:
        return ops.take(table, indices, axis=axis)
    # A config cannot hold a tensor of text, but it can hold a vocabulary.
    texts = _texts(table)
    positions = {text: position for position, text in enumerate(dict.fromkeys(texts))}
    ids = tf.reshape(tf.constant([positions[text] for text in texts], tf.int64), table.shape)
    lookup = _lookup(list(positions), num_oov_indices=0, invert=True)
    return lookup(ops.take(ids, indices, axis=axis))


def _texts(value: Value) -> list[str]:
    return [text.decode() for text in tf.reshape(value, [-1]).numpy()]


def _lookup(tokens: list[str], **options: Any) -> Any:
    unknown = "[UNK]"
    while unknown in tokens:
        unknown += "_"
    return keras.layers.StringLookup(vocabulary=tokens, oov_token=unknown, **options)


def zeros_along(tensor: Value, axis: int) -> Value:
    """A vector of zeros as long as this axis, whose size may be known only when the model runs."""
    zeros = ops.zeros_like(tensor, "int32")
    others = [each for each in range(len(tensor.shape)) if each != axis]
    return ops.sum(zeros, axis=others) if others else zeros


def shape(tensor: Value) -> tuple[Value, ...]:
    return tuple(
        ops.sum(ops.add(zeros_along(tensor, axis), 1)) if size is None else size
        for axis, size in enumerate(tensor.shape)
    )


def call(
    name: str, arguments: list[Value], keywords: dict[str, Value], expected: Value, floatx: tf.DType
) -> Value:
    """`expected` is a run's result, whose type tells what integers are to become."""
    bound = functions.bind(name, arguments, keywords)
    given, first = bound.arguments, values.tensors_in(expected)[0]
    if name == "reshape" and first.shape.as_list().count(None) <= 1:
        given["newshape"] = [-1 if size is None else size for size in first.shape]
    keys = [key for key in given if key in _OPERANDS | _LISTS and given[key] is not None]
    if "sparse" in name:
        keys = [key for key in keys if key not in ("y_true", "target")]
    if keys and "dtype" not in given and name not in ("one_hot", "cast"):
        dtype = common_dtype([given[key] for key in keys], floatx)
        if first.dtype.is_floating and not tf.as_dtype(dtype).is_floating:
            dtype = first.dtype.name
        elif first.dtype.is_integer and tf.as_dtype(dtype).is_integer:
            dtype = max(dtype, first.dtype.name, key=lambda each: tf.as_dtype(each).size)
        for key in keys:
            value = given[key]
            several = isinstance(value, list | tuple) and (key in _LISTS or name == "stack")
            given[key] = [cast(item, dtype) for item in value] if several else cast(value, dtype)
    if name == "clip":  # Keras's own keeps its limits in its config, which takes no tensor
        return ops.minimum(ops.maximum(given["x"], given["x_min"]), given["x_max"])
    for key in given.keys() - keys:
        if tf.is_tensor(given[key]) and given[key].shape.rank == 0:  # such as a baked placeholder
            given[key] = given[key].numpy().item()
    return functions.lookup(name)(*bound.args, **bound.kwargs)

"""Padding masks. Keras keeps one on the tensor itself, where any reader can change it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfpipe.backend.compat.keras_layers import get_keras_mask, set_keras_mask
from tfpipe.backend.core.values import Value, is_batched, tensors_in
from tfpipe.backend.lowering import rowwise


def map_tensors(change: Callable[[Any], Any], value: Value) -> Value:
    """Applies `change` to each tensor in the value, which keeps its mask."""

    def changed(leaf: Value) -> Value:
        if not tf.is_tensor(leaf):
            return leaf
        set_keras_mask(result := change(leaf), get_keras_mask(leaf))
        return result

    return tf.nest.map_structure(changed, value)


def isolated(call: Callable[[], Value], operands: Sequence[Value]) -> Value:
    """The call's result, in tensors of its own, with the operands' masks as they were before.

    MultiHeadAttention deletes the masks of its inputs, and Dropout may return its very input.
    """
    before = [(tensor, get_keras_mask(tensor)) for tensor in tensors_in(list(operands))]
    result = unaliased(operands, call())
    for tensor, mask in before:
        set_keras_mask(tensor, mask)
    return result


def unaliased(operands: Sequence[Value], result: Value) -> Value:
    """The result, with a copy in the place of any tensor that is one of the operands."""
    taken = set(map(id, tensors_in(list(operands))))
    if taken.isdisjoint(map(id, tensors_in(result))):
        return result
    return map_tensors(
        lambda tensor: tf.identity(tensor) if id(tensor) in taken else tensor, result
    )


def inherit(operands: Sequence[Value], result: Value) -> None:
    """For an op that treats each time step alone: its result gets the operands' first mask."""
    tensors = tensors_in(list(operands))
    if not tf.is_tensor(result) or any(result is tensor for tensor in tensors):
        return
    for tensor in tensors:
        mask = get_keras_mask(tensor)
        if mask is None or tensor.shape.rank != result.shape.rank:
            continue
        if tensor.shape[: mask.shape.rank].is_compatible_with(result.shape[: mask.shape.rank]):
            set_keras_mask(result, mask)
            return


def inherit_from_product(left: Value, right: Value, result: Value) -> None:
    """`steps @ matrix` treats each step alone."""
    if _has_features(left, [-1]) and not any(map(is_batched, tensors_in(right))):
        inherit([left], result)


def inherit_from_call(name: str, bound: inspect.BoundArguments, result: Value) -> None:
    """Through a function that is elementwise, or that works along the features of each step."""
    operands = list(bound.arguments.values())
    if name == "matmul":
        inherit_from_product(operands[0], operands[1], result)
    elif (axes := rowwise.axes_of(name, bound)) is not None:
        inherit([x for x in tensors_in(operands[0]) if _has_features(x, axes)], result)
    elif rowwise.is_elementwise(name, bound):
        inherit(operands, result)


def _has_features(value: Value, axes: Sequence[Any]) -> bool:
    """Whether the value has a mask, and these axes lie beyond it."""
    mask = get_keras_mask(value) if tf.is_tensor(value) else None
    return mask is not None and all(
        isinstance(axis, int) and axis % value.shape.rank >= mask.shape.rank for axis in axes
    )

"""Lowers one node's expressions to Keras operations.

Each step is first traced as a run would do it. That says what type and mask its result must have.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import tensorflow as tf

from tfpipe.backend.compat.keras_layers import get_keras_mask, set_keras_mask
from tfpipe.backend.core.values import Value, tensors_in
from tfpipe.backend.lowering import functions, integers
from tfpipe.backend.lowering.expressions import Lowering
from tfpipe.backend.lowering.visitor import ExpressionVisitor, split_arguments
from tfpipe.backend.runtime.plugins import offered
from tfpipe.export.functional import operations
from tfpipe.export.functional.operations import cast, is_symbolic, symbolic_in
from tfpipe.graph.nodes import Weight
from tfpipe.spec import expressions as ex


@dataclass
class KerasLowering(ExpressionVisitor):
    plain: Lowering  # on the same values; it computes whatever depends on no input
    read_weight: Callable[[Weight], Value]

    def lower(self, part: ex.Expression) -> Value:
        value = self.lower_without_widening(part)
        return widened(value) if self.plain.model.runtime.precision else value

    def static_value(self, condition: ex.Expression) -> Value:
        return self.plain.static_value(condition)

    def leaf(self, part: ex.Expression) -> Value:
        return self.read_weight(part) if isinstance(part, Weight) else self.plain.leaf(part)

    def operation(self, part: ex.Operation, operands: list[Value]) -> Value:
        def in_keras(expected: Value) -> Value:
            if len(operands) == 1:
                return operations.unary(part.operator, operands[0], expected.dtype.name)
            left, right = operands
            return operations.binary(
                part.operator, left, right, expected.dtype.name, self.plain.floatx
            )

        return mirrored(operands, partial(self.plain.operation, part), in_keras)

    def select(self, part: ex.Conditional, operands: list[Value]) -> Value:
        test, yes, no = operands
        return mirrored(
            operands,
            partial(self.plain.select, part),
            lambda like: operations.select(test, yes, no, like.dtype.name),
        )

    def index(self, part: ex.Index) -> Value:
        value, *items = operands = self.operands(part)
        is_list = isinstance(value, list | tuple) and isinstance(items[0], int | slice)
        if isinstance(value, Mapping) or (is_list and len(items) == 1):
            return value[items[0]]
        return mirrored(
            operands,
            lambda given: self.plain.lower(replace(part, operands=_literals(given, part))),
            lambda _: operations.index(value, items, self.plain.floatx),
        )

    def call(self, part: ex.Call) -> Value:
        name = part.function.text
        if name == "grad" or name in functions.RANDOM_FUNCTIONS:
            raise TypeError(f"Keras has no operation for {name}")
        operands = self.operands(part)
        arguments, keywords = split_arguments(part, operands)
        if name == "shape" and name not in offered() and is_symbolic(operands[0]):
            return operations.shape(operands[0])

        def in_a_run(given: list[Value]) -> Value:
            placed, named = split_arguments(part, list(_literals(given, part)))
            return self.plain.lower(replace(part, arguments=tuple(placed), keywords=named))

        def in_keras(expected: Value) -> Value:
            if name in offered():
                return offered()[name](*arguments, **keywords)
            return operations.call(name, arguments, keywords, expected, self.plain.floatx)

        return mirrored(operands, in_a_run, in_keras)


def _literals(values: list[Value], part: ex.Expression) -> tuple[ex.Expression, ...]:
    return tuple(ex.Literal(value, at=part.at) for value in values)


def mirrored(
    operands: list[Value],
    in_a_run: Callable[[list[Value]], Value],
    in_keras: Callable[[Value], Value],
) -> Value:
    """What `in_keras` makes, given the result of `in_a_run`, with that result's types and masks."""
    if not symbolic_in(operands):
        return in_a_run(operands)
    traced: list[Value] = []
    keras_masks: dict[int, Any] = {}  # by the `id` of their stand-ins

    def stand_in(leaf: Value) -> Value:
        if isinstance(leaf, slice):
            return slice(*map(stand_in, (leaf.start, leaf.stop, leaf.step)))
        if not is_symbolic(leaf):
            return leaf
        tensor = tf.compat.v1.placeholder(leaf.dtype, leaf.shape)
        if getattr(leaf, "is_widened_total", False):
            tensor = integers.as_total(tf.cast(tensor, tf.int32))
        if (mask := get_keras_mask(leaf)) is not None:
            set_keras_mask(tensor, its_mask := stand_in(mask))
            keras_masks[id(its_mask)] = mask
        return tensor

    @tf.function(autograph=False)
    def trace() -> None:
        traced.append(in_a_run(tf.nest.map_structure(stand_in, operands)))

    trace.get_concrete_function()
    [expected] = traced
    if not tensors_in(expected):
        return expected

    def conformed(tensor: Value, like: Value) -> Value:
        tensor = cast(tensor, like.dtype.name)
        if is_symbolic(tensor):
            tensor.is_widened_total = like.dtype == tf.int64 and integers.is_widened_total(like)
        if (mask := keras_masks.get(id(get_keras_mask(like)))) is not None:
            set_keras_mask(tensor, mask)
        return tensor

    result = in_keras(expected)
    pairs = zip(tf.nest.flatten(result), tf.nest.flatten(expected), strict=True)
    return tf.nest.pack_sequence_as(expected, [conformed(*pair) for pair in pairs])


def converted(value: Value, dtype: str, wanted: Callable[[tf.DType], bool]) -> Value:
    """Casts the tensors whose type is `wanted`. They keep their masks."""

    def convert(leaf: Value) -> Value:
        if not (is_symbolic(leaf) and wanted(tf.as_dtype(leaf.dtype))):
            return leaf
        set_keras_mask(result := cast(leaf, dtype), get_keras_mask(leaf))
        return result

    return tf.nest.map_structure(convert, value)


def widened(value: Value) -> Value:
    return converted(value, "float32", lambda dtype: dtype in (tf.float16, tf.bfloat16))

"""Lowers one node's expressions to TensorFlow ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import tensorflow as tf

from tfpipe.backend.compat.random_state import seeds_from
from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.core.values import Value, as_tensor, described, is_batched, tensors_in
from tfpipe.backend.lowering import functions, masks, operators, rowwise
from tfpipe.backend.lowering.gradients import StopGradients
from tfpipe.backend.lowering.precision import widened
from tfpipe.backend.lowering.visitor import ExpressionVisitor, split_arguments
from tfpipe.backend.runtime.failures import errors_at
from tfpipe.backend.runtime.plugins import offered
from tfpipe.backend.runtime.rng import SeedSource
from tfpipe.errors import Position, input_error, listing, suggest
from tfpipe.graph.graph import ForwardMode, Graph, live_parts
from tfpipe.graph.nodes import IS_TRAINING, Classes, Ref, Vocabulary, Weight, is_under, join
from tfpipe.spec import expressions as ex

# From operands to the result, and whether each example's result comes from that example alone.
Operation: TypeAlias = Callable[["Lowering", list[Value]], tuple[Value, bool]]


@dataclass
class Lowering(ExpressionVisitor):
    graph: Graph
    mode: ForwardMode
    model: BuiltModel
    values: Mapping[str, Value]  # of the nodes computed so far
    node: str
    next_seed: SeedSource
    stops: StopGradients
    rowwise: bool = True  # so far, each example's result comes from that example alone

    @property
    def floatx(self) -> tf.DType:
        return tf.as_dtype(self.graph.dtype)

    def lower(self, part: ex.Expression) -> Value:
        value = self.lower_without_widening(part)
        return widened(value) if self.model.runtime.precision else value

    def static_value(self, condition: ex.Expression) -> Value:
        return self.mode.static_value(condition, self.node)

    def leaf(self, part: ex.Expression) -> Value:
        match part:
            case ex.Literal():
                return part.value
            case Ref(node=name):
                return self.node in self.mode.training if name == IS_TRAINING else self.values[name]
            case Weight():
                return tf.convert_to_tensor(self._variable(part))
            case Classes():
                return self._classes(part)
            case Vocabulary():
                return self._vocabulary(part)
        return ...  # the `...` of an index

    def apply(self, operation: Operation, operands: list[Value]) -> Value:
        result, keeps_rows = operation(self, operands)
        self.rowwise &= keeps_rows
        return result

    def shape(self, value: Value) -> Value:
        self.rowwise &= not any(map(is_batched, tensors_in(value)))
        return functions.lookup("shape")(value)

    def gradient(self, top: tf.Tensor, source: Any) -> tf.Tensor:
        result = self.stops.gradient(top, source)
        # The second derivative of a straight line is unconnected, and it is zero.
        return tf.ensure_shape(tf.zeros_like(source) if result is None else result, source.shape)

    def _variable(self, weight: Weight) -> Any:
        return find_variable(self.model.variables, weight.variable, weight.at).value

    def _classes(self, part: Classes) -> tf.Tensor:
        if not (labels := self.model.classes.get(part.input)):
            raise input_error(
                part.at,
                f"the input {part.input!r} has no classes, or other ones in each source",
                f"Bind it as `{part.input}: {{column: NAME, classes: auto}}`, or with one list.",
            )
        mixed = len({isinstance(label, str) for label in labels}) > 1
        return as_tensor([str(label) if mixed else label for label in labels], self.floatx)

    def _vocabulary(self, part: Vocabulary) -> tf.Tensor:
        if (tokens := self.model.state.get(join(part.layer, "vocabulary"))) is None:
            hint = "Name a layer that has `get_vocabulary`."
            raise input_error(part.at, f"{part.layer!r} has no vocabulary", hint)
        return tf.constant(tokens.tolist(), tf.int64 if tokens.dtype.kind in "iu" else tf.string)

    def operation(self, part: ex.Operation, operands: list[Value]) -> Value:
        with _applying(part, f"`{part.operator}`", operands):
            if len(operands) == 1:
                result = operators.unary(part.operator, operands[0], self.floatx)
                masks.inherit(operands, result)
                return result
            return self.apply(partial(_binary, part), operands)

    def select(self, part: ex.Conditional, operands: list[Value]) -> Value:
        with _applying(part, "`if`", operands):
            return self.apply(partial(_select, part), operands)

    def index(self, part: ex.Index) -> Value:
        before = self.rowwise
        target = part.operands[0]
        operands = self.operands(part)
        with _applying(part, "the index", operands[:1]):
            result = self.apply(_indexed, operands)
        of_shape = isinstance(target, ex.Call) and target.function.text == "shape"
        if of_shape and isinstance(result, int):
            self.rowwise = before  # a fixed size says nothing of the batch
        return result

    def call(self, part: ex.Call) -> Value:
        if (name := part.function.text) == "grad":
            return self._grad(part)
        operands = self.operands(part)
        with _applying(part, name, operands):
            if name == "shape" and name not in offered():
                return self.shape(*operands)
            return self.apply(partial(_called, part), operands)

    def _grad(self, part: ex.Call) -> Value:
        given = dict(zip(("y", "x"), part.arguments, strict=False)) | dict(part.keywords)
        y, x = given["y"], given["x"]
        if not self._depends(y, x):
            raise input_error(
                x.at,
                "the first argument of grad is not computed from this",
                "Name an input, a variable or a node that it depends on.",
            )
        top = as_tensor(self.lower(y), self.floatx)
        source = self._variable(x) if isinstance(x, Weight) else self.lower_without_widening(x)
        with _applying(part, "grad", [top, source]):
            if not (tf.is_tensor(source) and source.dtype.is_floating and top.dtype.is_floating):
                raise TypeError("both arguments must be float tensors")
            result = self.gradient(top, source)
        self.rowwise &= is_batched(top) and is_batched(result)
        return widened(result) if self.model.runtime.precision else result

    def _depends(self, y: ex.Expression, x: ex.Expression) -> bool:
        upstream = self.graph.ancestors(part.node for part in y.walk() if isinstance(part, Ref))
        if not isinstance(x, Weight):
            return isinstance(x, Ref) and x.node in upstream
        nodes = [self.graph.nodes[name] for name in upstream]
        parts = [*y.walk(), *(part for node in nodes for part in live_parts(node))]
        return x in parts or any(node.origin == x.layer for node in nodes)


def _binary(part: ex.Operation, lowering: Lowering, operands: list[Value]) -> tuple[Value, bool]:
    left, right = operands
    result = operators.binary(part.operator, left, right, lowering.floatx, part.at)
    if part.operator == "@":
        masks.inherit_from_product(left, right, result)
        return result, rowwise.matmul(left, right, result)
    if part.operator == "in":
        masks.inherit([left], result)
        return result, not any(map(is_batched, tensors_in(right)))
    masks.inherit(operands, result)
    return result, rowwise.elementwise(operands, result)


def _select(part: ex.Conditional, lowering: Lowering, operands: list[Value]) -> tuple[Value, bool]:
    test, if_true, if_false = operands
    result = operators.select(test, if_true, if_false, lowering.floatx, part.at)
    masks.inherit(operands, result)
    return result, rowwise.elementwise(operands, result)


def _indexed(lowering: Lowering, operands: list[Value]) -> tuple[Value, bool]:
    value, *items = operands
    if isinstance(value, Mapping):
        if len(items) != 1 or not isinstance(items[0], str) or items[0] not in value:
            raise TypeError(f"it is a dictionary with the keys {listing(map(repr, value))}")
        return value[items[0]], True
    result = operators.index(value, items, lowering.floatx)
    return result, rowwise.index(value, items, result)


def _called(part: ex.Call, lowering: Lowering, operands: list[Value]) -> tuple[Value, bool]:
    name = part.function.text
    arguments, keywords = split_arguments(part, operands)
    if name in functions.RANDOM_FUNCTIONS:
        result = functions.RANDOM_FUNCTIONS[name](
            lowering.next_seed, lowering.floatx, *arguments, **keywords
        )
        masks.inherit(operands, result)
        return result, not is_batched(result)
    if name in offered():
        with seeds_from(lowering.next_seed):
            # Nothing is known of what it does with the rows.
            return masks.isolated(partial(offered()[name], *arguments, **keywords), operands), False
    bound = functions.bind(name, arguments, keywords)
    result = functions.call(name, bound, lowering.floatx, part.at)
    masks.inherit_from_call(name, bound, result)
    return result, rowwise.function(name, bound, result)


def find_variable(variables: Mapping[str, Any], name: str, at: Position) -> Any:
    if name not in variables:
        layer = name.rpartition(".")[0]
        known = [other for other in variables if is_under(other, layer)] or variables
        raise input_error(at, f"there is no variable {name!r}", suggest(name, known, "variables"))
    return variables[name]


def _applying(
    part: ex.Expression, what: str, operands: list[Value]
) -> AbstractContextManager[None]:
    return errors_at(part.at, f"{what} cannot be applied to {described(operands)}")

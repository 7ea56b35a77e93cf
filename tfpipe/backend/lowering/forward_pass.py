"""One symbolic forward pass through the graph, in a stage's forward mode."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.compat.random_state import seeds_from
from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.core.checks import asserting_indices
from tfpipe.backend.core.values import (
    Value,
    as_dtype,
    as_tensor,
    described,
    is_batched,
    tensors_in,
    to_float,
)
from tfpipe.backend.lowering import masks, rowwise
from tfpipe.backend.lowering.expressions import Lowering
from tfpipe.backend.lowering.gradients import StopGradients
from tfpipe.backend.lowering.precision import widened
from tfpipe.backend.runtime.failures import errors_at, op_scope
from tfpipe.backend.runtime.rng import RngContext
from tfpipe.errors import input_error
from tfpipe.graph import nodes
from tfpipe.graph.graph import ForwardMode
from tfpipe.spec.expressions import Expression
from tfpipe.spec.keras import catalog
from tfpipe.spec.types import Constant

_MEANS_OVER_THE_LAST_AXIS = {
    *("MeanAbsoluteError", "MeanAbsolutePercentageError", "MeanSquaredError", "LogCoshError"),
    *("MeanSquaredLogarithmicError", "BinaryCrossentropy", "Hinge", "SquaredHinge", "Poisson"),
}
_COMPARED = ("y_true", "y_pred")


def with_feature_axis(
    metric: str, arguments: list[Value], keywords: dict[str, Value]
) -> tuple[list[Value], dict[str, Value]]:
    """Makes a column of flat labels and predictions, for the class named `metric`.

    It would take a flat batch for one example, and so count a short batch as much as a full one.
    """
    if metric not in _MEANS_OVER_THE_LAST_AXIS:
        return arguments, keywords
    return (
        [*map(_column, arguments[: len(_COMPARED)]), *arguments[len(_COMPARED) :]],
        {key: _column(value) if key in _COMPARED else value for key, value in keywords.items()},
    )


def _column(value: Value) -> Value:
    is_flat = tf.is_tensor(value) and value.shape.rank == 1 and is_batched(value)
    return value[:, None] if is_flat else value


_NEEDS_AN_AXIS = "If it needs an axis of features, write `in: x[:, null]`, or give x `shape: [1]`."


class ForwardPass:
    """Computes each node at most once. `given` holds the inputs, and any node known already.

    Only where `writes_state` is set may a layer write its running state, or a metric accumulate.
    """

    def __init__(
        self,
        model: BuiltModel,
        mode: ForwardMode,
        rng_context: RngContext,
        given: Mapping[str, Value],
        *,
        writes_state: bool = False,
    ) -> None:
        self.model = model
        self.graph = model.graph
        self.mode = mode
        self.rng_context = rng_context
        self.writes_state = writes_state
        self.floatx = tf.as_dtype(self.graph.dtype)
        self.values: dict[str, Value] = dict(given)
        self.across_rows: set[str] = set()  # nodes that themselves combine examples
        self.random_nodes: set[str] = set()  # nodes that have asked for a seed
        self._stops = StopGradients()
        self.activity_losses: dict[str, list[tf.Tensor]] = {}  # by node

    def value(self, name: str) -> Value:
        self.compute(self.graph.ancestors([name], self.mode, cut=self.values))
        return self.values[name]

    def tensor(self, name: str) -> tf.Tensor:
        value, node = self.value(name), self.graph.nodes[name]
        if isinstance(value, list | tuple) and isinstance(node, nodes.LayerNode | nodes.ScopeNode):
            raise input_error(
                node.at,
                f"{name!r} has {len(value)} results, where one is needed",
                f"Pick one by its index: {name}[0].",
            )
        if isinstance(value, dict):
            hint = f'Pick one of its values: {name}["{next(iter(value), "KEY")}"].'
            raise input_error(node.at, f"{name!r} is a dictionary, where a tensor is needed", hint)
        with errors_at(node.at, f"{name!r} is not a tensor"):
            return as_tensor(widened(value) if self.model.runtime.precision else value, self.floatx)

    def number(self, name: str) -> tf.Tensor:
        """The node as a float tensor, for a loss or a metric."""
        tensor = to_float(self.tensor(name), self.floatx)
        if not tensor.dtype.is_floating:
            raise input_error(
                self.graph.nodes[name].at,
                f"{name!r} is of type {tensor.dtype.name}, so it cannot be a loss or a metric",
                "Compare it with something, or name a numeric node.",
            )
        return tensor

    def compute(self, ordered: Iterable[str]) -> None:
        for name in ordered:
            if name in self.values:
                continue
            node = self.graph.nodes[name]
            lowering = self.lowering(name)
            with asserting_indices():
                value = self._node(node, lowering)
            if name in self.mode.stopped:
                value = masks.map_tensors(self._stops.stop, value)
            self.values[name] = value
            if not lowering.rowwise:
                self.across_rows.add(name)

    def lowering(self, name: str) -> Lowering:
        next_seed = self.rng_context.seed_source(self.graph.seed_of(name, self.model.seed), name)

        def recording_seed() -> tf.Tensor:
            self.random_nodes.add(name)
            return next_seed()

        return Lowering(
            self.graph, self.mode, self.model, self.values, name, recording_seed, self._stops
        )

    def _node(self, node: nodes.Node, lowering: Lowering) -> Value:
        if isinstance(node, nodes.LayerNode):
            return self._layer(node, lowering)
        with _scope(node.name):
            match node:
                case nodes.PlaceholderNode():
                    value = self.mode.constants.get(node.name, node.default)
                    return value if isinstance(value, bool) else constant(value, node.dtype)
                case nodes.VariableNode():
                    return tf.convert_to_tensor(self.variable(node).value)
                case nodes.MetricNode():
                    return self._metric(node, lowering)
            return self._expression(node, lowering)

    def _expression(self, node: nodes.Node, lowering: Lowering) -> Value:
        value = lowering.lower_without_widening(node.expressions[0]) if node.expressions else None
        if not isinstance(node, nodes.ExpressionNode) or node.inline:
            return value
        # `grad` could not tell `b: a` from `a`, if both were one tensor.
        read = [self.values.get(name) for name in self.graph.reads(node.name, self.mode)]
        return masks.unaliased([t for t in tensors_in(read) if t.dtype.is_floating], value)

    def variable(self, node: nodes.VariableNode) -> Any:
        return self.model.variables[node.name]

    def layer(
        self, node: nodes.LayerNode, arguments: list[Value], keywords: dict[str, Value]
    ) -> Any:
        return self.model.layers[node.origin]

    def metric(
        self, node: nodes.MetricNode, arguments: list[Value], keywords: dict[str, Value]
    ) -> Any:
        return self.model.metrics[node.name]

    def all_gather(self, value: Value) -> Value:
        """What a Keras metric is given. A replica has only some of the batch's rows."""
        return value

    def _layer(self, node: nodes.LayerNode, lowering: Lowering) -> Value:
        with _scope(node.name):
            arguments, keywords = layer_arguments(
                node, lowering.lower, lowering.lower_without_widening
            )
        operands = [*arguments, *keywords.values()]
        message = f"{node.config.type} {node.name!r} cannot take {described(operands)}"
        flat = any(tensor.shape.rank == 1 for tensor in tensors_in(operands))
        with errors_at(node.at, message, _NEEDS_AN_AXIS * flat):
            arguments = [a if tensors_in(a) else as_tensor(a, self.floatx) for a in arguments]
            layer = self.layer(node, arguments, keywords)
            if computes_in_floats(layer):
                arguments = masks.map_tensors(partial(to_float, floatx=self.floatx), arguments)
            training = node.name in self.mode.training
            # A layer forced into training mode would otherwise move its statistics in any stage.
            guard = (
                keras.StatelessScope(collect_losses=True)
                if training and not self.writes_state
                else nullcontext()
            )
            # Keras adds a scope of the layer's own name.
            outer = _scope(node.name if node.copy_of else node.scope)
            with outer, guard, seeds_from(lowering.next_seed, layer):
                _reread_statistics(layer)
                call = partial(layer, *arguments, **keywords, training=training)
                result = masks.isolated(call, [arguments, keywords])
                self.activity_losses[node.name] = keras_layers.activity_losses(layer)
        lowering.rowwise &= self._is_rowwise(node, layer, [arguments, keywords], result)
        return result

    def _is_rowwise(self, node: nodes.Node, layer: Any, given: list[Value], result: Value) -> bool:
        training = node.name in self.mode.training
        if training and rowwise.uses_training_mode(layer):
            return False
        # A random op would repeat its numbers in each batch. Keras's layers may discard a seed.
        user_code, took_seed = rowwise.runs_user_code(layer), node.name in self.random_nodes
        traced = list(rowwise.traced_between(given, result)) if user_code or took_seed else []
        if any("Random" in tensor.op.type for tensor in traced):
            return False
        if user_code and (took_seed or any(map(rowwise.mixes_rows, traced))):
            return False
        return rowwise.layer(layer, given, result, training=training)

    def _metric(self, node: nodes.MetricNode, lowering: Lowering) -> Value:
        keywords = {key: lowering.lower(node.keywords[key]) for key in sorted(node.keywords)}
        given = [] if node.argument is None else lowering.lower(node.argument)
        arguments = given if isinstance(given, list) else [given]
        lowering.rowwise = False
        operands = described([*arguments, *keywords.values()])
        with errors_at(node.at, f"{node.config.type} {node.name!r} cannot take {operands}"):
            arguments, keywords = with_feature_axis(node.config.type, arguments, keywords)
            metric = self.metric(node, arguments, keywords)
            arguments, keywords = tf.nest.map_structure(self.all_gather, (arguments, keywords))
            with nullcontext() if self.writes_state else keras.StatelessScope():
                if not self.writes_state:
                    metric.reset_state()
                metric.update_state(*arguments, **keywords)
                return as_dtype(tf.convert_to_tensor(metric.result()), self.floatx)


def constant(value: Constant, dtype: str) -> tf.Tensor:
    return as_dtype(value, tf.as_dtype(dtype))


def _scope(name: str) -> Any:
    # The closing slash makes it absolute, and keeps TensorFlow from numbering it.
    return tf.name_scope(f"{op_scope(name)}/") if name else nullcontext()


def _reread_statistics(layer: Any) -> None:
    """Normalization computes with copies of its variables, which would miss an update or a load."""
    for inner in keras_layers.all_layers(layer):
        if isinstance(inner, keras.layers.Normalization):
            inner.finalize_state()


def layer_arguments(
    node: nodes.LayerNode,
    lower_keyword: Callable[[Expression], Value],
    lower_argument: Callable[[Expression], Value],
) -> tuple[list[Value], dict[str, Value]]:
    """What the node's layer is called with, by position and by keyword."""
    keywords = {key: lower_keyword(node.keywords[key]) for key in sorted(node.keywords)}
    arguments = [] if node.argument is None else [lower_argument(node.argument)]
    if not (arguments or isinstance(node.config, nodes.ImportedConfig)):
        # The image layers, which are those that take a dictionary, refuse it by keyword.
        first = catalog.layer_call(node.config.type).parameters[:1]
        arguments = [keywords.pop(key) for key in first if isinstance(keywords.get(key), dict)]
    return arguments, keywords


def computes_in_floats(layer: Any) -> bool:
    """Keras casts between floats by itself, but hands integers to a convolution as they are."""
    looks_up = any(
        isinstance(inner, keras.layers.Embedding) for inner in keras_layers.all_layers(layer)
    )
    of_keras = type(layer).__module__.startswith("keras.")
    numeric = ("Pooling", "Dropout", "Gaussian", "Activation", "ReLU", "Softmax", "Average")
    return (
        of_keras
        and not looks_up
        and (bool(layer.trainable_weights) or any(word in type(layer).__name__ for word in numeric))
    )

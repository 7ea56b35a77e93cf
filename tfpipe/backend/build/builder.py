"""Builds every node of a graph, in one symbolic pass, and reports all that Keras refuses."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.build.adapt import LayerAdapter
from tfpipe.backend.build.lora import add_adapters
from tfpipe.backend.compat import tf_kernels, tracing
from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.core.values import Value, cast_and_broadcast
from tfpipe.backend.layers.objects import make
from tfpipe.backend.lowering.forward_pass import ForwardPass
from tfpipe.backend.pretrained.imports import expanded
from tfpipe.backend.runtime.failures import errors_at, op_scope
from tfpipe.backend.runtime.memory import check_fits
from tfpipe.backend.runtime.plugins import imported
from tfpipe.backend.runtime.rng import BUILD, seeded
from tfpipe.backend.runtime.session import session
from tfpipe.data.load import PlanData
from tfpipe.errors import Problems, input_error
from tfpipe.graph import Plan, nodes
from tfpipe.graph.graph import ForwardMode, grad_calls, prerequisites
from tfpipe.graph.lora import reads_adapter
from tfpipe.graph.variables import VariableInfo


@contextmanager
def building(plan: Plan, data: PlanData) -> Iterator[tuple[Plan, BuiltModel]]:
    """The plan with its imports opened, and its built graph, which works within the block."""
    with (
        session(plan.spec),
        imported(plan.spec.plugins) as of_plugins,
        expanded(plan) as whole,
        _twice_differentiable(whole),
    ):
        model = _build(whole, data)
        model.warnings += [warning for warning in whole.warnings if warning not in plan.warnings]
        model.warnings += of_plugins
        yield whole, model


def _twice_differentiable(plan: Plan) -> AbstractContextManager[None]:
    """cuDNN's LSTM and GRU have no second derivative, which training on a `grad` takes."""
    has_grad = any(map(grad_calls, plan.graph.nodes.values()))
    return tf_kernels.without_cudnn() if has_grad else nullcontext()


def _build(plan: Plan, data: PlanData) -> BuiltModel:
    graph = plan.graph
    classes = {name: labels for name, labels in data.classes.items() if name not in data.conflicts}
    model = BuiltModel(graph, plan.spec.seed.value, plan.spec.runtime, classes=classes)
    model.warnings += data.conflicts.values()
    problems = Problems()

    def build_nodes(inputs: dict[str, tf.Tensor]) -> None:
        builder = _Builder(model, inputs, plan, data)

        def build(names: Iterable[str]) -> None:
            for name in names:
                # What follows from a refused node would only repeat its error.
                if all(other in builder.values for other in prerequisites(graph.nodes[name])):
                    with problems.catching(), _warning_at(graph.nodes[name], problems):
                        builder.compute([name])

        # Which layers get adapters depends on all the layers of their scope.
        build(name for name in graph.build_order if not reads_adapter(graph.nodes[name]))
        if not problems.failed:
            with tracing.outside_the_trace():
                add_adapters(model, problems)
        if not problems.failed:
            build([name for name in graph.build_order if name not in builder.values])
        for name, value in builder.values.items():
            model.specs[name] = tf.nest.map_structure(_spec, value)

    inputs = [name for name, node in graph.nodes.items() if isinstance(node, nodes.InputNode)]
    traced = tf.function(build_nodes, autograph=False).get_concrete_function(
        model.signature(inputs)
    )
    model.ops = traced.graph.as_graph_def(add_shapes=True)
    problems.raise_errors()
    model.warnings += problems.diagnostics
    return model


@contextmanager
def _warning_at(node: nodes.Node, problems: Problems) -> Iterator[None]:
    """What Keras warns of is said once, at the node's line. Later traces are silent."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield
    for warning in caught:
        if warning.category is UserWarning:
            problems.warn(node.at, " ".join(str(warning.message).split()))


def _spec(value: Value) -> Any:
    return tf.TensorSpec(value.shape, value.dtype) if tf.is_tensor(value) else value


class _Builder(ForwardPass):
    """A forward pass that makes each layer, metric and variable as it reaches it."""

    def __init__(
        self, model: BuiltModel, inputs: dict[str, tf.Tensor], plan: Plan, data: PlanData
    ) -> None:
        super().__init__(model, ForwardMode(), BUILD, inputs)
        self._adapter = LayerAdapter(plan, data, self)

    def layer(
        self, node: nodes.LayerNode, arguments: list[Value], keywords: dict[str, Value]
    ) -> Any:
        if node.origin not in self.model.layers:
            self._adapter.build(node, arguments, keywords)
        return super().layer(node, arguments, keywords)

    def metric(
        self, node: nodes.MetricNode, arguments: list[Value], keywords: dict[str, Value]
    ) -> Any:
        def example(value: Value) -> Value:
            if not tf.is_tensor(value):
                return value
            return tf.zeros([size or 1 for size in value.shape], value.dtype)

        with tracing.outside_the_trace():
            metric = self.model.metrics[node.name] = make(node.config, "metric")
            # Some make their variables on the first update.
            metric.update_state(
                *map(example, arguments), **tf.nest.map_structure(example, keywords)
            )
            metric.reset_state()
        return metric

    def variable(self, node: nodes.VariableNode) -> Any:
        decl = node.decl
        trainable = decl.trainable and tf.as_dtype(decl.dtype).is_floating
        check_fits(node.name, decl.shape or (), decl.dtype, node.at)
        with (
            tracing.outside_the_trace(),
            errors_at(node.at, f"{node.name!r} cannot be initialised"),
        ):
            value = self.model.bounded(node.name, initial := self._initial_value(node))
            if node.initial and decl.bounds and not tf.reduce_all(tf.equal(value, initial)):
                raise input_error(
                    decl.bounds.at,
                    f"{node.name!r} starts outside its bounds",
                    "Change its value, or widen the bounds.",
                )
            name = op_scope(node.name).replace("/", "_")
            variable = keras.Variable(value, dtype=decl.dtype, trainable=trainable, name=name)
        self.model.variables[node.name] = variable
        self.model.info[node.name] = VariableInfo(
            node.name, "trainable" if trainable else "constant"
        )
        return variable

    def _initial_value(self, node: nodes.VariableNode) -> tf.Tensor:
        decl = node.decl
        if isinstance(decl.initializer, nodes.StoredValue):
            return tf.constant(decl.initializer.value)
        if node.initial is None:
            assert decl.initializer is not None
            initializer = make(decl.initializer, "initializer")
            root = self.graph.seed_of(node.name, self.model.seed)
            initializer = seeded(initializer, root, node.name) or initializer
            return tf.convert_to_tensor(initializer(decl.shape or (), dtype=decl.dtype))

        eager = ForwardPass(self.model, ForwardMode(), BUILD, {})
        for part in node.initial.walk():
            if isinstance(part, nodes.Ref):
                eager.value(part.node)
        return cast_and_broadcast(
            eager.lowering(node.name).lower(node.initial), decl.dtype, decl.shape
        )

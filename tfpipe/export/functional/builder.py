"""Walks the nodes that some outputs need, and calls a Keras layer or operation for each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.compat.keras_layers import get_keras_mask, set_keras_mask
from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.core.values import Value
from tfpipe.backend.layers.impute import Impute
from tfpipe.backend.lowering import rowwise
from tfpipe.backend.lowering.forward_pass import (
    ForwardPass,
    computes_in_floats,
    constant,
    layer_arguments,
)
from tfpipe.backend.pretrained.imports.graph_layers import GraphLayer
from tfpipe.backend.pretrained.imports.wrappers import MASKS, Adapter
from tfpipe.backend.runtime.failures import cause_of, op_scope
from tfpipe.backend.runtime.rng import BUILD
from tfpipe.errors import TfpipeError, input_error
from tfpipe.export.functional import operations
from tfpipe.export.functional.expressions import KerasLowering, converted, mirrored, widened
from tfpipe.export.functional.layers import call_with_masks, copy_of
from tfpipe.export.functional.operations import cast, is_symbolic, symbolic_in
from tfpipe.graph import nodes
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import ExportStage, shape_of

_HINT = "Export outputs that do not need it, or use the format saved_model."


def functional_model(plan: StagePlan[ExportStage], model: BuiltModel) -> Any:
    """With the weights as they are now. Several inputs, or outputs, are a dictionary."""
    with keras_layers.fresh_automatic_names():
        return _Builder(plan, model).build()


def check_reloads(plan: StagePlan[ExportStage], model: BuiltModel) -> None:
    """Refuses the first node that Keras could not save, load and run again."""
    with keras_layers.fresh_automatic_names():
        builder = _Builder(plan, model)
        whole = builder.build()
        try:
            _reload(whole)
        except Exception as error:
            for name, value in builder.values.items():
                if tensors := symbolic_in(value):
                    with _holding(model.graph.nodes[name]):
                        _reload(builder.model_of(tensors))
            message = f"keras cannot hold this model: {cause_of(error)}"
            raise input_error(plan.stage.at, message, _HINT) from error


def _reload(model: Any) -> None:
    again = keras.models.model_from_json(model.to_json())
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), model.input)
    tf.function(lambda x: again(x, training=False), autograph=False).get_concrete_function(specs)


@contextmanager
def _holding(node: nodes.Node) -> Iterator[None]:
    try:
        yield
    except TfpipeError:
        raise
    except Exception as error:
        what = "this expression" if getattr(node, "inline", False) else repr(node.name)
        raise input_error(node.at, f"keras cannot hold {what}: {cause_of(error)}", _HINT) from error


def keras_name(name: str) -> str:
    """The spec's name, but for characters that TensorFlow refuses in a scope."""
    return op_scope(name).replace("/", ".")


class _Builder:
    def __init__(self, plan: StagePlan[ExportStage], model: BuiltModel) -> None:
        self.plan, self.model, self.graph = plan, model, model.graph
        self.forward = ForwardPass(model, plan.mode, BUILD, {})
        self.values = self.forward.values
        self.inputs = {
            name: keras.Input(batch_shape=tuple(spec.shape), dtype=spec.dtype.name, name=name)
            for name, spec in model.signature(plan.inputs).items()
        }
        self._layers: dict[str, Any] = {}  # by the node that owns the variables
        self._reserved = {keras_name(name) for name in (*self.graph.nodes, *plan.outputs)}
        self._named = {keras_layers.operation_of(tensor) for tensor in self.inputs.values()}
        self._names = set(self.inputs)

    def build(self) -> Any:
        if not self.inputs:
            message = "keras cannot hold outputs that need no input"
            raise input_error(self.plan.stage.at, message, "Use the format saved_model.")
        for name in self.graph.ancestors(self.plan.roots, self.plan.mode):
            with _holding(node := self.graph.nodes[name]):
                self.values[name] = self._node(node)
                self._name_operations(self.values[name], name)
        outputs = {}
        for label, name in self.plan.outputs.items():
            with _holding(self.graph.nodes[name]):
                outputs[label] = self._output(label, self.values[name])
                self._name_operations(outputs[label], label)
        return self.model_of(_one_or_all(outputs))

    def model_of(self, outputs: Value) -> Any:
        reached = set(keras_layers.operations_behind(symbolic_in(outputs)))
        inputs = {n: x for n, x in self.inputs.items() if keras_layers.operation_of(x) in reached}
        return keras.Model(_one_or_all(inputs), outputs, name=keras_name(self.plan.stage.name))

    def _output(self, label: str, value: Value) -> Value:
        value = self._symbolic(widened(value) if self.model.runtime.precision else value)
        is_own = keras_layers.operation_of(value).name == keras_name(label)
        return value if is_own and label not in self.inputs else self._identity(label, value)

    def _node(self, node: nodes.Node) -> Value:
        lowering = KerasLowering(self.forward.lowering(node.name), self._weight)
        match node:
            case nodes.InputNode():
                return self.inputs[node.name] if node.name in self.inputs else self._baked(node)
            case nodes.PlaceholderNode():
                if node.name not in (nodes.IS_TRAINING, *self.plan.stage.feed):
                    raise input_error(
                        node.at,
                        f"keras cannot hold {node.name!r}, an input with no batch axis",
                        "Give it a value in the export stage's `constants`.",
                    )
                return self.forward.value(node.name)
            case nodes.VariableNode():
                return self._variable(node)
            case nodes.MetricNode():
                raise TypeError("a metric cannot be a layer of a Keras model")
            case nodes.LayerNode():
                return self._layer(node, lowering)
        value = lowering.lower_without_widening(node.expressions[0]) if node.expressions else None
        is_named = is_symbolic(value) and not getattr(node, "inline", False)
        return self._identity(node.name, value) if is_named else value

    def _identity(self, name: str, tensor: Value) -> Value:
        """`get_layer` finds only layers, so a named expression ends in one."""
        dtype = tensor.dtype if tf.as_dtype(tensor.dtype).is_floating else None
        result = self._own(keras.layers.Identity(dtype=dtype), name)(tensor)
        result.is_widened_total = getattr(tensor, "is_widened_total", False)
        return result

    def _own(self, operation: Any, name: str) -> Any:
        """Gives it this node's name, or a numbered one if that is in use."""
        operation.name = self._free(keras_name(name), self._names)
        self._named.add(operation)
        return operation

    def _free(self, stem: str, taken: set[str]) -> str:
        numbered = (f"{stem}_{number}" for number in itertools.count(2))
        free = (name for name in numbered if name not in self._names | self._reserved)
        self._names.add(name := next(free) if stem in taken else stem)
        return name

    def _name_operations(self, value: Value, node: str) -> None:
        """Keras's automatic names, such as `add`, could be those of nodes."""
        for operation in keras_layers.operations_behind(symbolic_in(value), self._named):
            stem = f"{keras_name(node)}.{type(operation).__name__.lower()}"
            operation.name = self._free(stem, self._names | self._reserved)
            self._named.add(operation)

    @cached_property
    def _rows(self) -> Value:
        """A zero for each row."""
        return operations.zeros_along(next(iter(self.inputs.values())), 0)

    def _symbolic(self, value: Value) -> Value:
        """Keras records a call only if it follows from an input, so a constant is made to."""
        if not is_symbolic(value):
            value = cast(value, operations.common_dtype([value], self.forward.floatx))
        return value if is_symbolic(value) else operations.take(value[None], ops.sum(self._rows))

    def _baked(self, node: nodes.InputNode) -> Value:
        value = self.plan.mode.constants[node.name]
        shape = shape_of(value) or node.decl.shape
        row = tf.broadcast_to(constant(value, node.decl.dtype), [1, *shape])
        return operations.take(row, self._rows)

    def _variable(self, node: nodes.VariableNode) -> Value:
        """Keras has no layer that is only a weight. An Embedding, read whole, is one."""
        variable = self.model.variables[node.name]
        if not variable.trainable:
            return tf.convert_to_tensor(variable.value)
        shape = tuple(variable.shape)
        table = (math.prod(shape[:-1]), math.prod(shape[-1:]))
        layer = self._own(keras.layers.Embedding(*table, dtype=variable.dtype), node.name)
        whole = self._whole_table(layer)
        layer.set_weights([variable.numpy().reshape(table)])
        return whole if shape == table else ops.reshape(whole, shape)

    def _whole_table(self, embedding: Any) -> Value:
        table = embedding(self._symbolic(tf.range(embedding.input_dim)))
        return ops.copy(table) if embedding.mask_zero else table  # a copy has no mask

    def _weight(self, weight: nodes.Weight) -> Value:
        variable, layer = self.model.variables[weight.variable], self.model.layers[weight.layer]
        if not variable.trainable:
            return tf.convert_to_tensor(variable.value)
        if type(layer) is not keras.layers.Embedding or weight.variable in self.model.adapters:
            raise TypeError(f"only its own layer can read the weight {weight.variable!r}")
        return self._whole_table(self._copy(weight.layer, layer))

    def _copy(self, origin: str, layer: Any) -> Any:
        if origin not in self._layers:
            self._layers[origin] = self._own(copy_of(layer, keras_name(origin), self.model), origin)
        return self._layers[origin]

    def _layer(self, node: nodes.LayerNode, lowering: KerasLowering) -> Value:
        layer = self.model.layers[node.origin]
        if isinstance(layer, GraphLayer):
            raise TypeError("it is part of an imported TensorFlow graph, which has no Keras layers")
        if node.name in self.plan.mode.training and rowwise.uses_training_mode(layer):
            raise TypeError("it is in training mode, and Keras predicts in inference mode")
        arguments, keywords = layer_arguments(node, lowering.lower, lowering.lower_without_widening)
        arguments = [each if symbolic_in(each) else self._symbolic(each) for each in arguments]
        if computes_in_floats(layer):
            arguments = converted(arguments, self.graph.dtype, lambda t: t.is_integer or t.is_bool)

        # MultiHeadAttention deletes the masks of its inputs, which other nodes may read.
        before = [(x, get_keras_mask(x)) for x in symbolic_in([arguments, keywords])]
        if isinstance(layer, Impute):
            result = self._impute(node, layer, (*arguments, *keywords.values())[0])
        elif isinstance(layer, Adapter):
            result = self._imported(node, layer, arguments, keywords)
        else:
            result = call_with_masks(self._copy(node.origin, layer), arguments, keywords)
        for tensor, mask in before:
            set_keras_mask(tensor, mask)
        return result

    def _impute(self, node: nodes.LayerNode, layer: Impute, given: Value) -> Value:
        fill = layer.median.numpy().tolist() if layer.value is None else layer.value
        numbers = cast(given, layer.compute_dtype)
        filled = ops.where(ops.isnan(numbers), cast(fill, layer.compute_dtype), numbers)
        set_keras_mask(filled, get_keras_mask(given))
        return self._identity(node.name, filled)

    def _imported(
        self,
        node: nodes.LayerNode,
        adapter: Adapter,
        arguments: list[Value],
        named: dict[str, Value],
    ) -> Value:
        masks = named.pop(MASKS, [])
        given = arguments[0] if arguments else named
        if adapter.input_names:
            entered = _entered(adapter, given)
            for tensor, mask in zip(symbolic_in(entered), masks, strict=False):
                if mask is not None:
                    set_keras_mask(tensor, mask)
            return entered
        if (call := adapter.recorded_call) is None:
            results = call_with_masks(self._copy(node.origin, adapter.inner), [given], {})
        else:
            places = map(id, call.arguments.keras_tensors)
            tensors = dict(zip(places, tf.nest.flatten(given), strict=True))
            args, kwargs = call.arguments.fill_in(tensors)
            results = call_with_masks(self._copy(node.origin, call.operation), args, kwargs)
        flat = keras.tree.flatten(results)
        return flat[0] if len(flat) == 1 else flat


def _entered(adapter: Adapter, given: Value) -> Value:
    """What an imported model is given, in the order, types and ranks of its inputs."""
    ordered: Sequence[Value] = given if isinstance(given, list | tuple) else [given]
    if isinstance(given, dict):
        ordered = [given[name] for name in adapter.input_names]

    def in_keras(expected: Value) -> Value:
        return [
            ops.expand_dims(x, -1) if is_symbolic(x) and len(x.shape) < like.shape.rank else x
            for x, like in zip(ordered, tf.nest.flatten(expected), strict=True)
        ]

    return mirrored(list(ordered), adapter, in_keras)


def _one_or_all(tensors: Mapping[str, Value]) -> Value:
    return next(iter(tensors.values())) if len(tensors) == 1 else dict(tensors)

"""Turns a loaded model into nodes: one a call of a layer, and a scope a nested model."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.compat.keras_layers import get_keras_mask
from tfpipe.backend.pretrained.imports.wrappers import MASKS, Adapter, call_adapter, input_adapter
from tfpipe.errors import Position
from tfpipe.graph.nodes import (
    ExpressionNode,
    ImportedConfig,
    ImportedNodes,
    LayerNode,
    Node,
    Ref,
    ScopeNode,
    join,
)
from tfpipe.spec.expressions import Expression, Index, Items, Literal, Slice

_RESERVED = re.compile(r"\d.*|and|or|not|if|else|in|true|false|null|True|False|None|")
OPAQUE = "model"  # the one child of an import whose layers cannot be told apart

_Values = dict[int, Expression]  # by the `id` of a symbolic tensor


class Names:
    """Hands out the names in one scope. Those of its `layers` are kept for these layers."""

    def __init__(self, scope: str, layers: Iterable[str] = ()) -> None:
        self._scope = scope
        self._kept = set(layers)
        self._taken: set[str] = set()

    def take(self, written: str, *, own: bool = False) -> str:
        """A full name that is still free. `own` says that a layer is asking for its own."""
        stem = re.sub(r"\W", "_", written)
        stem = f"n_{stem}" if _RESERVED.fullmatch(stem) else stem
        name = next(
            name
            for name in itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
            if name not in self._taken and (name not in self._kept or (own and name == written))
        )
        self._taken.add(name)
        return join(self._scope, name)


class Unfolder:
    """Serves one import. All its nodes are placed at `at`, the import's own line."""

    def __init__(self, at: Position, initializers: Mapping[int, Any]) -> None:
        self._at = at
        self._initializers = initializers
        self._nodes: list[Node] = []
        self._owners: dict[int, str] = {}  # the node of each layer's first call, by `id`

    def keras_model(self, model: Any, scope: str) -> ImportedNodes:
        if graph := keras_layers.graph_of(model):
            entry, output = self._graph(graph, scope)
        else:
            whole = Adapter(lambda given, training: model(given, training=training), model)
            entry = self._layer(Names(scope).take(OPAQUE), type(model).__name__, whole)
            output = Ref(entry.name, at=self._at)
        return ImportedNodes(entry, tuple(self._nodes), output)

    def _graph(self, graph: Any, scope: str) -> tuple[LayerNode, Expression]:
        calls = keras_layers.calls_in(graph)
        names = Names(scope, (call.operation.name for call in calls))
        labels = _keys(graph.input) or [tensor.name for tensor in graph.inputs]
        specs = {label: _spec(tensor) for label, tensor in zip(labels, graph.inputs, strict=True)}
        entry, inputs = self._entry(specs, names)
        values = dict(zip(map(id, graph.inputs), inputs, strict=True))
        for call in calls:
            name = names.take(call.operation.name, own=True)
            self._call(name, call, values)
            results = self._results(name, len(call.outputs))
            values.update(zip(map(id, call.outputs), results, strict=True))
            for tensor in _unmasked_by(call):
                if get_keras_mask(tensor) is not None:
                    values[id(tensor)] = self._without_mask(values[id(tensor)])
        outputs = [values[id(tensor)] for tensor in graph.outputs]
        self._label(_keys(graph.output), outputs, names)
        return entry, self._one_or_list(outputs)

    def _entry(
        self, specs: Mapping[str, tf.TensorSpec], names: Names
    ) -> tuple[LayerNode, list[Expression]]:
        name = names.take(next(iter(specs)) if len(specs) == 1 else "inputs")
        values = self._results(name, len(specs))
        if len(specs) > 1:
            values = self._label(specs, values, names)
        return self._layer(name, "Input", input_adapter(specs)), values

    def _call(self, name: str, call: Any, values: _Values) -> None:
        operation, arguments = call.operation, call.arguments
        given = _by_name(call)
        # Keras records `training=False` by itself too, so only `True` can be taken as intended.
        forced_mode = True if given.pop("training", None) is True else None
        if isinstance(operation, keras.Model) and (graph := keras_layers.graph_of(operation)):
            self._nested(name, graph, given, values, forced_mode)
            return
        if _is_ordinary(call, given):
            first, *rest = given
            layer, argument = operation, self._expression(given[first], values)
            keywords = {key: self._expression(given[key], values) for key in rest}
        else:
            tensors = [values[id(tensor)] for tensor in arguments.keras_tensors]
            layer, argument, keywords = call_adapter(call), self._one_or_list(tensors), {}
        node = self._layer(name, type(operation).__name__, layer)
        owner = self._owners.setdefault(id(operation), name)
        copy_of = owner if owner != name and isinstance(operation, keras.layers.Layer) else None
        self._nodes.append(
            replace(
                node, argument=argument, keywords=keywords, copy_of=copy_of, training=forced_mode
            )
        )

    def _nested(
        self,
        name: str,
        graph: Any,
        given: Mapping[str, Any],
        values: _Values,
        forced_mode: bool | None,
    ) -> None:
        start = len(self._nodes)
        entry, output = self._graph(graph, name)
        inputs = given["inputs"]
        if isinstance(inputs, dict) and not isinstance(graph.input, dict):
            inputs = [inputs[tensor.name] for tensor in graph.inputs]
        argument = self._expression(keras.tree.flatten(inputs), values)
        masks = self._expression(keras.tree.flatten(given.get("mask")), values)
        scope = ScopeNode(
            **self._place(name), output=output, first=entry.name, training=forced_mode
        )
        self._nodes[start:start] = [
            scope,
            replace(entry, argument=argument, keywords={MASKS: masks}),
        ]

    def _layer(self, name: str, type: str, layer: Any) -> LayerNode:
        config = ImportedConfig(type, layer=layer, initializers=self._initializers, at=self._at)
        return LayerNode(**self._place(name), config=config)

    def _label(
        self, labels: Iterable[str], values: Sequence[Expression], names: Names
    ) -> list[Expression]:
        """Gives each value a node, unless it is a node of that name already."""
        refs: list[Expression] = []
        for label, value in zip(labels, values, strict=False):
            if isinstance(value, Ref) and value.node.rpartition(".")[2] == label:
                refs.append(value)
            else:
                node = ExpressionNode(**self._place(names.take(label)), expression=value)
                self._nodes.append(node)
                refs.append(Ref(node.name, at=self._at))
        return refs

    def _without_mask(self, value: Expression) -> Expression:
        """`value[:]`, since an index drops the mask."""
        nothing = Literal(None, at=self._at)
        return Index((value, Slice((nothing,) * 3, at=self._at)), at=self._at)

    def _place(self, name: str) -> dict[str, Any]:
        return {"name": name, "scope": name.rpartition(".")[0], "at": self._at}

    def _results(self, name: str, count: int) -> list[Expression]:
        whole = Ref(name, at=self._at)
        if count == 1:
            return [whole]
        return [Index((whole, Literal(index, at=self._at)), at=self._at) for index in range(count)]

    def _one_or_list(self, values: Sequence[Expression]) -> Expression:
        return values[0] if len(values) == 1 else Items(tuple(values), at=self._at)

    def _expression(self, value: Any, values: _Values) -> Expression:
        if isinstance(value, keras.KerasTensor):
            return values[id(value)]
        if isinstance(value, list | tuple):
            return Items(tuple(self._expression(item, values) for item in value), at=self._at)
        return Literal(value, at=self._at)


def _by_name(call: Any) -> dict[str, Any]:
    """A call's arguments under the names of their parameters, the first one first."""
    parameters = list(inspect.signature(call.operation.call).parameters)
    given = dict(zip(parameters, call.arguments.args, strict=False)) | call.arguments.kwargs
    return {key: given[key] for key in parameters if key in given} | given


def _unmasked_by(call: Any) -> list[Any]:
    """The tensors whose masks Keras deletes in this call. The model was trained that way."""
    given = _by_name(call)
    if isinstance(call.operation, keras.layers.MultiHeadAttention):
        return [given[key] for key in ("query", "value", "key") if given.get(key) is not None]
    if isinstance(call.operation, keras.Model) and (graph := keras_layers.graph_of(call.operation)):
        inner = {
            id(tensor) for each in keras_layers.calls_in(graph) for tensor in _unmasked_by(each)
        }
        pairs = zip(keras.tree.flatten(given["inputs"]), graph.inputs, strict=False)
        return [outer for outer, tensor in pairs if id(tensor) in inner]
    return []


def _is_ordinary(call: Any, given: Mapping[str, Any]) -> bool:
    """Whether a spec could have written this call, and could index its result."""
    layer, arguments = call.operation, call.arguments
    if not isinstance(layer, keras.layers.Layer):
        return False
    kinds = [each.kind for each in inspect.signature(layer.call).parameters.values()]
    if inspect.Parameter.VAR_POSITIONAL in kinds or not all(map(_is_plain, given.values())):
        return False
    if type(layer).__module__.startswith("keras.") and len(call.outputs) == 1:
        return True
    result = layer.compute_output_spec(*arguments.args, **arguments.kwargs)
    if isinstance(result, list | tuple):
        return len(result) == len(call.outputs) > 1
    return isinstance(result, keras.KerasTensor)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, keras.KerasTensor | bool | int | float | str)


def _keys(structure: Any) -> list[str]:
    """Those of a flat dictionary, in the order in which Keras lists its tensors."""
    if not isinstance(structure, dict) or any(map(keras.tree.is_nested, structure.values())):
        return []
    return [str(path[0]) for path, _ in keras.tree.flatten_with_path(structure)]


def _spec(tensor: Any) -> tf.TensorSpec:
    return tf.TensorSpec([None, *tensor.shape[1:]] if tensor.shape else [], tensor.dtype)

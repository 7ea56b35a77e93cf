"""Builds one layer, and gives its variables their names and their seeded initial values."""

from __future__ import annotations

import inspect
import random
from collections import Counter
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.core import indices
from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.core.values import Value
from tfpipe.backend.layers.objects import make
from tfpipe.backend.runtime.failures import op_scope
from tfpipe.backend.runtime.memory import check_fits
from tfpipe.backend.runtime.rng import seeded
from tfpipe.graph.nodes import ImportedConfig, LayerNode, join
from tfpipe.graph.variables import VariableInfo
from tfpipe.seeds import derive


def build_layer(
    model: BuiltModel, node: LayerNode, arguments: list[Value], keywords: dict[str, Value]
) -> None:
    name = node.origin
    root = model.graph.seed_of(name, model.seed)
    # Keras seeds from Python's generator whatever `seeded` cannot reach, such as a closure.
    random.seed(derive(root, "layer", name))
    with (
        keras_layers.fresh_automatic_names(),
        keras_layers.recorded_initializers() as initializers,
        keras_layers.before_allocating(
            lambda new: check_fits(join(name, new.name), new.shape, new.dtype, node.at)
        ),
    ):
        loaded = node.config if isinstance(node.config, ImportedConfig) else None
        layer = loaded.layer if loaded else make(node.config, "layer")
        layer.name = op_scope(name.rpartition(".")[2])  # a plugin's layer may take no `name`
        if loaded:
            initializers.update(loaded.initializers)
        else:
            keras_layers.pass_masks_on(layer)
            layer(*_symbolic(arguments), **_symbolic(keywords))
    indices.check_layer(layer)
    model.layers[name] = layer

    has_modes = "training" in inspect.signature(layer.call).parameters
    for full_name, variable in name_variables(layer, name).items():
        if initializer := seeded(initializers.get(id(variable)), root, full_name):
            variable.assign(initializer(variable.shape, dtype=variable.dtype))
        model.variables[full_name] = variable
        model.info[full_name] = VariableInfo(
            name, "trainable" if variable.trainable else "state" if has_modes else "constant"
        )


def name_variables(layer: Any, scope: str) -> dict[str, Any]:
    """`lstm.kernel`, `attention.query.kernel`: an inner layer is named only among several."""
    unique: dict[int, tuple[str, Any]] = {}
    for name, variable in _paths(layer, scope):
        unique.setdefault(id(variable), (name, variable))
    seen: Counter[str] = Counter()
    named = {}
    for name, variable in unique.values():
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name}_{seen[name]}"] = variable
    return named


def _paths(layer: Any, scope: str) -> Iterator[tuple[str, Any]]:
    for variable in keras_layers.own_weights(layer):
        yield join(scope, variable.name), variable
    inner = [sublayer for sublayer in keras_layers.sublayers(layer) if sublayer.weights]
    for sublayer in inner:
        yield from _paths(sublayer, join(scope, sublayer.name) if len(inner) > 1 else scope)


def _symbolic(value: Value) -> Value:
    def convert(leaf: Value) -> Value:
        if tf.is_tensor(leaf):
            return keras.KerasTensor(tuple(leaf.shape), leaf.dtype.name)
        return leaf

    return tf.nest.map_structure(convert, value)

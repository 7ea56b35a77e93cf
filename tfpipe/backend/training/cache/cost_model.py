"""Whether a node is worth caching. It follows from layers and shapes, never from a timing."""

from __future__ import annotations

import math
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.core.values import is_batched
from tfpipe.graph.nodes import InputNode, LayerNode

FEW_VALUES = 1024  # for one example; so few are worth keeping to save any work at all
WORK_A_VALUE = 256  # the multiplications that each value of a larger tensor must save

# These cost no more than fetching their result would.
_LIGHT = (keras.layers.Embedding, keras.layers.Normalization, keras.layers.Rescaling)
_OURS = "tfpipe."


def work_of(model: BuiltModel, name: str) -> int:
    """Roughly, the node's own multiplications for one example. Plain arithmetic counts as none."""
    node = model.graph.nodes[name]
    if not isinstance(node, LayerNode):
        return 0
    layers = [x for x in keras_layers.all_layers(model.layers[node.origin]) if not _is_light(x)]
    weights = sum(math.prod(w.shape) for layer in layers for w in keras_layers.own_weights(layer))
    weights += getattr(model.layers[node.origin], "parameters_read", 0)  # by an imported graph
    positions = max((_size(spec.shape[1:-1]) for spec in _results(model, name)), default=1)
    preprocesses = any(".preprocessing." in type(layer).__module__ for layer in layers)
    return weights * positions + preprocesses * values_of(model, name)


def values_of(model: BuiltModel, name: str) -> int:
    """The size of the node's results for one example."""
    return sum(_size(spec.shape[1:]) for spec in _results(model, name))


def is_worth_caching(model: BuiltModel, name: str, behind: list[str]) -> bool:
    """`behind` is the node and all that it is computed from."""
    inputs = [other for other in behind if isinstance(model.graph.nodes[other], InputNode)]
    replaced = sum(values_of(model, other) for other in inputs)
    work = sum(work_of(model, other) for other in behind)
    most = max(FEW_VALUES, replaced, work // WORK_A_VALUE)
    return bool(inputs and work) and values_of(model, name) <= most


def can_be_stored(value: Any) -> bool:
    """One dense tensor of numbers with a fixed shape for each example, and no Keras mask."""
    return (
        isinstance(value, tf.Tensor)
        and is_batched(value)
        and value.shape[1:].is_fully_defined()
        and value.dtype != tf.string
        and keras_layers.get_keras_mask(value) is None
    )


def _is_light(layer: Any) -> bool:
    return isinstance(layer, _LIGHT) or type(layer).__module__.startswith(_OURS)


def _results(model: BuiltModel, name: str) -> list[tf.TensorSpec]:
    specs = tf.nest.flatten(model.specs[name])
    return [spec for spec in specs if isinstance(spec, tf.TensorSpec) and spec.shape.rank]


def _size(shape: tf.TensorShape) -> int:
    return math.prod(axis or 1 for axis in shape)

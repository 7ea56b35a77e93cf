"""Keeps a large model's weights beside its graph, each as a placeholder and an array.

Every pass, Grappler and each import copy the graph, and a protobuf cannot pass 2 GB.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfpipe.backend.graphdef.graphs import NodeDef, constant, placeholder
from tfpipe.backend.graphdef.model import Model

LARGE_MODEL_BYTES = 2**24
LARGE_WEIGHT_BYTES = 2**14


def is_large(value: np.ndarray) -> bool:
    return value.nbytes >= LARGE_WEIGHT_BYTES and value.dtype.kind in "fV"  # V is bfloat16


def placeholder_for(name: str, value: np.ndarray) -> NodeDef:
    return placeholder(name, tf.TensorSpec(value.shape, value.dtype))


def separate_weights(model: Model) -> Model:
    """In a large model, the large constants go to `weights`. All others go into the graph."""
    large = model.is_large or model.bytes > LARGE_MODEL_BYTES
    if not large and not model.weights:
        return model
    # A new graph, as a protobuf does not free what is deleted from it.
    graph = type(model.graph)(versions=model.graph.versions)
    if model.graph.HasField("library"):
        graph.library.CopyFrom(model.graph.library)
    weights = {}
    for node in model.graph.node:
        value = model.weights.get(node.name)
        if large and node.op == "Const" and not node.input:  # one with an input may be in a loop
            value = _stored_weight(node)
        if value is None:
            graph.node.append(node)
        elif large and is_large(value):
            weights[node.name] = value
            graph.node.append(placeholder_for(node.name, value))
        else:
            graph.node.append(constant(node.name, value))
    return replace(model, graph=graph, weights=weights, is_large=large)


def _stored_weight(node: NodeDef) -> np.ndarray | None:
    tensor = node.attr["value"].tensor
    dtype = tf.as_dtype(tensor.dtype)
    if not dtype.is_floating or not (content := tensor.tensor_content):
        return None
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    value = np.frombuffer(content, dtype.as_numpy_dtype).reshape(shape)
    return value if is_large(value) else None

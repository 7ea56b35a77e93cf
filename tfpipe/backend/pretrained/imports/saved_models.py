"""Imports a signature of a TensorFlow 2 SavedModel whole, as TensorFlow's own loader gives it.

That keeps what a GraphDef cannot hold, such as custom gradients.
"""

from __future__ import annotations

import keras
import tensorflow as tf

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.pretrained.imports.graph_layers import GraphInputs, SignatureCall
from tfpipe.backend.pretrained.imports.graph_nodes import GraphNodes
from tfpipe.backend.pretrained.imports.unfolding import OPAQUE
from tfpipe.backend.pretrained.sources.files import OpenedGraph
from tfpipe.backend.runtime.failures import op_scope
from tfpipe.graph.nodes import ImportedNodes, ImportNode


def flat_name(variable: str) -> str:
    return op_scope(variable.partition(":")[0]).replace("/", "_")


def load_signature(opened: OpenedGraph, name: str, node: ImportNode) -> ImportedNodes | None:
    """None if the loader cannot restore the model's Python objects, as Keras 2's optimizers."""
    try:
        loaded = tf.saved_model.load(str(opened.file.parent))
    except Exception:  # the graph needs none of them, and reading it reports a damaged file
        return None
    function = loaded.signatures[name]
    specs = function.structured_input_signature[1]
    inputs = {key: specs[key] for key in sorted(specs)}
    outputs = sorted(function.structured_outputs)

    def run(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        # Through `loaded`, which keeps the function's variables and tables alive.
        results = loaded.signatures[name](**dict(zip(inputs, tensors, strict=True)))
        return [results[key] for key in outputs]

    layer = SignatureCall(run, sum(each.shape.num_elements() or 0 for each in function.variables))
    for variable in function.variables:
        own_name = flat_name(variable.name)
        shared = keras.Variable(variable, variable.shape, variable.dtype.name, False, name=own_name)
        keras_layers.hold(layer, shared)

    nodes = GraphNodes(node.name, node.at, [OPAQUE])
    entry, fed = nodes.input_names(list(inputs))
    nodes.inputs(entry, fed, GraphInputs(inputs, None))
    whole = nodes.layer(nodes.name(OPAQUE, own=True), "SavedModel", layer, fed).name
    nodes.results(whole, [nodes.name(key.replace("/", "_")) for key in outputs])
    return nodes.finished(entry, [whole])

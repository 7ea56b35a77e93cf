"""Imports a signature of a TensorFlow 2 SavedModel whole, as TensorFlow's own loader gives it.

That keeps what a GraphDef cannot hold, such as custom gradients.
"""

from __future__ import annotations

import re

import keras
import tensorflow as tf

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.graphdef import graphs
from tfpipe.backend.pretrained.imports.graph_layers import GraphInputs, Original, SignatureCall
from tfpipe.backend.pretrained.imports.graph_nodes import GraphNodes
from tfpipe.backend.pretrained.imports.unfolding import OPAQUE
from tfpipe.backend.pretrained.sources import stored
from tfpipe.backend.pretrained.sources.files import OpenedGraph
from tfpipe.backend.pretrained.sources.source import Source
from tfpipe.backend.runtime.failures import op_scope
from tfpipe.errors import InputError
from tfpipe.graph.nodes import ImportedNodes, ImportNode

_UNREPEATABLE_OP = re.compile(
    f"{graphs.RANDOM_OP.pattern}|^Assign|^ResourceScatter|^ResourceStrided|^Rng|^Stateful(?!Part)"
    "|^LookupTable(Insert|Remove)|^Timestamp"
)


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
    whole = nodes.layer(nodes.name(OPAQUE, own=True), "SavedModel", layer, fed).name
    results = {nodes.name(key.replace("/", "_")): key for key in outputs}
    nodes.results(whole, list(results))
    source = _stored_signature(opened, name)
    original = Original(source, list(inputs), results, {}, None) if source else None
    nodes.inputs(entry, fed, GraphInputs(inputs, original))
    return nodes.finished(entry, [whole])


def _stored_signature(opened: OpenedGraph, name: str) -> Source | None:
    """The signature as a graph, to compare the import with. None if two calls may differ."""
    signature, library = opened.signatures[name], graphs.functions(opened.graph)
    tensors = [info.name for info in signature.outputs.values()]
    if not all(tensors):  # a sparse or ragged output
        return None
    ops = graphs.with_callees(graphs.ancestors(opened.graph, tensors, control=True), library)
    if any(_UNREPEATABLE_OP.search(each.op) for each in ops):
        return None
    try:
        return stored.read(opened, [f"{name}:{key}" for key in signature.outputs], (), None)
    except InputError:  # the loader restores more than a graph can hold
        return None

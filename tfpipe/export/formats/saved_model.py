"""A SavedModel that holds the frozen graph and one signature.

It is written as a protobuf: `tf.saved_model.save` would trace the graph again, wrap it in calls,
rename its tensors and number its functions differently each time.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfpipe.backend.compat import graph_defs
from tfpipe.backend.graphdef.graphs import unused_name
from tfpipe.backend.graphdef.model import Model, Runner, to_arrays, to_tensors
from tfpipe.backend.graphdef.weights import separate_weights
from tfpipe.export.formats import graph_def, wire

FILE_NAME = "saved_model"
_PROTOBUF, _VARIABLES = "saved_model.pb", "variables"
_SIGNATURE = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY


def write(model: Model, path: Path) -> None:
    saved = graph_defs.SavedModel(saved_model_schema_version=1)
    head, tail = tf.compat.v1.MetaGraphDef(), tf.compat.v1.MetaGraphDef()
    head.meta_info_def.tags.append(tf.saved_model.SERVING)
    head.meta_info_def.tensorflow_version = tf.__version__
    signature = tail.signature_def[_SIGNATURE]
    signature.CopyFrom(model.signature_def())
    signature.method_name = tf.saved_model.PREDICT_METHOD_NAME
    path.mkdir()
    if not wire.fits(model):
        model = _with_variables(model, tail, path / _VARIABLES)
    graph = wire.field(head.GRAPH_DEF_FIELD_NUMBER, wire.graph_def(model))
    meta_graph = wire.whole(head) + graph + wire.whole(tail)
    content = wire.whole(saved) + wire.field(saved.META_GRAPHS_FIELD_NUMBER, meta_graph)
    wire.write(path / _PROTOBUF, content)


def load(path: Path, model: Model) -> Runner:
    if model.weights and not (path / _VARIABLES).exists():
        return graph_def.runner(_read(path))
    loaded = tf.saved_model.load(str(path))
    specs, _ = model.specs()
    return lambda feeds: to_arrays(loaded.signatures[_SIGNATURE](**to_tensors(feeds, specs)))


def _read(path: Path) -> Model:
    """`tf.saved_model.load` would copy large constants many times over."""
    [meta_graph] = graph_defs.SavedModel.FromString((path / _PROTOBUF).read_bytes()).meta_graphs
    signature = meta_graph.signature_def[_SIGNATURE]
    inputs, outputs = (
        {name: info.name for name, info in infos.items()}
        for infos in (signature.inputs, signature.outputs)
    )
    return separate_weights(Model(meta_graph.graph_def, inputs, outputs, is_large=True))


def _with_variables(model: Model, meta_graph: Any, folder: Path) -> Model:
    """Writes the large weights as a checkpoint, and has the graph restore and read them."""
    scope = unused_name("weights", {node.name.partition("/")[0] for node in model.graph.node})
    with tf.Graph().as_default() as added:
        variables = {
            name: tf.Variable(partial(tf.zeros, w.shape, w.dtype), False, name=f"{scope}/{name}")
            for name, w in sorted(model.weights.items())
        }
        saver = tf.compat.v1.train.Saver(variables, name=f"{scope}/saver")
        described = [each.to_proto().SerializeToString() for each in variables.values()]
        meta_graph.saver_def.CopyFrom(saver.as_saver_def())
    graph = model.copy_of_graph()
    for node in graph.node:
        if node.name in variables:
            node.op = "ReadVariableOp"
            node.input.append(variables[node.name].op.name)
            del node.attr["shape"]
    graph.node.extend(added.as_graph_def().node)
    listed = meta_graph.collection_def[tf.compat.v1.GraphKeys.GLOBAL_VARIABLES].bytes_list
    listed.value.extend(described)
    folder.mkdir()
    tf.raw_ops.SaveV2(
        prefix=str(folder / _VARIABLES),
        tensor_names=list(variables),
        shape_and_slices=[""] * len(variables),
        tensors=[tf.constant(model.weights[name]) for name in variables],
    )
    return replace(model, graph=graph, weights={})

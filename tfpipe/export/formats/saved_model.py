"""A SavedModel that holds the frozen graph and one signature.

It is written as a protobuf: `tf.saved_model.save` would trace the graph again, wrap it in calls,
rename its tensors and number its functions differently each time.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfpipe.backend.compat import graph_defs
from tfpipe.backend.graphdef.model import Model, Runner, to_arrays, to_tensors

FILE_NAME = "saved_model"
_SIGNATURE = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY


def write(model: Model, path: Path) -> None:
    saved = graph_defs.SavedModel(saved_model_schema_version=1)
    meta_graph = saved.meta_graphs.add(graph_def=model.graph)
    meta_graph.meta_info_def.tags.append(tf.saved_model.SERVING)
    meta_graph.meta_info_def.tensorflow_version = tf.__version__
    signature = meta_graph.signature_def[_SIGNATURE]
    signature.method_name = tf.saved_model.PREDICT_METHOD_NAME
    input_specs, output_specs = model.specs()
    _describe(signature.inputs, model.inputs, input_specs)
    _describe(signature.outputs, model.outputs, output_specs)
    path.mkdir()
    (path / "saved_model.pb").write_bytes(saved.SerializeToString(deterministic=True))


def load(path: Path, model: Model) -> Runner:
    signature = tf.saved_model.load(str(path)).signatures[_SIGNATURE]
    specs, _ = model.specs()
    return lambda feeds: to_arrays(signature(**to_tensors(feeds, specs)))


def _describe(infos: Any, tensors: Mapping[str, str], specs: Mapping[str, tf.TensorSpec]) -> None:
    for name, tensor in tensors.items():
        infos[name].name = tensor
        infos[name].dtype = specs[name].dtype.as_datatype_enum
        infos[name].tensor_shape.CopyFrom(specs[name].shape.as_proto())

"""Stored graphs and checkpoints: their protobufs, Grappler, and the freezing of variables."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph
from tensorflow.python.eager import context
from tensorflow.python.framework import convert_to_constants
from tensorflow.python.grappler import tf_optimizer

from tfpipe.backend.compat.cpp_logging import keeping_log_level

__all__ = ["AssetFileDef", "SavedModel", "TrackableObjectGraph", "VariableDef"]

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


def run_grappler(graph: GraphDef, keep: Iterable[str], optimizers: Sequence[str]) -> GraphDef:
    """Runs these optimizers and no others. The nodes in `keep` survive under their names."""
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph)
    meta_graph.collection_def["train_op"].node_list.value.extend(keep)
    copy = meta_graph.graph_def
    for node in [*copy.node, *(n for each in copy.library.function for n in each.node_def)]:
        # Left in place, this turns While and If into Switch and Merge, which few runtimes read.
        node.attr.pop("_lower_using_switch_merge", None)
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers.extend(optimizers)
    options.min_graph_nodes = -1  # small graphs are skipped otherwise
    options.meta_optimizer_timeout_ms = -1  # the result must not depend on the machine's speed
    with keeping_log_level():
        return tf_optimizer.OptimizeGraph(config, meta_graph)


class _Zeros:
    """Becomes a constant of this shape that stores one number."""

    def __init__(self, like: np.ndarray) -> None:
        self.shape, self.dtype = like.shape, like.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.zeros(1, self.dtype)


def variables_to_constants(
    graph: GraphDef, values: Mapping[str, np.ndarray], without_values: Container[str] = ()
) -> GraphDef:
    """Also retypes the loops and conditionals that the variables are passed into."""
    data = convert_to_constants._ConverterData(graph)
    for index, (name, value) in enumerate(values.items()):
        dtype = tf.as_dtype(value.dtype).as_datatype_enum
        stored = _Zeros(value) if name in without_values else value
        data.tensor_data[name] = convert_to_constants._TensorData(stored, dtype, index)
    return convert_to_constants._replace_variables_by_constants(data)[0]


def is_op_wrapper(namespace: Mapping[str, Any]) -> bool:
    """Whether TensorFlow generated the module, as `tf.load_op_library` and its build do."""
    return "_op_def_library" in namespace


@contextmanager
def cpu_session(graph: Any = None) -> Iterator[Any]:
    """A session with the process's settings and no GPU. `tf.device` does not reach into one."""
    config = context.context().config
    config.device_count["GPU"] = 0
    with keeping_log_level(), tf.compat.v1.Session(graph=graph, config=config) as session:
        yield session

"""Tells by content whether tfpipe wrote a model file that has no stored hash beside it."""

from __future__ import annotations

import re
from pathlib import Path

from google.protobuf.message import DecodeError

from tfpipe.backend.compat import graph_defs
from tfpipe.export.graphs import GraphDef
from tfpipe.files import is_plain_file

_ONNX_GRAPH_NAME = b"\x12\x06tfpipe"  # field 2, of 6 bytes
_CALL_OUTPUT = re.compile(rb"PartitionedCall(_\d+)?:\d+\0")  # as `tf.saved_model.save` names them


def is_export(file: Path) -> bool:
    if not is_plain_file(file):
        return False
    content = file.read_bytes()
    try:
        match file.name:
            case "model.onnx":
                return b"tf2onnx" in content[:32] and _ONNX_GRAPH_NAME in content
            case "model.tflite":
                has_signature = content[4:8] == b"TFL3" and b"serving_default\0" in content
                return has_signature and not _CALL_OUTPUT.search(content)
            case "saved_model.pb":
                return _is_saved_model(content)
        return _is_graph_def(content)
    except DecodeError:
        return False


def _is_saved_model(content: bytes) -> bool:
    """TensorFlow's own writers add a list of ops, and most a saver or an object graph."""
    saved = graph_defs.SavedModel.FromString(content)
    if len(saved.meta_graphs) != 1 or saved.SerializeToString(deterministic=True) != content:
        return False
    parts = (saved.meta_graphs[0], saved.meta_graphs[0].meta_info_def)
    return [{field.name for field, _ in part.ListFields()} for part in parts] == [
        {"meta_info_def", "graph_def", "signature_def"},
        {"tags", "tensorflow_version"},
    ]


def _is_graph_def(content: bytes) -> bool:
    """It is frozen, and its attributes are in the order that only a deterministic writer keeps."""
    graph = GraphDef.FromString(content)
    is_frozen = not any(node.op in ("VariableV2", "VarHandleOp") for node in graph.node)
    return bool(graph.node) and is_frozen and graph.SerializeToString(deterministic=True) == content

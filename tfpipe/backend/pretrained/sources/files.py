"""Finds out what a model file is, and opens it as a GraphDef without running any of it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format

from tfpipe.backend.compat import graph_defs
from tfpipe.backend.graphdef.graphs import GraphDef
from tfpipe.errors import input_error, listing
from tfpipe.files import decode
from tfpipe.spec.paths import checkpoint_prefix, find_checkpoints, has_variables

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_HINT = "Name a SavedModel, a GraphDef, a checkpoint with its .meta, or a .keras or .h5 file."


@dataclass(frozen=True)
class OpenedGraph:
    format: str
    graph: GraphDef
    signatures: Mapping[str, Any] = field(default_factory=dict)  # SignatureDefs
    meta: Any = field(default_factory=tf.compat.v1.MetaGraphDef)  # its saver, assets, initializers
    file: Path = Path()
    checkpoint: Path | None = None  # the prefix of the variables that came with it


def open_graph(path: Path) -> OpenedGraph:
    """A file's content says what it is, whatever its name."""
    file = _graph_file(path)
    try:
        content = file.read_bytes()
    except OSError as error:
        raise input_error(None, f"{file} cannot be read: {error.strerror}", _HINT) from error
    if (graph := _parsed(content, GraphDef)) and _has_ops(graph):
        return OpenedGraph("GraphDef", graph, file=file)
    if model := _parsed(content, graph_defs.SavedModel):
        for meta in sorted(model.meta_graphs, key=_distance_from_serving):
            if _has_ops(meta.graph_def):
                return _opened("SavedModel", meta, file, file.parent / "variables" / "variables")
    if (meta := _parsed(content, tf.compat.v1.MetaGraphDef)) and _has_ops(meta.graph_def):
        return _opened("MetaGraph", meta, file, checkpoint_prefix(file))
    raise input_error(None, f"{file} is not a GraphDef or another model, or it is damaged", _HINT)


def find_checkpoint(path: Path) -> Path:
    """The prefix behind a prefix, one of its files, or its folder."""
    prefix = _sole_checkpoint(path)
    if prefix is None or not has_variables(prefix):
        raise input_error(
            None,
            f"there is no checkpoint at {path}",
            "Name the part before .index, as in train/model.ckpt-100.",
        )
    return prefix


def _opened(kind: str, meta: Any, file: Path, prefix: Path) -> OpenedGraph:
    # TensorFlow's own entries, such as __saved_model_init_op, cannot be called.
    public = {k: v for k, v in meta.signature_def.items() if not k.startswith("__")}
    checkpoint = prefix if has_variables(prefix) else None
    return OpenedGraph(kind, meta.graph_def, public, meta, file, checkpoint)


def _distance_from_serving(meta: Any) -> tuple[bool, int]:
    return "serve" not in meta.meta_info_def.tags, len(meta.meta_info_def.tags)


def _graph_file(path: Path) -> Path:
    if path.is_dir():
        for name in _SAVED_MODEL_FILES:
            if (path / name).is_file():
                return path / name
        prefix = _sole_checkpoint(path)
        if prefix is None:
            message = f"the folder {path} holds no saved_model.pb and no checkpoint"
            raise input_error(None, message, _HINT)
    elif not (path.exists() or find_checkpoints(path)):
        raise input_error(None, f"{path} does not exist", _HINT)
    else:
        prefix = checkpoint_prefix(path)
        is_part = prefix != path and path.suffix != ".meta"
        if path.is_file() and not is_part and not Path(f"{path}.meta").is_file():
            return path
    if not (meta := Path(f"{prefix}.meta")).is_file():
        raise input_error(
            None,
            f"the checkpoint {prefix} holds weights, but has no graph in {meta.name}",
            "Name the graph as the model, and pass these weights with --checkpoint.",
        )
    return meta


def _sole_checkpoint(path: Path) -> Path | None:
    prefixes = find_checkpoints(path)
    if len(prefixes) > 1:
        raise input_error(
            None,
            f"the folder {path} holds several checkpoints",
            f"Name one of {listing(map(str, prefixes), 5)}.",
        )
    return prefixes[0] if prefixes else None


def _parsed(content: bytes, kind: Any) -> Any:
    with suppress(text_format.ParseError, UnicodeError, RecursionError):
        return text_format.Parse(decode(content), kind())
    with suppress(message.DecodeError):
        return kind.FromString(content)
    return None


def _has_ops(graph: GraphDef) -> bool:
    """Protocol buffers carry no type, so other messages can parse as a graph of nameless ops."""
    return bool(graph.node) and all(node.name and node.op for node in graph.node)

"""Finds out what a model file is, and opens it as a GraphDef without running any of it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format

from tfpipe.backend.compat import graph_defs
from tfpipe.errors import input_error, listing
from tfpipe.export.graphs import GraphDef
from tfpipe.spec.paths import latest_prefix

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_CHECKPOINT_PART = re.compile(r"\.(meta|index|data-\d{5}-of-\d{5})$")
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
        return _opened("MetaGraph", meta, file, _prefix(file))
    raise input_error(None, f"{file} is not a GraphDef or another model, or it is damaged", _HINT)


def find_checkpoint(path: Path) -> Path:
    """The prefix behind a prefix, one of its files, or its folder."""
    prefix = _checkpoint_in(path) if path.is_dir() else _prefix(path)
    if prefix is None or not _has_variables(prefix):
        raise input_error(
            None,
            f"there is no checkpoint at {path}",
            "Name the part before .index, as in train/model.ckpt-100.",
        )
    return prefix


def _exists(path: Path) -> bool:
    """A checkpoint's prefix names no file of its own."""
    return path.exists() or _beside(path, ".meta").exists() or _has_variables(path)


def _opened(kind: str, meta: Any, file: Path, prefix: Path) -> OpenedGraph:
    # TensorFlow's own entries, such as __saved_model_init_op, cannot be called.
    public = {k: v for k, v in meta.signature_def.items() if not k.startswith("__")}
    checkpoint = prefix if _has_variables(prefix) else None
    return OpenedGraph(kind, meta.graph_def, public, meta, file, checkpoint)


def _distance_from_serving(meta: Any) -> tuple[bool, int]:
    return "serve" not in meta.meta_info_def.tags, len(meta.meta_info_def.tags)


def _graph_file(path: Path) -> Path:
    if path.is_dir():
        for name in _SAVED_MODEL_FILES:
            if (path / name).is_file():
                return path / name
        prefix = _checkpoint_in(path)
        if prefix is None:
            message = f"the folder {path} holds no saved_model.pb and no checkpoint"
            raise input_error(None, message, _HINT)
    elif not _exists(path):
        raise input_error(None, f"{path} does not exist", _HINT)
    else:
        prefix = _prefix(path)
        is_part = prefix != path and path.suffix != ".meta"
        if path.is_file() and not is_part and not _beside(path, ".meta").is_file():
            return path
    if not (meta := _beside(prefix, ".meta")).is_file():
        raise input_error(
            None,
            f"the checkpoint {prefix} holds weights, but has no graph in {meta.name}",
            "Name the graph as the model, and pass these weights with --checkpoint.",
        )
    return meta


def _checkpoint_in(folder: Path) -> Path | None:
    if (latest := latest_prefix(folder)) and _has_variables(latest):
        return latest
    prefixes = sorted({_prefix(file) for e in ("*.index", "*.meta") for file in folder.glob(e)})
    if len(prefixes) > 1:
        raise input_error(
            None,
            f"the folder {folder} holds several checkpoints",
            f"Name one of {listing(map(str, prefixes), 5)}.",
        )
    return prefixes[0] if prefixes else None


def _prefix(path: Path) -> Path:
    return Path(_CHECKPOINT_PART.sub("", str(path)))


def _beside(prefix: Path, suffix: str) -> Path:
    return Path(f"{prefix}{suffix}")


def _has_variables(prefix: Path) -> bool:
    """Before TensorFlow 0.12, a checkpoint was one file under the prefix itself."""
    return _beside(prefix, ".index").is_file() or prefix.is_file()


def _parsed(content: bytes, kind: Any) -> Any:
    with suppress(text_format.ParseError, UnicodeError, RecursionError):
        encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        return text_format.Parse(content.decode(encoding), kind())
    with suppress(message.DecodeError):
        return kind.FromString(content)
    return None


def _has_ops(graph: GraphDef) -> bool:
    """Protocol buffers carry no type, so other messages can parse as a graph of nameless ops."""
    return bool(graph.node) and all(node.name and node.op for node in graph.node)

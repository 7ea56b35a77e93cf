"""Writes an export into a folder that holds other files, replacing only those tfpipe wrote."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from tfpipe import files
from tfpipe.backend.compat import graph_defs
from tfpipe.backend.graphdef.graphs import GraphDef
from tfpipe.errors import input_error, listing
from tfpipe.files import files_under, is_plain_file, sha256_of
from tfpipe.runs.manifest import HASHES, WrittenHashes, read_manifest

_ONNX_GRAPH_NAME = b"\x12\x06tfpipe"  # field 2, of 6 bytes
_CALL_OUTPUT = re.compile(rb"PartitionedCall(_\d+)?:\d+\0")  # as `tf.saved_model.save` names them
_OWN_FILES = frozenset({"saved_model.pb"})
_LARGE_WEIGHTS = frozenset({"variables/variables.index", "variables/variables.data-00000-of-00001"})
_HINT = "Choose another --out."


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


def check(out: Path, names: Iterable[str], sources: Sequence[Path]) -> None:
    """Refuses to write where the source, or a file that no export wrote, would be changed."""
    if out.exists() and not out.is_dir():
        raise input_error(None, f"--out {out} is a file, not a folder", _HINT)
    if os.path.lexists(out / HASHES) and not is_plain_file(out / HASHES):
        raise input_error(None, f"{out / HASHES} is in the way of the export's hashes", _HINT)
    for target in (out / name for name in names):
        for source in sources:
            if _within(source, target) or _within(out, source):
                message = f"writing {target} would change the source, {source}"
                raise input_error(None, message, _HINT)
        _check_replaceable(target)


@contextmanager
def drafting(out: Path) -> Iterator[Path]:
    """A folder whose contents move into `out` once the block has ended well."""
    new = [folder for folder in (out, *out.parents) if not folder.exists()]
    out.mkdir(parents=True, exist_ok=True)
    try:
        with files.drafting(out) as draft:
            yield draft
            _prepare_to_replace(draft, out)
    except BaseException:
        with suppress(OSError):
            for folder in new:
                folder.rmdir()
        raise


def _prepare_to_replace(draft: Path, out: Path) -> None:
    for path in sorted(draft.iterdir()):  # again: a file may have been saved during the proof
        _check_replaceable(out / path.name)
    for name in files_under(draft):
        stored, old = WrittenHashes(out), out / name
        if old.exists():  # so that it is still known if the process is killed before the move
            stored.add(name, old.read_bytes())
        stored.add(name, (draft / name).read_bytes())
    for new in draft.rglob("*"):
        with suppress(FileNotFoundError):
            shutil.copymode(out / new.relative_to(draft), new)


def _check_replaceable(target: Path) -> None:
    if not os.path.lexists(target):
        return
    if target.is_symlink() or target.is_dir() == bool(target.suffix):
        raise input_error(None, f"{target} is in the way, and is not an export", _HINT)
    own = _OWN_FILES | {name for name in _LARGE_WEIGHTS if _is_ours(target / name, target.parent)}
    if target.is_dir() and (others := sorted(set(files_under(target)) - own)):
        message = f"{target} holds {listing(others, 3)}, which replacing it would delete"
        raise input_error(None, message, _HINT)
    for file in [target / n for n in files_under(target)] if target.is_dir() else [target]:
        if not _is_ours(file, target.parent):
            message = f"{file} is not as tfpipe writes it, and would be overwritten"
            raise input_error(None, message, "Move it away, or choose another --out.")


def _is_ours(file: Path, out: Path) -> bool:
    """By the hash that this command or an export stage stored. Failing both, by its content."""
    name = file.relative_to(out).as_posix()
    hashes = WrittenHashes(out).hashes(name)
    if of_stage := read_manifest(out).get("files", {}).get(name):
        hashes.add(of_stage)
    return is_plain_file(file) and sha256_of(file) in hashes if hashes else is_export(file)


def _within(inner: Path, outer: Path) -> bool:
    """By the files themselves, since links and letter case give one file several paths."""
    places = (inner.resolve(), *inner.resolve().parents)
    return outer.exists() and any(p.exists() and p.samefile(outer) for p in places)

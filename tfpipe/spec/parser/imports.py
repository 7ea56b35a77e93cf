"""The `Import` node: its file or its application, and what it takes of a graph."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from tfpipe.errors import Problems, listing, suggest
from tfpipe.spec.model_files import FileKind, is_keras, kind_of
from tfpipe.spec.parser.paths import absolute, report_absent
from tfpipe.spec.parser.presets import parse_preset
from tfpipe.spec.parser.values import Fields, constant
from tfpipe.spec.paths import find_checkpoints
from tfpipe.spec.remote import is_unchecked
from tfpipe.spec.types import Located
from tfpipe.spec.types.imports import PRETRAINED, ImportDecl, applications

_KINDS = "Name a .keras or .h5 file, a SavedModel's folder, a GraphDef or a checkpoint."
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_OF_GRAPHS = {
    "constants": "Use `training` to set a Keras model's mode.",
    "outputs": "Each layer of a Keras model is a node already, as in base.fc.",
    "checkpoint": "Use a load stage to give a Keras model other weights.",
}


def parse_import(fields: Fields, **common: Any) -> ImportDecl:
    problems = fields.problems
    written, application = fields.located("path"), fields.located("application")
    preset, revision = fields.located("preset"), fields.located("revision")
    if revision and not preset:
        problems.error(revision.at, "only a `preset` has a `revision`", "Remove it.")
    path = written and _model_path(written, problems)
    if application and applications() and application.value not in applications():
        hint = suggest(application.value, applications(), "applications")
        problems.error(application.at, f"unknown application {application.value!r}", hint)
    if (written or preset) and not application and "arguments" in fields:
        message = "only an `application` takes `arguments`"
        problems.error(fields.tree.key_at["arguments"], message, "Remove them.")
    if "signature" in fields and (application or preset or (path and path.value.is_file())):
        message = "only a SavedModel has a `signature`"
        problems.error(fields.tree.key_at["signature"], message, "Remove it.")
    if application or preset or (path and is_keras(path.value)):
        for key in filter(fields.__contains__, _OF_GRAPHS):
            message = f"only a graph takes `{key}`, and this is a Keras model"
            problems.error(fields.tree.key_at[key], message, _OF_GRAPHS[key])
    checkpoint = fields.located("checkpoint")
    return ImportDecl(
        **common,
        path=path,
        signature=fields.located("signature"),
        application=application,
        arguments=_arguments(fields),
        preset=parse_preset(preset, revision, problems) if preset else None,
        trainable=fields.get("trainable"),
        constants=_by_name(fields, "constants"),
        outputs=_by_name(fields, "outputs"),
        checkpoint=checkpoint and _checkpoint(checkpoint, problems),
    )


def _arguments(fields: Fields) -> dict[str, Any]:
    arguments = {key: constant(tree) for key, _, tree in fields.entries("arguments")}
    section = fields.section("arguments")
    weights = section.located("weights") if section else None
    if weights and isinstance(weights.value, str) and weights.value != PRETRAINED:
        hint = f"`weights` is {PRETRAINED}, null or a file."
        arguments["weights"] = _existing(weights, fields.problems, hint)
    return arguments


def _by_name(fields: Fields, key: str) -> tuple[tuple[str, Located[Any]], ...]:
    section = fields.section(key)
    names = sorted(section.tree.entries) if section else ()
    return tuple((name, found) for name in names if section and (found := section.located(name)))


def _model_path(written: Located[str], problems: Problems) -> Located[Path] | None:
    """A model of several files is named by what covers them all, so that all are hashed."""
    path = absolute(written)
    with suppress(OSError, ValueError):
        if path.name in _SAVED_MODEL_FILES and path.is_file():
            return Located(path.parent, at=written.at)
        if path.is_dir() and any(path.glob("saved_model.pb*")):
            return Located(path, at=written.at)
        if any(prefix != path or not path.is_file() for prefix in find_checkpoints(path)):
            return _checkpoint(written, problems)
    if _existing(written, problems) is None:
        return None
    if path.is_dir():
        message = f"the folder {written.value!r} is not a SavedModel, and holds no checkpoint"
        problems.error(written.at, message, _KINDS)
    elif kind_of(path) is FileKind.KERAS_WEIGHTS:
        hint = "Declare the layers or name the `application`, and give it these weights."
        problems.error(written.at, f"{written.value!r} holds weights, but no model", hint)
    elif kind_of(path) in (FileKind.NPZ, FileKind.OTHER_HDF5):
        problems.error(written.at, f"{written.value!r} is not a model's file", _KINDS)
    return Located(path, at=written.at)


def _checkpoint(written: Located[str], problems: Problems) -> Located[Path] | None:
    if is_unchecked(written.value):
        return Located(absolute(written), at=written.at)
    prefixes = []
    with suppress(OSError, ValueError):
        prefixes = find_checkpoints(absolute(written))
    if len(prefixes) == 1:
        return Located(prefixes[0], at=written.at)
    if prefixes:
        hint = f"Name one of {listing((prefix.name for prefix in prefixes), 5)}."
        problems.error(written.at, f"the folder {written.value!r} holds several checkpoints", hint)
    else:
        hint = "Name the part before .index, as in train/model.ckpt-100."
        problems.error(written.at, f"there is no checkpoint at {written.value!r}", hint)
    return None


def _existing(written: Located[str], problems: Problems, hint: str = "") -> Path | None:
    with suppress(OSError, ValueError):
        if (path := absolute(written)).exists() or is_unchecked(written.value):
            return path
    report_absent(written, problems, hint)
    return None

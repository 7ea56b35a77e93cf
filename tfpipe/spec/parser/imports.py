"""The `Import` node: its file or its application."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from tfpipe.errors import Problems, suggest
from tfpipe.spec.parser.paths import absolute, report_absent
from tfpipe.spec.parser.values import Fields, constant
from tfpipe.spec.types import Located
from tfpipe.spec.types.imports import PRETRAINED, ImportDecl, applications
from tfpipe.spec.yaml.tree import Map, Tree

_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
_KINDS = "Name a .keras or .h5 file, or the folder that holds saved_model.pb."


def parse_import(fields: Fields, **common: Any) -> ImportDecl:
    problems = fields.problems
    written, application = fields.located("path"), fields.located("application")
    path = written and _model_path(written, problems)
    if application and applications() and application.value not in applications():
        hint = suggest(application.value, applications(), "applications")
        problems.error(application.at, f"unknown application {application.value!r}", hint)
    if written and not application and "arguments" in fields:
        message = "only an `application` takes `arguments`"
        problems.error(fields.tree.key_at["arguments"], message, "Remove them.")
    if "signature" in fields and (application or (path and path.value.is_file())):
        message = "only a SavedModel has a `signature`"
        problems.error(fields.tree.key_at["signature"], message, "Remove it.")
    return ImportDecl(
        **common,
        path=path,
        signature=fields.located("signature"),
        application=application,
        arguments=_arguments(fields),
    )


def _arguments(fields: Fields) -> dict[str, Any]:
    arguments = {key: _plain(tree) for key, _, tree in fields.entries("arguments")}
    section = fields.section("arguments")
    weights = section.located("weights") if section else None
    if weights and isinstance(weights.value, str) and weights.value != PRETRAINED:
        hint = f"`weights` is {PRETRAINED}, null or a file."
        arguments["weights"] = _existing(weights, fields.problems, hint)
    return arguments


def _plain(tree: Tree) -> Any:
    if isinstance(tree, Map):
        return {key: _plain(value) for key, value in tree.entries.items()}
    return constant(tree)


def _model_path(written: Located[str], problems: Problems) -> Located[Path] | None:
    if (path := _existing(written, problems)) is None:
        return None
    if path.is_dir() and not any(path.glob("saved_model.pb*")):
        problems.error(written.at, f"the folder {written.value!r} is not a SavedModel", _KINDS)
    elif path.name.lower().endswith(".weights.h5"):
        hint = "Declare the layers or name the `application`, and give it these weights."
        problems.error(written.at, f"{written.value!r} holds weights, but no model", hint)
    elif not path.is_dir() and path.suffix.lower() not in _KERAS_SUFFIXES:
        problems.error(written.at, f"{written.value!r} is not a model's file", _KINDS)
    elif not path.is_dir() and not path.suffix.islower():
        message = f"Keras does not know the ending {path.suffix}"
        problems.error(written.at, message, f"Rename it to {path.suffix.lower()}.")
    return Located(path, at=written.at)


def _existing(written: Located[str], problems: Problems, hint: str = "") -> Path | None:
    with suppress(OSError, ValueError):
        if (path := absolute(written)).exists():
            return path
    report_absent(written, problems, hint)
    return None

"""A spec that learns one column of a table from the others, or the classes of photos."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from tfpipe.data.readers import read_table
from tfpipe.data.readers.folders import is_image_folder, read_rows, rows_of, walk
from tfpipe.errors import Diagnostic, InputError, Problems, cannot_read, input_error
from tfpipe.files import relative_path
from tfpipe.spec import schema
from tfpipe.spec.parser.presets import parse_preset
from tfpipe.spec.types import Located, ReadOptions
from tfpipe.spec.yaml.scalars import from_python
from tfpipe.starters.starter import NOWHERE, Starter, name_line
from tfpipe.starters.tabular.design import design, design_of_photos
from tfpipe.starters.tabular.fine_tuning import PhotoWriter, TextWriter
from tfpipe.starters.tabular.survey import survey, target_in
from tfpipe.starters.tabular.writing import Writer, spec_text


def from_table(
    table: Path,
    target: str,
    path: Path,
    task: str | None,
    reading: Mapping[str, Any],
    preset: str | None = None,
    url: str | None = None,
) -> Starter:
    """`reading` holds keys of a data source, such as `delimiter`. `table` may copy a `url`."""
    name = name_line(path)
    if "missing" in reading:
        reading = {**reading, "missing": list(map(_number_or_text, reading["missing"]))}
    try:
        model = None if preset is None else _preset(preset, path.parent)
        chunks = read_table(table, url or str(table), NOWHERE, _checked(reading))
        first = next(chunks)
        target = target_in(first, target, NOWHERE)
        columns = survey(chain([first], chunks), target, NOWHERE)
        chosen = design(columns, target, task, only_text=model is not None)
    except InputError as error:
        raise InputError(*map(_for_the_command_line, error.diagnostics)) from None
    writer = Writer(chosen) if model is None else TextWriter(chosen, model)
    guess = [f"{first.warning.message}. {first.warning.hint}"] if first.warning else []
    notes = (*guess, *chosen.notes, *writer.notes())
    source = {"path": url or relative_path(table, path.parent), **reading}
    return Starter(path, spec_text(name, source, writer, notes), notes=notes)


def holds_photos(folder: Path) -> bool:
    try:
        return is_image_folder(folder)
    except OSError as error:
        raise cannot_read(None, folder, error) from None


def from_photos(folder: Path, path: Path, preset: str, url: str | None = None) -> Starter:
    """`folder` has one subfolder a class."""
    name = name_line(path)
    try:
        model = _preset(preset, path.parent)
        rows = rows_of([*walk(folder)], folder, "image", NOWHERE)
        chunks = read_rows(rows, str(folder), NOWHERE, ReadOptions())
        columns = survey(chunks, "label", NOWHERE)
        chosen = design_of_photos(next(each for each in columns if each.name == "label"))
    except InputError as error:
        raise InputError(*map(_for_the_command_line, error.diagnostics)) from None
    writer, source = PhotoWriter(chosen, model), {"path": url or relative_path(folder, path.parent)}
    notes = (*chosen.notes, *writer.notes())
    return Starter(path, spec_text(name, source, writer, notes), notes=notes)


def _preset(written: str, folder: Path) -> str:
    """As a spec in `folder` names it."""
    if not written:
        raise input_error(None, "--preset is empty", "Give hf://OWNER/NAME, or a folder.")
    problems = Problems()
    source = parse_preset(Located(written, at=NOWHERE), None, problems).source
    problems.raise_errors()
    return relative_path(source, folder) if isinstance(source, Path) else source


def _number_or_text(written: str) -> str | float:
    """A number matches by value, so -200 is also -200.0. `007` is a code, and stays text."""
    if not re.fullmatch(r"[-+]?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d\d?)?", written):
        return written
    return int(written) if written.lstrip("+-").isdecimal() else float(written)


def _checked(reading: Mapping[str, Any]) -> ReadOptions:
    """The flags, held to the rules of the keys that they become."""
    rules, problems, at = schema.rule("source").properties, Problems(), NOWHERE
    keys: dict[str, Any] = {}
    for key, value in reading.items():
        schema.check(from_python(value, at), rules[key], f"--{key}", at, problems)
        keys[key] = Located(tuple(value) if isinstance(value, list) else value, at=at)
    problems.raise_errors()
    return ReadOptions(**keys)


def _for_the_command_line(problem: Diagnostic) -> Diagnostic:
    """A reader's advice names keys of a spec, and there is no spec yet."""
    keys = [key for key in vars(ReadOptions()) if re.search(rf"\b{key}:|'{key}'", problem.hint)]
    flags = f" With init, give it as {' or '.join(f'--{key}' for key in keys)}." if keys else ""
    return replace(problem, at=None, hint=problem.hint + flags)

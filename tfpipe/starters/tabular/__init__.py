"""A spec that learns one column of a table from the others."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from tfpipe.data.readers import read_table
from tfpipe.errors import Diagnostic, InputError, Problems
from tfpipe.files import relative_path
from tfpipe.spec import schema
from tfpipe.spec.types import Located, ReadOptions
from tfpipe.spec.yaml.tree import Leaf, Seq
from tfpipe.starters.starter import NOWHERE, Starter, name_line
from tfpipe.starters.tabular.design import design
from tfpipe.starters.tabular.survey import survey
from tfpipe.starters.tabular.writing import renamings, spec_text


def from_table(
    table: Path, target: str, path: Path, task: str | None, reading: Mapping[str, Any]
) -> Starter:
    """`reading` holds keys of a data source, such as `delimiter`."""
    name = name_line(path)
    try:
        chunks = read_table(table, str(table), NOWHERE, _checked(reading))
        first = next(chunks)
        chosen = design(survey(chain([first], chunks), target, NOWHERE), target, task)
    except InputError as error:
        raise InputError(*map(_for_the_command_line, error.diagnostics)) from None
    guess = [f"{first.warning.message}. {first.warning.hint}"] if first.warning else []
    chosen = replace(chosen, notes=(*guess, *chosen.notes, *renamings(chosen)))
    source = {"path": relative_path(table, path.parent), **reading}
    return Starter(path, spec_text(name, source, chosen), notes=chosen.notes)


def _checked(reading: Mapping[str, Any]) -> ReadOptions:
    """The flags, held to the rules of the keys that they become."""
    rules, problems, at = schema.rule("source").properties, Problems(), NOWHERE
    keys: dict[str, Any] = {}
    for key, value in reading.items():
        many = isinstance(value, list)
        tree = Seq(tuple(Leaf(each, at) for each in value), at) if many else Leaf(value, at)
        schema.check(tree, rules[key], f"--{key}", at, problems)
        keys[key] = Located(tuple(value) if many else value, at=at)
    problems.raise_errors()
    return ReadOptions(**keys)


def _for_the_command_line(problem: Diagnostic) -> Diagnostic:
    """A reader's advice names keys of a spec, and there is no spec yet."""
    keys = [key for key in vars(ReadOptions()) if re.search(rf"\b{key}:|'{key}'", problem.hint)]
    flags = f" With init, give it as {' or '.join(f'--{key}' for key in keys)}." if keys else ""
    return replace(problem, at=None, hint=problem.hint + flags)

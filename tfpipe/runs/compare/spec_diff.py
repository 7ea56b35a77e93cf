"""The values that set the specs of several runs apart, under the paths that `--set` takes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from tfpipe.errors import Problems
from tfpipe.files import sha256_of
from tfpipe.runs.cache.digest import digest
from tfpipe.runs.folder import SPEC
from tfpipe.runs.reader import StoredRun
from tfpipe.spec.hub import SCHEME
from tfpipe.spec.remote import is_remote
from tfpipe.spec.templates.merge import long_form, stage_name
from tfpipe.spec.templates.overrides import layer_names
from tfpipe.spec.types.imports import IMPORT, PRETRAINED
from tfpipe.spec.yaml.reader import read_file
from tfpipe.spec.yaml.tree import Map, Seq, Tree, plain
from tfpipe.wording import shown_path

_Keys: TypeAlias = tuple[str, ...]
_NOTHING = digest([])  # what a path that matches no file hashes to


@dataclass(frozen=True)
class _File:
    """Equal to another with the same content, wherever that lies."""

    path: str = field(compare=False)
    content: str

    def __str__(self) -> str:
        return self.path if self.content == self.path else f"{self.path} ({self.content[:8]})"


def spec_differences(runs: Sequence[StoredRun]) -> dict[str, list[Any]]:
    """For each path, a value from each run; None where its spec has none."""
    specs = [_values(run) for run in runs]
    paths = dict.fromkeys(path for spec in specs for path in spec)
    rows = {path: [spec.get(path) for spec in specs] for path in paths}
    return {
        ".".join(path): [_shown(value) for value in row]
        for path, row in rows.items()
        if any(value != row[0] for value in row)
    }


def _shown(value: Any) -> Any:
    return str(value) if isinstance(value, _File) else value


def _values(run: StoredRun) -> dict[_Keys, Any]:
    problems = Problems()
    tree = read_file(run.path / SPEC, problems)
    problems.raise_errors()
    values = dict(_leaves(tree, ()))
    # The record has the defaults too, and the thread count that the machine chose.
    values |= {("seed", key): value for key, value in run.record.get("seed", {}).items()}
    return {path: _comparable(run, path, values) for path in values}


def _comparable(run: StoredRun, path: _Keys, values: dict[_Keys, Any]) -> Any:
    """A stored spec's paths start from its own run's folder."""
    value = values[path]
    if isinstance(value, str) and _is_file(path, values):
        return _file(run, path, value)
    match path, value:
        case ("data", _, "python"), str() if rows := _recorded(run, path, value):
            return _File(value, rows)
        case ("data" | "plugins", _, "depends_on"), list():
            return [_location(run, each) for each in value]
        case ("data" | "plugins", _, "depends_on") | ("data", _, "inputs", _, "tokenizer"), str():
            return _location(run, value)
        case ("graph", *node, "preset" | "checkpoint"), str():
            return (
                _location(run, value) if values.get(("graph", *node, "type")) == IMPORT else value
            )
    return value


def _leaves(tree: Tree, path: _Keys) -> Iterator[tuple[_Keys, Any]]:
    tree = long_form(tree, path)
    if isinstance(tree, Map):
        for key, value in tree.entries.items():
            yield from _leaves(value, (*path, key))
    elif isinstance(tree, Seq) and (names := _names(tree, path)):
        if path != ("plugins",):
            yield path, names  # their order counts too
        for name, item in zip(names, tree.items, strict=True):
            yield from _leaves(item, (*path, name))
    elif path[-1] != "name" or not (len(path) > 2 and path[-3] in ("stages", "layers")):
        yield path, plain(tree)


def _names(items: Seq, path: _Keys) -> list[str]:
    """Empty for a list that is one value."""
    match path:
        case ("stages",):
            names = list(map(stage_name, items.items))
        case ("graph", *_, "layers"):
            names = list(layer_names(items))
        case ("plugins",):
            names = [None] * len(items.items)
        case _:
            return []
    return [name or str(index) for index, name in enumerate(names)]


def _is_file(path: _Keys, values: dict[_Keys, Any]) -> bool:
    match path:
        case ("data", _, "path" | "files", *_) | ("stages", _, "from"):
            return True
        case ("plugins", _) | ("plugins", _, "path"):
            return True
        case ("graph", *node, "vectors"):
            return values.get(("graph", *node, "type")) == "Embedding" and bool(values[path])
        case ("graph", *node, "path"):
            return values.get(("graph", *node, "type")) == IMPORT
        case ("graph", *node, "arguments", "weights"):
            return values.get(("graph", *node, "type")) == IMPORT and values[path] != PRETRAINED
    return False


def _file(run: StoredRun, path: _Keys, written: str) -> _File:
    """A file is known by its hash in the record, or failing that by what it holds now."""
    if path[0] == "plugins" and not written.endswith(".py"):
        return _File(written, _recorded(run, path, written) or written)
    shown = _location(run, written)
    target = Path(shown)
    content = _recorded(run, path, written) or (
        sha256_of(target) if target.is_file() else digest(target)
    )
    return _File(shown, shown if content == _NOTHING else content)


def _location(run: StoredRun, written: str) -> str:
    """From the working folder."""
    if written.startswith(SCHEME) or is_remote(written):
        return written
    return Path(shown_path(Path(os.path.normpath(run.path.resolve() / written)))).as_posix()


def _recorded(run: StoredRun, path: _Keys, written: str) -> str | None:
    kind, name = {
        "data": ("data", path[1]),
        "stages": ("loaded", path[1]),
        "plugins": ("plugins", Path(written).name),
        "graph": ("imports", ".".join(path[2:-1:2])),
    }[path[0]]
    found: Any = run.record
    for key in ("inputs", kind, name):
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, str) else None

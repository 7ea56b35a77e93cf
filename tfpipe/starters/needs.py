"""The files that a spec needs, found without knowing which keys name files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path

from tfpipe.errors import Problems, Source
from tfpipe.spec import load
from tfpipe.spec.types import Plugin
from tfpipe.spec.yaml.reader import read_file


def needed_files(spec: Path) -> list[Path]:
    """Data, plugins, and the other specs that it is made from."""
    problems = Problems()
    loaded = load(spec, (), problems)
    problems.raise_errors()
    found = [spec.resolve(), *{path.resolve() for path in _paths(loaded)} - {spec.resolve()}]
    # A parent whose every value is overridden leaves no trace in what was loaded.
    for path in found:
        if path.suffix in (".yaml", ".yml"):
            found += _specs_named_in(path).difference(found)
    files = (file for path in found[1:] for file in (path.rglob("*") if path.is_dir() else [path]))
    return sorted({file for file in files if file.is_file()})


def _paths(loaded: object) -> Iterator[Path]:
    for value in _leaves(loaded):
        if isinstance(value, Path):
            yield value
        elif isinstance(value, Source):
            yield value.folder / Path(value.name).name


def _specs_named_in(path: Path) -> set[Path]:
    texts = (value for value in _leaves(read_file(path, Problems())) if isinstance(value, str))
    named = (path.parent / text for text in texts if text.endswith((".yaml", ".yml")))
    return {each.resolve() for each in named if each.is_file()}


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, Plugin) and value.installed_as:
        return
    if isinstance(value, Mapping):
        value = list(value.values())
    elif is_dataclass(value) and not isinstance(value, Source):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, list | tuple):
        for inner in value:
            yield from _leaves(inner)
    else:
        yield value

"""The shipped pipelines as templates, each with the files that it needs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path

from tfpipe.errors import Problems, Source, input_error, nearest
from tfpipe.resources import PIPELINES
from tfpipe.spec import load
from tfpipe.spec.templates.extends import files_of
from tfpipe.spec.types import Plugin
from tfpipe.starters.starter import Starter, name_line

DEFAULT_TEMPLATE = "digits"


def templates() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PIPELINES.glob("*.yaml"))}


def template_table() -> str:
    shipped = templates()
    width = max(map(len, shipped))
    rows = (f"\n  {name:{width}}  {_summary(path)}" for name, path in shipped.items())
    return f"templates:{''.join(rows)}"


def from_template(name: str, path: Path) -> Starter:
    if (template := templates().get(name)) is None:
        guess = "".join(f"Did you mean {close!r}? " for close in nearest(name, templates()))
        raise input_error(None, f"unknown template {name!r}", f"{guess}The {template_table()}")
    text = _renamed(template.read_text("utf-8"), name_line(path))
    root = template.parent.resolve()
    needs = {
        path.parent / place.relative_to(root): content
        for file in needed_files(template)
        for place, content in ((file, file.read_bytes()), *_credit(file))
    }
    return Starter(path, text, needs)


def _summary(template: Path) -> str:
    comment = re.search(r"^# *(.*)", template.read_text("utf-8"), re.MULTILINE)
    return comment[1] if comment else ""


def _renamed(text: str, line: str) -> str:
    renamed, count = re.subn(r"(?m)^name:.*", lambda _: line, text)
    # A template with no name of its own may inherit one.
    return renamed if count else re.sub(r"(?m)^version:.*", lambda at: f"{at[0]}\n{line}", text)


def _credit(file: Path) -> Iterator[tuple[Path, bytes]]:
    """The file's section of the README beside it, under a name that the user's own won't have."""
    readme = file.with_name("README.md")
    for section in readme.read_text("utf-8").split("\n## ")[1:] if readme.is_file() else ():
        if file.name in re.findall(r"[\w.-]+", section.partition("\n")[0]):
            yield file.with_name(f"{file.stem}.credit.md"), f"# {section.strip()}\n".encode()


def needed_files(spec: Path) -> list[Path]:
    """The spec's data, plugins and bases, found without knowing which keys name files."""
    problems = Problems()
    loaded = load(spec, (), problems)
    problems.raise_errors()
    named = {value.resolve() for value in _leaves(loaded.spec) if isinstance(value, Path)}
    found = (named | files_of(spec)) - {spec.resolve()}
    return sorted({file for path in found for file in _files(path) if file.is_file()})


def _files(path: Path) -> Iterable[Path]:
    """Those of a folder, of a checkpoint's prefix, or the file itself."""
    if path.is_dir():
        return path.rglob("*")
    return [path] if path.exists() else path.parent.glob(f"{path.name}.*")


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

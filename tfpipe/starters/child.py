"""A short spec that extends another, with the parent's main settings ready to uncomment."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tfpipe.errors import Problems
from tfpipe.files import relative_path
from tfpipe.spec import LoadedSpec, load
from tfpipe.spec.templates.merge import single, stage_name
from tfpipe.spec.yaml.tree import Leaf, Map, Seq, Tree
from tfpipe.spec.yaml.writer import write_yaml
from tfpipe.starters.starter import Starter, entry_line, name_line

_STAGE_SETTINGS = ("optimizer", "epochs", "steps", "batch_size")


def child_of(parent: Path, path: Path) -> Starter:
    name = name_line(path)
    problems = Problems()
    loaded = load(parent, (), problems)
    problems.raise_errors()
    lines = [
        "version: 1",
        entry_line("extends", relative_path(parent, path.parent)),
        name,
        "",
        "# These are the parent's values. Uncomment and change those that should differ.",
        *(f"# {line}" for each in _suggestions(loaded) for line in write_yaml(each).splitlines()),
    ]
    return Starter(path, "\n".join(lines) + "\n")


def _suggestions(parent: LoadedSpec) -> Iterator[Map]:
    at, entries = parent.tree.at, parent.tree.entries
    if isinstance(params := entries.get("params"), Map) and params.entries:
        yield single("params", params, at)
    yield single("seed", single("value", Leaf(parent.spec.seed.value, at), at), at)
    stages = entries.get("stages")
    if isinstance(stages, Seq) and (tunable := tuple(filter(None, map(_settings, stages.items)))):
        yield single("stages", Seq(tunable, at), at)


def _settings(stage: Tree) -> Map | None:
    assert isinstance(stage, Map)
    found = {key: stage.entries[key] for key in _STAGE_SETTINGS if key in stage.entries}
    name = Leaf(stage_name(stage), stage.at)
    return replace(stage, entries={"name": name, **found}) if found else None

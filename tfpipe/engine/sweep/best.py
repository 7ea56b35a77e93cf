"""`--best FILE`: the winner of a sweep, as a short spec that extends the original."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tfpipe.errors import InputError, Position, Source, input_error
from tfpipe.files import is_plain_file, relative_path, same_files
from tfpipe.graph import load_plan
from tfpipe.spec import Override, SpecSnapshot
from tfpipe.spec.loading import LoadedSpec, rebased
from tfpipe.spec.templates.extends import files_of
from tfpipe.spec.templates.merge import long_form, merge, single, stage_name
from tfpipe.spec.yaml.tree import Leaf, Map, Seq, Tree, parts, text_at
from tfpipe.spec.yaml.writer import write_yaml

_Place = tuple[str, int, int]


def check_target(file: Path, spec: Path) -> None:
    """It may replace only what `--best` wrote, and nobody has edited since."""
    hint = "Name another file."
    if same_files([file], files_of(spec)):
        raise input_error(None, f"--best names {file}, which the sweep reads", hint)
    if os.path.lexists(file):
        text = file.read_text("utf-8", "replace") if is_plain_file(file) else ""
        if text != _signed(text.partition("\n")[2]):
            message = f"{file} is not as tfpipe wrote it, and --best would overwrite it"
            raise input_error(None, message, "Move it away, or name another file.")
    elif not (parent := next(each for each in file.parents if os.path.lexists(each))).is_dir():
        raise input_error(None, f"--best names {file}, but {parent} is not a folder", hint)


def best_spec(
    spec: Path | SpecSnapshot, overrides: Sequence[Override], folder: Path, comment: str
) -> str:
    """The text for a file in `folder`. It is spelled out if no short spec means the same."""
    winner = load_plan(spec, overrides).loaded
    short = _extending(winner, overrides, folder)
    body = short if _means(short, winner, folder) else winner.resolved(folder)
    return _signed(f"# {' '.join(comment.split())}\n{body}")


def _signed(text: str) -> str:
    checksum = hashlib.sha256(text.encode()).hexdigest()[:10]
    return f"# Written by `tfpipe sweep --best`, checksum {checksum}.\n{text}"


def _means(text: str, winner: LoadedSpec, folder: Path) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    draft = Source(str(folder / "<best>"), text, folder.resolve())
    with suppress(InputError):
        return load_plan(draft).loaded.resolved(folder) == winner.resolved(folder)
    return False


def _extending(winner: LoadedSpec, overrides: Sequence[Override], folder: Path) -> str:
    base = changed = winner.snapshot.tree
    for override in overrides:
        changed = override.apply(changed)
    pairs = zip(parts(winner.tree), parts(rebased(winner.tree, folder)), strict=True)
    paths = {_place(old.at): new for old, new in pairs if isinstance(old, Leaf) and old != new}
    patch = _with_paths(_patch(base, changed, ()), paths)
    assert isinstance(patch, Map)
    head = {"extends": relative_path(winner.path, folder)}
    if "name" not in changed.entries:  # it would come from the new file, and share no stage
        head["name"] = winner.spec.name
    entries = {key: Leaf(value.replace("$", "$$"), base.at) for key, value in head.items()}
    sections = (*entries.items(), *patch.entries.items())
    text = "".join(write_yaml(single(key, value, base.at)) for key, value in sections)
    return text.replace("$$", "$")  # the writer escapes each `$`, but these are still templates


def _patch(base: Tree | None, changed: Tree, path: tuple[str, ...]) -> Tree:
    """The least that `merge` turns `base` into `changed` with."""
    if path == ("stages",) and isinstance(base, Seq) and isinstance(changed, Seq):
        before = {stage_name(stage): stage for stage in base.items}
        stages = (stage for stage in changed.items if stage not in base.items)
        return Seq(tuple(_stage_patch(before, stage) for stage in stages), changed.at)
    base = base and long_form(base, path)
    if not (isinstance(base, Map) and isinstance(changed, Map)):
        return changed
    entries = {
        key: _patch(base.entries.get(key), value, (*path, key))
        for key, value in changed.entries.items()
        if value != base.entries.get(key)
    }
    entries |= {key: Leaf(None, changed.at) for key in base.entries if key not in changed.entries}
    patch = Map(entries, dict.fromkeys(entries, changed.at), changed.at)
    return patch if not path or merge(base, patch, path) == changed else changed


def _stage_patch(before: Mapping[str | None, Tree], stage: Tree) -> Tree:
    name = stage_name(stage) or ""
    patch = _patch(before.get(name), stage, ("stages", name))
    if not isinstance(patch, Map):
        return patch
    entries = {"name" if text_at(stage, "name") else "type": Leaf(name, stage.at), **patch.entries}
    return Map(entries, dict.fromkeys(entries, stage.at), stage.at)


def _with_paths(tree: Tree, paths: Mapping[_Place, Tree]) -> Tree:
    match tree:
        case Map(entries):
            return replace(tree, entries={k: _with_paths(v, paths) for k, v in entries.items()})
        case Seq(items):
            return Seq(tuple(_with_paths(item, paths) for item in items), tree.at)
    return paths.get(_place(tree.at), tree)


def _place(at: Position) -> _Place:
    """Equal in two readings of one file."""
    return at.source.name, at.start, at.end

"""Reads a spec together with the files that it `extends`.

The files are laid over each other in one line, every base before what extends it. A file that is
reached twice takes its first place only, so it never undoes a change that was made to it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tfpipe.errors import (
    Diagnostic,
    InputError,
    Position,
    Problems,
    Source,
    input_error,
    nearest,
    suggest,
)
from tfpipe.spec import schema
from tfpipe.spec.templates.merge import merge
from tfpipe.spec.templates.stage_order import place_known_stages
from tfpipe.spec.yaml.limits import (
    MAX_BYTES,
    MAX_EXTENDS_DEPTH,
    MAX_FILES,
    Budget,
    LimitError,
    measure,
)
from tfpipe.spec.yaml.reader import read_file
from tfpipe.spec.yaml.tree import Broken, Leaf, Map, Seq, is_null, parts, without


def read_extended(file: Path | Source, problems: Problems) -> Map:
    """One tree, with no `extends` left. Raises `InputError` if a file cannot be read."""
    lineage = _Lineage(problems)
    lineage.visit(file, ())
    tree: Map | None = None
    for layer in lineage.layers:
        merged = merge(tree, layer, ())
        assert isinstance(merged, Map)
        tree = place_known_stages(merged)
    assert tree is not None
    if len(lineage.layers) > 1:
        _warn_of_unread_params(tree, lineage.layers, problems)
    return replace(tree, at=lineage.layers[-1].at)


def files_of(path: Path) -> set[Path]:
    """The spec and all its bases."""
    lineage = _Lineage(Problems())
    lineage.visit(path, ())
    return lineage.seen


def _warn_of_unread_params(tree: Map, layers: list[Map], problems: Problems) -> None:
    """A child that misspells a param would silently repeat its base's experiment."""
    *bases, own = (layer.entries.get("params") for layer in layers)
    inherited = {name for params in bases if isinstance(params, Map) for name in params.entries}
    texts = (part.value for part in parts(tree) if isinstance(part, Leaf))
    read = {
        word for t in texts if isinstance(t, str) and "$" in t for word in re.findall(r"\w+", t)
    }
    for name, at in own.key_at.items() if isinstance(own, Map) else ():
        if name not in inherited and name not in read:
            hint = suggest(name, inherited, "inherited params") if problems.may_suggest() else ""
            problems.warn(at, f"nothing reads the new param {name!r}", hint)


class _Lineage:
    def __init__(self, problems: Problems) -> None:
        self.layers: list[Map] = []
        self._problems = problems
        self.seen: set[Path] = set()
        self._budget = Budget()
        self._characters = 0

    def visit(self, file: Path | Source, descendants: tuple[Path, ...]) -> None:
        path = Path(file.name) if isinstance(file, Source) else file
        self.seen.add(_identity(path))
        tree, line = read_file(file, self._problems), (*descendants, path)
        if descendants or "extends" in tree.entries:
            self._count_size(tree)
        if descendants and (version := tree.entries.get("version")):  # a child would hide it
            rule = schema.rule().properties["version"]
            schema.check(version, rule, "`version`", version.at, self._problems)
        for written, at in _bases(tree):
            base = _locate(written, at, path)
            _refuse_cycle(base, line, at)
            if _identity(base) not in self.seen:
                self._check_room(len(line), at)
                self.visit(base, line)
        self.layers.append(without(tree, "extends"))

    def _count_size(self, tree: Map) -> None:
        self._budget.spend(measure(tree).values, tree.at)
        self._characters += len(tree.at.source.text)
        if self._characters > MAX_BYTES:
            message = f"the spec and its bases together are larger than {MAX_BYTES:,} bytes"
            raise LimitError(Diagnostic(tree.at, message, "Keep data in a data file."))

    def _check_room(self, depth: int, at: Position) -> None:
        hint = "Join some of the files: `tfpipe resolve` does that."
        if depth > MAX_EXTENDS_DEPTH:
            message = f"`extends` goes more than {MAX_EXTENDS_DEPTH} files deep"
            raise LimitError(Diagnostic(at, message, hint))
        if len(self.seen) >= MAX_FILES:
            message = f"the spec is made of more than {MAX_FILES} files"
            raise LimitError(Diagnostic(at, message, hint))


def _bases(tree: Map) -> Iterator[tuple[str, Position]]:
    listed = tree.entries.get("extends")
    if listed is None or is_null(listed):
        return
    for item in listed.items if isinstance(listed, Seq) else [listed]:
        if isinstance(item, Broken):
            raise InputError
        if not (isinstance(item, Leaf) and isinstance(item.value, str) and item.value):
            message = "`extends` must be a path or a list of paths"
            raise input_error(item.at, message, "Write `extends: base.yaml`.")
        yield item.value.replace("$$", "$"), item.at


def _locate(written: str, at: Position, child: Path) -> Path:
    """The base's path as messages show it: from the working folder, if the child's is."""
    target = at.source.folder / written
    if not os.path.isfile(target):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise input_error(at, f"there is no file {written!r} to extend", _advice(written, target))
    target = target.parent.resolve() / target.name
    if child.is_absolute() or target.drive != Path.cwd().drive:
        return target
    return Path(os.path.relpath(target))


def _advice(written: str, target: Path) -> str:
    if "$" in written:
        return "Params are applied after `extends`, so its paths cannot use them."
    try:
        close = nearest(Path(written).name, (file.name for file in target.parent.glob("*.y*ml")))
    except (OSError, ValueError):
        close = []
    if close:
        return f"Did you mean {Path(written).with_name(close[0]).as_posix()!r}?"
    return "The path starts from the folder of the file that names it."


def _refuse_cycle(base: Path, line: tuple[Path, ...], at: Position) -> None:
    identities = list(map(_identity, line))
    if _identity(base) in identities:
        cycle = " -> ".join(map(str, (*line[identities.index(_identity(base)) :], base)))
        raise input_error(at, f"`extends` goes in a circle: {cycle}", "Remove one of its links.")


def _identity(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links

"""A YAML document as plain values, each with the place where it was written."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tfpipe.errors import Position


@dataclass(frozen=True)
class Leaf:
    """A scalar. `at` spans it as written, quotes included."""

    value: bool | int | float | str | None
    at: Position = field(compare=False, repr=False)


@dataclass(frozen=True)
class Seq:
    items: tuple[Tree, ...]
    at: Position = field(compare=False, repr=False)


@dataclass(frozen=True)
class Map:
    """Keys are always text: `1:` and `true:` are kept as they were written."""

    entries: Mapping[str, Tree]
    key_at: Mapping[str, Position] = field(compare=False, repr=False)
    at: Position = field(compare=False, repr=False)


@dataclass(frozen=True)
class Broken:
    """Stands where a mistake has been reported already, so that it is not reported again."""

    at: Position = field(compare=False, repr=False)


Tree: TypeAlias = Leaf | Seq | Map | Broken


def plain(tree: Tree) -> Any:
    """The same values as lists and dictionaries. What is broken becomes `None`."""
    match tree:
        case Leaf(value):
            return value
        case Seq(items):
            return [plain(item) for item in items]
        case Map(entries):
            return {key: plain(value) for key, value in entries.items()}
    return None


def parts(tree: Tree) -> Iterator[Tree]:
    """The tree and everything in it, with keys as leaves."""
    pending = [tree]
    while pending:
        yield (part := pending.pop())
        if isinstance(part, Seq):
            pending += part.items
        elif isinstance(part, Map):
            pending += part.entries.values()
            pending += (Leaf(key, at) for key, at in part.key_at.items())


def without(tree: Map, *keys: str) -> Map:
    entries = {key: value for key, value in tree.entries.items() if key not in keys}
    return Map(entries, {key: tree.key_at[key] for key in entries}, tree.at)


def is_null(tree: Tree) -> bool:
    return isinstance(tree, Leaf) and tree.value is None


def text_at(tree: Tree, key: str) -> str | None:
    found = tree.entries.get(key) if isinstance(tree, Map) else None
    return found.value if isinstance(found, Leaf) and isinstance(found.value, str) else None

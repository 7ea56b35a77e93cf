"""Reads values out of a checked tree, skipping what is `Broken`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tfpipe.errors import Position, Problems
from tfpipe.spec.expressions import Expression, Invalid, Items, Literal
from tfpipe.spec.expressions.syntax import parse_expression
from tfpipe.spec.schema.messages import describe
from tfpipe.spec.types import Located, Selector
from tfpipe.spec.yaml.tree import Broken, Leaf, Map, Seq, Tree


@dataclass(frozen=True)
class Fields:
    """A mapping that the schema has checked, so each value has its type or is `Broken`."""

    tree: Map
    problems: Problems

    def __contains__(self, key: str) -> bool:
        return key in self.tree.entries

    def raw(self, key: str) -> Tree | None:
        return self.tree.entries.get(key)

    def is_broken(self, key: str) -> bool:
        return isinstance(self.raw(key), Broken)

    def get(self, key: str, default: Any = None) -> Any:
        """A scalar, or a list as a tuple."""
        found = self.located(key)
        return default if found is None else found.value

    def given(self, *keys: str) -> dict[str, Any]:
        """The values that are present, as arguments for a type that has defaults for the rest."""
        return {key: found.value for key in keys if (found := self.located(key))}

    def located(self, key: str) -> Located[Any] | None:
        tree = self.raw(key)
        if tree is None or isinstance(tree, Map) or not is_valid(tree):
            return None
        return Located(constant(tree), at=tree.at)

    def section(self, key: str) -> Fields | None:
        tree = self.raw(key)
        return Fields(tree, self.problems) if isinstance(tree, Map) else None

    def entries(self, key: str) -> Iterator[tuple[str, Position, Tree]]:
        return entries(self.raw(key))

    def items(self, key: str) -> tuple[Tree, ...]:
        tree = self.raw(key)
        return tree.items if isinstance(tree, Seq) else ()

    def expression(self, key: str) -> Expression | None:
        tree = self.raw(key)
        return None if tree is None else expression(tree, self.problems)


def entries(tree: Tree | None) -> Iterator[tuple[str, Position, Tree]]:
    """Each key of a mapping, with its place and its value. Anything else has none."""
    if isinstance(tree, Map):
        for key, value in tree.entries.items():
            yield key, tree.key_at[key], value


def is_valid(tree: Tree) -> bool:
    if isinstance(tree, Map):
        return all(map(is_valid, tree.entries.values()))
    return all(map(is_valid, tree.items)) if isinstance(tree, Seq) else isinstance(tree, Leaf)


def constant(tree: Tree) -> Any:
    """As `plain`, but with tuples for lists."""
    if isinstance(tree, Map):
        return {key: constant(value) for key, value in tree.entries.items()}
    if isinstance(tree, Seq):
        return tuple(map(constant, tree.items))
    return tree.value if isinstance(tree, Leaf) else None


def texts(tree: Tree | None) -> tuple[Located[str], ...]:
    """The items of a list of text, or a single text."""
    items = tree.items if isinstance(tree, Seq) else (tree,)
    return tuple(Located(str(item.value), at=item.at) for item in items if isinstance(item, Leaf))


def selectors(tree: Tree | None, *, takes_index: bool = False) -> tuple[Selector, ...]:
    return tuple(Selector.parse(text, takes_index=takes_index) for text in texts(tree))


def expression(tree: Tree, problems: Problems) -> Expression:
    match tree:
        case Leaf(str(text)):
            with problems.catching():
                return parse_expression(text, tree.at)
        case Leaf(value):
            return Literal(value, at=tree.at)
        case Seq(items):
            return Items(tuple(expression(item, problems) for item in items), at=tree.at)
    return Invalid(at=tree.at)


def leaves(tree: Tree) -> Iterator[Leaf]:
    if isinstance(tree, Seq):
        for item in tree.items:
            yield from leaves(item)
    elif isinstance(tree, Leaf):
        yield tree


def kind_of(leaf: Leaf) -> str:
    """`bool`, `string` or `number`."""
    return {bool: "bool", str: "string"}.get(type(leaf.value), "number")


def check_tensor(tree: Tree, name: str, problems: Problems) -> bool:
    """Whether nested lists make one tensor: rows of one length, and values of one kind."""
    if not is_valid(tree):
        return False
    level = [tree]
    while level:
        if odd := next((row for row in level if _length(row) != _length(level[0])), None):
            message = f"the rows of {name!r} differ in length"
            problems.error(odd.at, message, "Give every row the shape of the first.")
            return False
        level = [item for row in level if isinstance(row, Seq) for item in row.items]
    values = list(leaves(tree))
    if odd := next((leaf for leaf in values if kind_of(leaf) != kind_of(values[0])), None):
        message = f"{name!r} mixes {describe(values[0])} and {describe(odd)}"
        problems.error(odd.at, message, "Give only numbers, only text, or only true and false.")
        return False
    return True


def _length(tree: Tree) -> int | None:
    return len(tree.items) if isinstance(tree, Seq) else None

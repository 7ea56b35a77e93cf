"""How large a spec may be. Each limit is far above any real spec, and is reached quickly."""

from __future__ import annotations

from typing import NamedTuple

from tfpipe.errors import Diagnostic, InputError, Position
from tfpipe.spec.yaml.tree import Leaf, Map, Seq, Tree

MAX_BYTES = 2_000_000
MAX_NESTING = 64
MAX_VALUES = 150_000  # keys included, with aliases and params written out
CHARACTERS_PER_VALUE = 32  # long text counts as several values
VALUES_PER_DOLLAR = 5  # and so does each `$`, for the work that it takes
VALUES_PER_BLOCK = 25  # and each use of a block, beside what it holds
MAX_DIGITS = 100  # of a whole number, written or computed
MAX_FORMULA = 1000  # characters inside one `${...}`
MAX_EXTENDS_DEPTH = 32
MAX_FILES = 100  # that make up one spec
MAX_SUGGESTIONS = 50  # unknown names that get a "did you mean": each reads every known name


class LimitError(InputError):
    """Ends the reading of a spec, where other mistakes let it go on."""


class Extent(NamedTuple):
    values: int
    depth: int


class Budget:
    """Counts the values that one pass makes, and stops it past `MAX_VALUES`."""

    def __init__(self) -> None:
        self.spent = 0

    def spend(self, values: int, at: Position) -> None:
        self.spent += values
        if self.spent > MAX_VALUES:
            message = f"the spec grows past {MAX_VALUES:,} values here"
            hint = "Aliases, params, blocks and repeats count at each use. Keep data in a file."
            raise LimitError(Diagnostic(at, message, hint))


def check_nesting(depth: int, at: Position) -> None:
    if depth > MAX_NESTING:
        raise LimitError(too_deep(at))


def too_deep(at: Position) -> Diagnostic:
    return Diagnostic(at, f"the spec is nested more than {MAX_NESTING} levels deep")


def scalar_size(scalar: object) -> int:
    return 1 + len(scalar) // CHARACTERS_PER_VALUE if isinstance(scalar, str) else 1


def measure(tree: Tree) -> Extent:
    values = depth = 0
    level = [tree]
    while level:
        below: list[Tree] = []
        for part in level:
            values += scalar_size(part.value) if isinstance(part, Leaf) else 1
            if isinstance(part, Seq):
                below += part.items
            elif isinstance(part, Map):
                values += sum(map(scalar_size, part.entries))
                below += part.entries.values()
        depth += any(isinstance(part, (Seq, Map)) for part in level)
        level = below
    return Extent(values, depth)

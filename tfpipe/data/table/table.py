"""What every reader returns: named columns of one length, which know where their rows came from."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

from tfpipe.data.table.columns import Array, Column, UnusableColumn
from tfpipe.data.table.ragged import RaggedColumn
from tfpipe.errors import Diagnostic, Position, input_error, suggest
from tfpipe.spec.paths import is_glob


@dataclass(frozen=True, eq=False)
class Table:
    origin: str
    columns: Sequence[Column]  # in the file's order; a name may repeat
    rows: Array | None = None  # those in use, or None for all
    warning: Diagnostic | None = None  # of a guess that its reader made
    partitions: Sequence[Column] = ()  # of Hive: found by name, and never by a glob

    @property
    def count(self) -> int:
        if self.rows is not None:
            return len(self.rows)
        return len(self.columns[0].row_numbers) if self.columns else 0

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def __contains__(self, name: str) -> bool:
        """Whether `matching` finds anything."""
        if _folded(name) in self._by_folded_name or any(c.name == name for c in self.partitions):
            return True
        return is_glob(name) and any(map(found_by([name]), self.names))

    def take(self, rows: Array) -> Table:
        """These rows, given in ascending order. No cell is copied until its column is asked for."""
        if len(rows) == self.count:
            return self
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def column(self, name: str, at: Position, advice: str = "") -> Column:
        """The column, with its errors pointing to `at`."""
        alike = self._by_folded_name.get(_folded(name), [])
        found = [column for column in alike if column.name == name] or alike
        found = found or [column for column in self.partitions if column.name == name]
        if not found:
            hint = f"{self._suggest(name)} {advice}".strip()
            raise input_error(at, f"{self.origin} has no column {name!r}", hint)
        if len(found) > 1:
            message = f"{self.origin} has {len(found)} columns named {name!r}"
            raise input_error(at, message, "Give each its own name in the header.")
        return self._in_use(found[0], at)

    def matching(self, pattern: str, at: Position) -> list[Column]:
        """The column of that very name, or else those that match it as a glob."""
        if _folded(pattern) in self._by_folded_name or not is_glob(pattern):
            return [self.column(pattern, at)]
        if (pattern, at) not in self._globbed:
            self._globbed[pattern, at] = self._glob(pattern, at)
        return self._globbed[pattern, at]

    @cached_property
    def _globbed(self) -> dict[tuple[str, Position], list[Column]]:
        """A binding asks several times, and a glob can match thousands of columns."""
        return {}

    def _glob(self, pattern: str, at: Position) -> list[Column]:
        found = [column for column in self.columns if fnmatchcase(column.name, pattern)]
        found = found or [c for c in self.columns if fnmatchcase(_folded(c.name), _folded(pattern))]
        if not found:
            message = f"no column of {self.origin} matches {pattern!r}"
            raise input_error(at, message, self._suggest(pattern))
        return [self._in_use(column, at) for column in found]

    @cached_property
    def _by_folded_name(self) -> dict[str, list[Column]]:
        found: dict[str, list[Column]] = {}
        for column in self.columns:
            found.setdefault(_folded(column.name), []).append(column)
        return found

    def _in_use(self, column: Column, at: Position) -> Column:
        if isinstance(column, UnusableColumn) and not isinstance(column, RaggedColumn):
            replace(column, at=at).refuse_use()
        return replace(column if self.rows is None else column.take(self.rows), at=at)

    def _suggest(self, name: str) -> str:
        if len(self.columns) == 1 and set(self.names[0]) & set(";\t|"):
            return f"Its only column is {self.names[0][:60]!r}. Set 'delimiter'."
        names = dict.fromkeys([*self.names, *(column.name for column in self.partitions)])
        printable = [known if known.isprintable() else repr(known) for known in names]
        return suggest(name, printable, "columns")


def found_by(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Tells whether `Table.matching` could give a column of some name for one of these."""
    written = list(patterns)
    names, globs = set(map(_folded, written)), list(filter(is_glob, written))
    return lambda name: (
        _folded(name) in names
        or any(
            fnmatchcase(name, glob) or fnmatchcase(_folded(name), _folded(glob)) for glob in globs
        )
    )


@lru_cache(maxsize=1 << 16)
def _folded(name: str) -> str:
    """A name is found whatever its case and spacing, unless a column has that very name."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())

"""What each column of a table holds, gathered chunk by chunk."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfpipe.data.table.columns import Column, Kind, WrittenColumn
from tfpipe.data.table.table import Table
from tfpipe.errors import InputError, Position, input_error

LARGEST = 1e18  # its square fits in float32
_MOST_COUNTED = 100_000  # distinct values; past it, only the kinds and the gaps are followed


@dataclass
class Profile:
    name: str
    written: bool  # the file holds it as text, whatever it means
    shape: tuple[int, ...]
    readable: bool = True
    rows: int = 0
    missing: int = 0
    kinds: set[Kind] = field(default_factory=set)
    counts: Counter[Any] = field(default_factory=Counter)  # in the order of first appearance
    not_a_number: str = ""  # the reader's words on the first cell that is none
    too_large: str = ""  # the same, on the first number that a network cannot take
    chunks: list[Column] = field(default_factory=list)  # kept for the target alone

    @property
    def kind(self) -> Kind:
        return next(iter(self.kinds)) if len(self.kinds) == 1 else "text"

    def add(self, column: Column) -> None:
        self.rows += len(column.row_numbers)
        if self.shape:
            return
        present = np.flatnonzero(~column.missing())
        self.missing += len(column.row_numbers) - len(present)
        if not len(present):
            return
        column = column.take(present)
        kind = column.kind()
        self.kinds.add(kind)
        is_target = bool(self.chunks)  # whose range and mean go into the spec
        if is_target or len(self.counts) < _MOST_COUNTED:
            self.counts.update(column.read(kind).tolist())
        if kind == "number" and not self.too_large:
            huge = np.abs(column.numbers().astype(np.float64)) >= LARGEST
            if huge.any():
                error = column.error(int(np.argmax(huge)), "is infinite or huge")
                self.too_large = error.diagnostics[0].message
        if kind == "text" and not self.not_a_number:
            try:
                column.numbers()
            except InputError as refusal:
                self.not_a_number = refusal.diagnostics[0].message


def survey(chunks: Iterable[Table], target: str, at: Position) -> list[Profile]:
    """One profile a column, in the file's order."""
    profiles: list[Profile] = []
    for chunk in chunks:
        if not profiles:
            profiles = [
                Profile(column.name, isinstance(column, WrittenColumn), column.row_shape)
                for column in chunk.columns
            ]
        for profile, column in zip(profiles, chunk.columns, strict=True):
            in_use = column if chunk.rows is None else column.take(chunk.rows)
            if profile.name == target:
                profile.chunks.append(in_use)
            try:
                profile.add(in_use)
            except InputError:
                # Written cells may only need a flag. Ragged lists and the like cannot be helped.
                if profile.written or profile.name == target:
                    raise
                profile.readable = False
    if not profiles or not profiles[0].rows:
        raise input_error(at, "the table has no rows")
    return profiles


def target_in(table: Table, target: str, at: Position) -> str:
    """As the header spells it, which may be in another case."""
    looks_like_data = any(is_number(name) for name in table.names)
    advice = "If the table has no header, name its columns with --columns."
    name = table.column(target, at, advice if looks_like_data else "").name
    if name not in table.names:
        message = f"{name!r} comes from a folder's name, so it has one value in this table"
        raise input_error(at, message, "Give --target one of the table's own columns.")
    return name


def is_number(cell: object) -> bool:
    try:
        float(str(cell))
    except ValueError:
        return False
    return True

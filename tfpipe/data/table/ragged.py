"""A column of lists that differ in length. Only a binding with `pad` can use it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from tfpipe.data.table.columns import Array, Column, UnusableColumn


@dataclass(frozen=True, eq=False)
class RaggedColumn(UnusableColumn):
    hint: str = "To give the lists one length, bind the column with {column: NAME, pad: 0}."
    items: Column = field(kw_only=True)  # a row for each item, numbered as its list is
    lengths: Array = field(kw_only=True)

    @classmethod
    def of(cls, items: Column, lengths: Array, row_numbers: Array, cause: str = "") -> Self:
        place = (items.name, items.origin, row_numbers, items.at)
        return cls(*place, cause, items=items, lengths=np.asarray(lengths, np.int64))

    def take(self, rows: Array) -> Self:
        return self._runs(rows, self.lengths[rows])

    def cut(self, most: int | None) -> Self:
        """The first items of each list."""
        if most is None or not (self.lengths > most).any():
            return self
        return self._runs(np.arange(len(self.lengths)), np.minimum(self.lengths, most))

    def _runs(self, rows: Array, lengths: Array) -> Self:
        starts = (np.cumsum(self.lengths) - self.lengths)[rows]
        items = self.items.take(np.repeat(starts, lengths) + places_in_lists(lengths))
        return replace(self, items=items, lengths=lengths, row_numbers=self.row_numbers[rows])


def places_in_lists(lengths: Array) -> Array:
    """Each item's index within its own list: [0, 1, 0, 1, 2] for the lengths 2 and 3."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)

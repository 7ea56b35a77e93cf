"""Many columns as one, since converting a column has a fixed cost that a wide table multiplies."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tfpipe.data.table.columns import Column, TypedColumn, WrittenColumn

_CELLS_AT_ONCE = 1 << 17


def blocks(columns: Sequence[Column]) -> Iterator[tuple[list[int], Column]]:
    """The places of columns that read alike, and those columns one below the other.

    Each column has one cell a row. A block's errors name the wrong cell.
    """
    alike: dict[Hashable, list[int]] = {}
    for place, column in enumerate(columns):
        alike.setdefault(_reading(column) or place, []).append(place)
    step = _CELLS_AT_ONCE // max(len(columns[0].row_numbers), 1) + 1
    for places in alike.values():
        for start in range(0, len(places), step):
            some = places[start : start + step]
            yield some, _stacked([columns[place] for place in some])


def _reading(column: Column) -> Hashable:
    if type(column) is WrittenColumn:
        return column.notation, column.also_missing, column.cells.type
    if type(column) is TypedColumn and column.absent is None:
        return (column.cells.dtype,)
    return None


def _stacked(columns: Sequence[Column]) -> Column:
    first = columns[0]
    numbers = np.tile(first.row_numbers, len(columns))
    cells = [each.cells for each in columns if isinstance(each, WrittenColumn | TypedColumn)]
    if len(cells) > 1 and isinstance(first, WrittenColumn):
        return replace(first, row_numbers=numbers, cells=pa.concat_arrays(cells))
    if len(cells) > 1 and isinstance(first, TypedColumn):
        return replace(first, row_numbers=numbers, cells=np.concatenate(cells))
    return first

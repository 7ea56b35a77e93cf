"""Rows written in the spec itself. The parser has checked that each list makes one tensor."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from tfpipe.data.table.columns import TypedColumn
from tfpipe.data.table.table import Table
from tfpipe.errors import input_error
from tfpipe.spec.types import Constant, Located
from tfpipe.wording import counted


def read_values(values: Mapping[str, Located[Constant]], origin: str) -> Table:
    # The order of a mapping's keys may not change a result, so a glob sees these sorted.
    names = sorted(values, key=_natural_order)
    first, *others = (_column(name, values[name], origin) for name in names)
    for column in others:
        if len(column.cells) != len(first.cells):
            raise input_error(
                column.at,
                f"{origin}: {column.name!r} has {counted(len(column.cells), 'row')}, "
                f"but {first.name!r} has {len(first.cells):,}",
                "The lists of one source have one length. Give the others a source each.",
            )
    return Table(origin, [first, *others])


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """Puts `x2` before `x10`."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _column(name: str, rows: Located[Constant], origin: str) -> TypedColumn:
    cells = np.array(rows.value)
    if cells.dtype.kind == "U":
        cells = np.array(rows.value, dtype=object)
    return TypedColumn(name, origin, np.arange(1, len(cells) + 1), rows.at, cells)

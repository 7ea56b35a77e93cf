"""The columns that decide a split, as numbers."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from tfpipe.data.binding.convert import refuse_missing
from tfpipe.data.binding.labels import respell, spelled_cells
from tfpipe.data.table.columns import Array
from tfpipe.data.table.table import Table
from tfpipe.errors import input_error
from tfpipe.spec.types import DataSource, Located, Scalar

_WHOLE = re.compile(r"^(-?\d+)\.0*$")  # 1.0 is the same group as 1


class SplitKey:
    """Numbers a column's values as they first appear, which no file format can change."""

    def __init__(self, column: Located[str], source: DataSource) -> None:
        self._column = column
        self._spellings: Mapping[str, Located[Scalar]] = {
            spelling: label
            for name, binding in sorted(source.inputs.items())
            if source.columns_for(name) == [column.value]
            for spelling, label in binding.spellings.items()
        }
        self._numbers: dict[str, int] = {}
        self._pieces: list[Array] = []

    def add(self, table: Table, kept: Array) -> None:
        column = respell(table.column(self._column.value, self._column.at), self._spellings)
        if np.prod(column.row_shape) != 1:
            message = f"each row of {column.name!r} holds several values"
            raise input_error(column.at, message, "Name a column with one value a row.")
        refuse_missing(column, column.missing().ravel() & kept)
        known = self._numbers
        texts = (_WHOLE.sub(r"\1", text.strip()) for text in spelled_cells(column))
        codes = [known.setdefault(text, len(known)) for text in texts]
        self._pieces.append(np.array(codes, np.int32))

    def codes(self) -> Array:
        """For every row, whether `where` keeps it or not."""
        return np.concatenate(self._pieces)

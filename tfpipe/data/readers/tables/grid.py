"""Rows of written cells, from text or a workbook: where the header is, and what the columns are."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np
import pyarrow.compute as pc

from tfpipe.data.readers.tables.file import TableFile
from tfpipe.data.table.columns import MISSING, Array, WrittenColumn
from tfpipe.data.table.notation import Notation, decimal_marks, looks_like_number
from tfpipe.data.table.table import Table

Rows: TypeAlias = Sequence[Sequence[str]]

SAMPLE_ROWS = 500
_TOTAL = re.compile(r"\s*(grand )?(totals?|totale|sum|summe|gesamt):?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """What the first rows tell. It holds for the whole file, however that is cut."""

    file: TableFile
    rows_above: int  # of the sample, before the first row of data
    names: Sequence[str]
    notations: Sequence[Notation]
    margins: frozenset[int]  # columns with neither a name nor a value

    def table(self, cells: Sequence[Any], numbers: Array) -> Table:
        """Leaves out empty rows, unless there is one column: then such a row is a missing value."""
        filled = np.full(len(numbers), len(cells) == 1)
        for each in cells:
            if not filled.all():
                filled |= _filled(each)
        if not filled.all():
            cells, numbers = [each.filter(filled) for each in cells], numbers[filled]
        file = self.file
        columns = [
            WrittenColumn(name, file.origin, numbers, file.at, each, notation, file.also_missing)
            for name, each, notation in zip(self.names, cells, self.notations, strict=True)
        ]
        for index in self.margins:
            columns[index].refuse(_filled(cells[index]), "has no name above it in the header")
        return Table(file.origin, [c for i, c in enumerate(columns) if i not in self.margins])


def find_layout(file: TableFile, sample: Rows, first_number: int, notation: Notation) -> Layout:
    """`notation` is that of numbers whose file does not show its decimal mark."""
    rows = [[cell.strip() for cell in row] for row in sample]
    if not any(map(any, rows)):
        skip = file.reading.skip
        raise file.error(f" has nothing after skip: {skip.value}" if skip else " is empty")
    start = next(index for index, row in enumerate(rows) if any(row))
    if file.reading.skip is None:
        start = _below_titles(rows, start, headed=file.reading.columns is None)
    if file.reading.columns:
        names = list(file.reading.columns.value)
        start += [cell.casefold() for cell in rows[start]] == [name.casefold() for name in names]
    else:
        names, start = rows[start], start + 1
    body = [row for row in rows[start:] if len(row) == len(names)]
    columns: Rows = list(zip(*body, strict=True)) or [()] * len(names)
    if not (file.reading.columns or file.reading.skip) and _is_data(names, columns):
        raise file.error(
            f", row {first_number + start - 1}: this looks like data, not like a header",
            "If the file has no header, name its columns with columns: [...]. "
            f"If this row is the header, say so with skip: {first_number + start - 2}.",
        )
    margins = frozenset(i for i, name in enumerate(names) if not name and not any(columns[i]))
    return Layout(file, start, names, _notations(file, columns, notation), margins)


def usual_width(rows: Rows) -> int:
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _below_titles(rows: Rows, start: int, headed: bool) -> int:
    width = usual_width(rows)
    for index in range(start, len(rows)):
        row = rows[index]
        if not any(row):
            continue
        filled = sum(map(bool, row))
        if not headed:  # only what could not be a row of data
            title = len(row) == 1 < width and not looks_like_number(row[0])
        elif len(row) == width:
            title = (width > 1 and filled == 1 and bool(row[0])) or _set_apart(rows, index)
        else:
            title = filled * 2 <= width or _set_apart(rows, index)
        if not title:
            return index
    return start


def _set_apart(rows: Rows, index: int) -> bool:
    """Whether an empty row comes soon, and then what can only be a header."""
    gap = next((i for i in range(index, min(index + 6, len(rows))) if not any(rows[i])), len(rows))
    header, first, *_ = [*(row for row in rows[gap : gap + 6] if any(row)), (), ()]
    if len(header) != len(first) or any(map(looks_like_number, header)):
        return False
    fuller = sum(map(bool, header)) > max(sum(map(bool, row)) for row in rows[index:gap])
    return any(map(looks_like_number, first)) and (fuller or len(header) != len(rows[index]))


def _is_data(names: Sequence[str], columns: Rows) -> bool:
    """Whether every column of numbers has one for a name too, or every name recurs below."""
    above_numbers = (
        name
        for name, cells in zip(names, columns, strict=True)
        if name not in MISSING
        and (present := set(cells) - set(MISSING))
        and all(map(looks_like_number, present))
    )
    if (first := next(above_numbers, None)) is not None:
        return looks_like_number(first) and all(map(looks_like_number, above_numbers))
    return len(names) > 1 and all(n in cells for n, cells in zip(names, columns, strict=True))


def _notations(file: TableFile, columns: Rows, default: Notation) -> list[Notation]:
    if file.reading.decimal:
        return [cast(Notation, file.reading.decimal.value)] * len(columns)
    marks = [decimal_marks(cells) for cells in columns]
    in_file = set().union(*marks)
    usual = "," if default == "unknown" else "."

    def notation(own: set[str], cells: Sequence[str]) -> Notation:
        if own:  # in a column with both marks, one of them is a typo
            return "." if "." in own else ","
        if len(in_file) != 1:
            return default
        # Other columns are weak proof that the usual decimal mark groups thousands here.
        if usual not in in_file and any(usual in cell for cell in cells):
            return "unknown"
        return "." if "." in in_file else ","

    return list(map(notation, marks, columns))


def _filled(cells: Any) -> Array:
    return pc.not_equal(pc.utf8_trim_whitespace(cells), "").to_numpy(zero_copy_only=False)


def ends_in_totals(last: Table, every: Iterable[Table]) -> bool:
    """Whether the last row is labelled so, and adds up a column. Only then is `every` read."""
    written = {
        index: column
        for index, column in enumerate(last.columns)
        if isinstance(column, WrittenColumn) and not column.row_shape
    }
    if not any(_TOTAL.fullmatch(str(each.cell(last.count - 1))) for each in written.values()):
        return False
    row = {index: each.take(np.array([last.count - 1])) for index, each in written.items()}
    sums, terms = dict.fromkeys(row, 0.0), dict.fromkeys(row, 0)
    for chunk in every:
        for index in list(sums):
            if chunk.columns[index].kind() != "number":
                del sums[index]
                continue
            numbers = np.nan_to_num(chunk.columns[index].numbers_or_nan())
            sums[index] += numbers.sum()
            terms[index] += int(np.count_nonzero(numbers))
    return any(
        terms[index] > 2 and np.isclose(total, 2 * row[index].numbers()[0], rtol=1e-4, atol=0)
        for index, total in sums.items()
    )

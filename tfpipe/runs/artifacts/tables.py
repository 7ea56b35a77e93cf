"""Writes CSV files, and keeps their text from being run by a spreadsheet."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

from tfpipe.files import writing

HISTORY = "history.csv"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, but shows one after a quote."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def csv_lines(rows: Iterable[Iterable[object]], end: str = "\r\n") -> Iterator[str]:
    """Cells are written as they are: pass users' text through `as_text`."""
    # The writer quotes only the line breaks that it ends its own lines with, so it gets both.
    writer = csv.writer(SimpleNamespace(write=lambda line: line.removesuffix("\r\n") + end))
    return map(writer.writerow, rows)


def write_table(path: Path, header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    with writing(path) as file:
        file.writelines(line.encode() for line in csv_lines(chain([header], rows)))


def write_history(folder: Path, rows: Sequence[Mapping[str, float]]) -> None:
    if rows:
        write_table(folder / HISTORY, map(as_text, rows[0]), (row.values() for row in rows))


def read_history(folder: Path) -> list[dict[str, float]]:
    """Empty if the stage has none."""
    if not (folder / HISTORY).is_file():
        return []
    with (folder / HISTORY).open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file)
        return [{key.removeprefix("'"): float(cell) for key, cell in row.items()} for row in rows]

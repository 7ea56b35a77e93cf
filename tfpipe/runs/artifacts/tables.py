"""Writes CSV files, and keeps their text from being run by a spreadsheet."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tfpipe.files import writing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, but shows one after a quote."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def write_table(path: Path, header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    """Cells are written as they are: pass users' text through `as_text`."""
    with writing(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", newline="")
        writer = csv.writer(text)
        writer.writerow(header)
        writer.writerows(rows)
        text.detach()


HISTORY = "history.csv"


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

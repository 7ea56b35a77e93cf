"""`history.csv`: a train stage's metrics as it went."""

from __future__ import annotations

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfpipe.runs.cells import as_text, write_table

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

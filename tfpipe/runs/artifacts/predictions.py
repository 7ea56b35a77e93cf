"""What a predict stage leaves: `predictions.npz` and, where it is a table, `predictions.csv`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tfpipe.runs.artifacts.npz import Arrays, storable, write_arrays
from tfpipe.runs.artifacts.tables import as_text, write_table

MOST_COLUMNS = 1000


def write_predictions(folder: Path, outputs: Arrays, rows: int | None) -> None:
    """`rows` is None unless every output has one value per example."""
    write_arrays(folder / "predictions.npz", outputs)
    if rows is None or any(array.ndim > 2 for array in outputs.values()):
        return
    if sum(array[:1].size for array in outputs.values()) > MOST_COLUMNS:
        return
    columns: dict[str, npt.NDArray[Any]] = {}
    for label, array in outputs.items():
        if array[:1].size == 1:
            columns[label] = array.reshape(rows)
        else:
            columns |= {f"{label}[{index}]": column for index, column in enumerate(array.T)}
    lines = zip(*map(_cells, columns.values()), strict=True)
    write_table(folder / "predictions.csv", map(as_text, columns), lines)


def _cells(column: npt.NDArray[Any]) -> list[str]:
    column = storable(column)
    cells = column.astype(str).tolist()
    return list(map(as_text, cells)) if np.issubdtype(column.dtype, np.str_) else cells

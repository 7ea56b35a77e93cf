"""What a predict stage leaves: `predictions.npz` and, where it is a table, `predictions.csv`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tfpipe.runs.artifacts.npz import Arrays, storable, texts_of, write_arrays
from tfpipe.runs.artifacts.tables import as_text, write_table

MOST_COLUMNS = 1000
_CELLS_AT_ONCE = 1 << 16


def write_predictions(folder: Path, outputs: Arrays, rows: int | None) -> None:
    """`rows` is None unless every output has one value per example."""
    write_arrays(folder / "predictions.npz", outputs)
    if rows is not None and _fits_a_table(outputs):
        write_table(folder / "predictions.csv", csv_header(outputs), csv_rows(outputs))


def _fits_a_table(outputs: Arrays) -> bool:
    flat = all(array.ndim in (1, 2) for array in outputs.values())
    return flat and sum(array[:1].size for array in outputs.values()) <= MOST_COLUMNS


def csv_header(chunk: Arrays) -> list[str]:
    return [as_text(name) for label, array in chunk.items() for name in _names(label, array)]


def _names(label: str, array: npt.NDArray[Any]) -> list[str]:
    width = prod(array.shape[1:])
    return [label] if width == 1 else [f"{label}[{index}]" for index in range(width)]


def csv_rows(chunk: Arrays, escape: Callable[[str], str] = as_text) -> Iterator[list[str]]:
    step = max(_CELLS_AT_ONCE // max(sum(array[:1].size for array in chunk.values()), 1), 1)
    for start in range(0, max(map(len, chunk.values()), default=0), step):
        blocks = [_cells(array[start : start + step], escape) for array in chunk.values()]
        yield from np.hstack(blocks).tolist()


def _cells(array: npt.NDArray[Any], escape: Callable[[str], str]) -> npt.NDArray[np.object_]:
    if array.dtype.kind in "OU":
        cells = np.array(list(map(escape, texts_of(array))), object)
    else:
        cells = storable(array).astype(str).astype(object)
    return cells.reshape(len(array), -1)

"""Shared by the readers of formats that carry their own names and types."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import fields

import numpy as np

from tfpipe.data.table.columns import EXACT_IN_FLOAT64, Array
from tfpipe.errors import input_error
from tfpipe.spec.types import ReadOptions

CHUNK_BYTES = 1 << 23
CHUNK_ROWS = 1 << 15
WRITE_AGAIN = "Copy or write the file again."


def marked(cells: Array, markers: Iterable[object]) -> Array:
    """Which cells hold one of the source's `missing` values."""
    if cells.dtype == object:
        return np.isin(cells, [str(marker) for marker in markers])
    gaps = np.zeros(cells.shape, bool)
    with np.errstate(over="ignore"):
        for marker in markers:
            if not isinstance(marker, str):
                gaps |= cells == marker  # at the cells' precision, so that -99.9 matches a float32
    return gaps


def blank_missing(cells: Array, reading: ReadOptions, what: str) -> Array:
    """Turns the spec's own spellings of "no value" into the usual ones."""
    if reading.missing is None:
        return cells
    gaps = marked(cells, reading.missing.value)
    if cells.dtype == object:
        return np.where(gaps, "", cells)
    if not gaps.any():
        return cells
    if not exact_as_floats(cells[~gaps]):
        message = f"{what} has missing values among integers too large for a float"
        raise input_error(reading.missing.at, message, "Save the column as text.")
    return np.where(gaps, np.nan, cells)


def exact_as_floats(cells: Array) -> bool:
    return cells.dtype.kind == "f" or not (np.abs(cells.astype(float)) >= EXACT_IN_FLOAT64).any()


def allow_only(reading: ReadOptions, keys: tuple[str, ...], origin: str, kind: str) -> None:
    for field in fields(reading):
        given = getattr(reading, field.name)
        if given is not None and field.name not in keys:
            message = f"{field.name!r} does not apply to {origin}, which is {kind}"
            raise input_error(given.at, message, "Remove the key.")

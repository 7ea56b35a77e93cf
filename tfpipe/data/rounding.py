"""Whole numbers that a float input cannot hold, such as IDs above 2**24 in float32."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfpipe.data.columns import EXACT_IN_FLOAT64, Array, Column
from tfpipe.errors import Diagnostic
from tfpipe.spec.types import InputDecl

_EXACT_UP_TO = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": EXACT_IN_FLOAT64}


@dataclass(frozen=True)
class Rounding:
    warning: Diagnostic
    merges: bool  # different numbers became equal


def find_rounding(
    name: str, decl: InputDecl, columns: Sequence[Column], block: Array
) -> Rounding | None:
    """The worst among the columns that filled `block`, of those that hold only whole numbers."""
    limit = _EXACT_UP_TO.get(decl.dtype)
    if not (limit and block.size):
        return None
    if not (np.fmax.reduce(block, None) >= limit or np.fmin.reduce(block, None) <= -limit):
        return None
    found = filter(None, (_in_column(name, decl, column, block.dtype) for column in columns))
    return max(found, key=lambda rounding: rounding.merges, default=None)


def _in_column(
    name: str, decl: InputDecl, column: Column, dtype: np.dtype[np.generic]
) -> Rounding | None:
    cells = np.where(column.missing(), 0, column.numbers()).ravel()
    if cells.dtype.kind == "f" and ((cells != np.floor(cells)).any() or _too_large(cells)):
        return None
    rounded = cells.astype(dtype)
    with np.errstate(invalid="ignore"):  # the largest integers round up, out of their type
        changed = rounded.astype(cells.dtype) != cells
    if not changed.any():
        return None
    index, before, after = int(changed.argmax()), len(np.unique(cells)), len(np.unique(rounded))
    message = (
        f"{column.place(index)}: {int(cells[index])} becomes {int(rounded[index])}, "
        f"as the input {name!r} is {decl.dtype}"
    )
    if after < before:
        message += f", and {before:,} different numbers become {after:,}"
    hint = (
        f"{decl.dtype} holds every whole number only up to {_EXACT_UP_TO[decl.dtype]:,}. "
        "For IDs, declare the input with `dtype: int64`."
    )
    return Rounding(Diagnostic(decl.at, message, hint, "warning"), after < before)


def _too_large(cells: Array) -> bool:
    """Up there every float is whole, so the column is a measurement."""
    return bool((np.abs(cells) > EXACT_IN_FLOAT64).any())

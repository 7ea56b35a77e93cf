"""A column as an input's dtype. Floats may round; any other change of value is an error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfpipe.data.table.columns import EXACT_IN_FLOAT64, Array, Column, TypedColumn
from tfpipe.errors import Diagnostic, InputError
from tfpipe.spec.types import InputDecl

_EXACT_UP_TO = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": EXACT_IN_FLOAT64}


class MissingValueError(InputError):
    """A cell has no value where one is needed."""


def convert(column: Column, dtype: str, may_miss: bool = False) -> Array:
    if dtype == "string":
        return column.texts()
    cells = column.flags() if dtype == "bool" else column.numbers()
    missing, target = column.missing() | np.isnan(cells), numpy_dtype(dtype)
    if not (may_miss and "float" in dtype):
        refuse_missing(column, missing)
    elif missing.any():
        cells = np.where(missing, np.nan, cells)
    if target.kind in "iu":
        _check_whole(column, cells, target)
    with np.errstate(over="ignore"):
        converted = cells.astype(target, copy=False)
    hint = "Scale the column down, or give the input a wider dtype."
    column.refuse(np.isinf(converted) & ~np.isinf(cells), f"does not fit in {dtype}", hint)
    return converted


def refuse_missing(column: Column, missing: Array) -> None:
    name = column.name if column.name.isidentifier() else f"`{column.name}`"
    drop = f', or leave such rows out with where: "not isnan({name})"'
    hint = f"Fill it in{'' if column.row_shape else drop}."
    try:
        column.refuse(missing, "is a missing value", hint)
    except InputError as error:
        raise MissingValueError(*error.diagnostics) from None


def numpy_dtype(dtype: str) -> np.dtype[np.generic]:
    return np.dtype(object if dtype == "string" else dtype)


def _check_whole(column: Column, cells: Array, target: np.dtype[np.generic]) -> None:
    if cells.dtype == bool:
        return
    if cells.dtype.kind == "f":
        cells = cells.astype(np.float64, copy=False)
        hint = f"The input is {target}. Give it a float dtype, or correct the value."
        column.refuse(cells != np.floor(cells), "is not a whole number", hint)
    limits = np.iinfo(target.name)
    if cells.dtype.kind in "iu":  # NumPy 2.1 can crash on a limit that the cells cannot hold
        own = np.iinfo(cells.dtype.name)
        outside = (cells < max(limits.min, own.min)) | (cells > min(limits.max, own.max))
    else:  # as a float, `max + 1` is exact where `max` is not
        outside = (cells < limits.min) | (cells >= limits.max + 1)
    column.refuse(outside, f"does not fit in {target}", f"It holds {limits.min} to {limits.max}.")
    if cells.dtype.kind == "f" and not isinstance(column, TypedColumn):
        hint = "Write every number of the column in plain digits."
        column.refuse(np.abs(cells) >= EXACT_IN_FLOAT64, "cannot be read exactly", hint)


@dataclass(frozen=True)
class Rounding:
    warning: Diagnostic
    merges: bool  # different numbers became equal


def find_rounding(
    name: str, decl: InputDecl, columns: Sequence[Column], chunk: Array
) -> Rounding | None:
    """The worst among the columns that filled `chunk`, of those that hold only whole numbers."""
    limit = _EXACT_UP_TO.get(decl.dtype)
    if not (limit and chunk.size):
        return None
    if not (np.fmax.reduce(chunk, None) >= limit or np.fmin.reduce(chunk, None) <= -limit):
        return None
    found = filter(None, (_in_column(name, decl, column, chunk.dtype) for column in columns))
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
    """Above 2**53 every float is whole, so the column holds measurements and not IDs."""
    return bool((np.abs(cells) > EXACT_IN_FLOAT64).any())

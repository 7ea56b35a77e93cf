"""Fills one graph input from a table's columns."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from tfpipe.data.binding import pixels
from tfpipe.data.binding.convert import MissingValueError, convert, numpy_dtype
from tfpipe.data.binding.labels import class_indices, respell
from tfpipe.data.binding.padding import as_lists
from tfpipe.data.readers.folders import SUFFIXES
from tfpipe.data.table.blocks import blocks
from tfpipe.data.table.columns import Array, Column
from tfpipe.data.table.ragged import RaggedColumn
from tfpipe.data.table.table import Table
from tfpipe.errors import Diagnostic, InputError, Position, input_error, listing
from tfpipe.spec.schema.messages import written_shape
from tfpipe.spec.types import DataSource, InputDecl, Scalar, Shape
from tfpipe.wording import counted

_FEW_COLUMNS = 16


@dataclass(frozen=True, kw_only=True)
class MissingNumber(Diagnostic):
    """A missing value in a float input, which an imputing layer could accept."""

    input: str


def columns_of(name: str, source: DataSource, table: Table) -> list[Column]:
    if binding := source.inputs.get(name):
        found = [c for each in binding.columns for c in table.matching(each.value, each.at)]
        if binding.pad:
            return found
        return [respell(_regular(column), binding.spellings) for column in found]
    advice = f"To fill the input {name!r} from another column, add inputs: {{{name}: COLUMN}}."
    if name in SUFFIXES and source.path and source.path.value.is_dir() and not source.read_as:
        advice += f" If each file of the folder is one row, set read_as: {name}."
    return [_regular(table.column(name, source.at, advice))]


def _regular(column: Column) -> Column:
    if isinstance(column, RaggedColumn):
        column.refuse_use()
    return column


def list_column(name: str, source: DataSource, table: Table) -> RaggedColumn:
    """The column of a binding with `pad`."""
    binding, (first, *others) = source.inputs[name], columns_of(name, source, table)
    if others:
        message = f"'pad' needs one column, but the input {name!r} has {len(others) + 1}"
        raise input_error(binding.at, message, "Name the column of the lists.")
    lists = as_lists(first)
    return replace(lists, items=respell(lists.items, binding.spellings))


def label_column(name: str, source: DataSource, table: Table) -> Column:
    first, *others = columns_of(name, source, table)
    if others:
        message = f"'classes' needs one column, but the input {name!r} has {len(others) + 1}"
        raise input_error(source.inputs[name].at, message, "Name the column of the labels.")
    return first


def image_column(name: str, decl: InputDecl, source: DataSource, table: Table) -> Column | None:
    first, *others = columns_of(name, source, table)
    binding = source.inputs.get(name)
    if binding and binding.pad:
        return None
    if not (binding and binding.pixels):
        return first if not others and pixels.holds_images(first, decl) else None
    as_numbers = replace(decl, dtype="uint8") if decl.dtype == "bool" else decl
    if others or not pixels.holds_images(first, as_numbers):
        raise input_error(
            binding.pixels.at,
            f"`pixels` is for images, and the input {name!r} does not read any",
            "Bind one column of images to a numeric input of shape [height, width], "
            "or remove `pixels`.",
        )
    return first


def fill(
    name: str,
    decl: InputDecl,
    source: DataSource,
    columns: list[Column],
    classes: tuple[Scalar, ...] | None,
    may_miss: bool,
) -> Array:
    at = source.inputs[name].at if name in source.inputs else decl.at
    shape = _row_shape(name, decl.shape, columns, at)
    if classes is None and len(columns) > _FEW_COLUMNS and not any(c.row_shape for c in columns):
        with suppress(InputError):  # column by column, the mistake is found again, and placed
            return _in_blocks(columns, decl.dtype, may_miss).reshape(-1, *shape)
    arrays = [
        _converted(name, each, decl.dtype, may_miss)
        if classes is None
        else class_indices(each, classes, decl.dtype)
        for each in columns
    ]
    count = len(arrays[0])
    flat = [array.reshape(count, -1) for array in arrays]
    return (flat[0] if len(flat) == 1 else np.hstack(flat)).reshape(count, *shape)


def _in_blocks(columns: list[Column], dtype: str, may_miss: bool) -> Array:
    cells = np.empty((len(columns[0].row_numbers), len(columns)), numpy_dtype(dtype))
    for places, block in blocks(columns):
        cells[:, places] = convert(block, dtype, may_miss).reshape(len(places), -1).T
    return cells


def _converted(name: str, column: Column, dtype: str, may_miss: bool) -> Array:
    try:
        return convert(column, dtype, may_miss)
    except MissingValueError as error:
        if "float" not in dtype:
            raise
        [gap] = error.diagnostics
        raise InputError(MissingNumber(gap.at, gap.message, gap.hint, input=name)) from None


def _row_shape(name: str, wanted: Shape, columns: list[Column], at: Position) -> tuple[int, ...]:
    """The declared shape, with its unknown axes taken from the data."""
    size = sum(prod(column.row_shape) for column in columns)
    given = columns[0].row_shape if len(columns) == 1 else (size,)
    if shape := _resolve_shape(given, wanted):
        return shape
    if size == 1 and not wanted:
        return ()
    names = listing((repr(column.name) for column in columns), most=4)
    if len(columns) == 1 and given:
        offer = f"each row of {names} has the shape {written_shape(given)}"
    else:
        offer = f"it gets {counted(size, 'value')} a row, from {names}"
    raise input_error(
        at,
        f"the input {name!r} has the shape {written_shape(wanted)}, but {offer}",
        f"Declare it with shape: {written_shape(given)}, or bind other columns.",
    )


def _resolve_shape(given: tuple[int, ...], wanted: Shape) -> tuple[int, ...] | None:
    if len(given) == len(wanted) and all(
        want in (None, have) for have, want in zip(given, wanted, strict=True)
    ):
        return given
    free = prod(given) // (prod(size for size in wanted if size is not None) or 1)
    shape = tuple(free if size is None else size for size in wanted)
    if wanted.count(None) > 1 or prod(shape) != prod(given):
        return None
    # Filling [32, 32, 3] from [3, 32, 32] would scramble an image.
    before, after = ([size for size in each if size != 1] for each in (given, shape))
    return shape if before == after or min(len(before), len(after)) <= 1 else None

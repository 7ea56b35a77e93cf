"""Parquet, whose columns say what they hold. Rows count from 1."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfpipe.data.readers.tables.file import TableFile
from tfpipe.data.readers.tables.parquet_batches import Batches, open_parquet
from tfpipe.data.readers.typed import marked
from tfpipe.data.table.columns import Array, Column, TypedColumn, UnusableColumn
from tfpipe.data.table.ragged import RaggedColumn
from tfpipe.data.table.table import Table


class _UnevenError(Exception):
    """Carries the index of the first row whose list has another length."""


def read_parquet(file: TableFile) -> Iterator[Table]:
    file.allow_only("Parquet")
    with file.open() as content:
        try:
            yield from _tables(file, content)
        except (OSError, UnicodeError) as error:  # Arrow raises these too for what it cannot decode
            raise file.damaged(error) from None


def _tables(file: TableFile, content: IO[bytes]) -> Iterator[Table]:
    reader = open_parquet(content)
    fields = list(_column_names(reader.schema_arrow))
    used = [field for field, names in fields if any(map(file.uses, names))]
    batches = Batches(file, content, reader, used)
    shapes, done = _shapes(batches), 0
    for batch in batches:
        numbers = np.arange(done, done + batch.num_rows) + 1
        done += batch.num_rows
        read = dict(_flattened(batch))
        columns = [
            _column(file, name, read[name], numbers, shapes.get(name, ()))
            if name in read
            else UnusableColumn(name, file.origin, numbers, file.at, f"{name!r} was not read")
            for _, names in fields
            for name in names
        ]
        yield Table(file.origin, columns)
    if done != reader.metadata.num_rows:
        raise file.damaged(f"it promises {reader.metadata.num_rows:,} rows, and holds {done:,}")


def batch_columns(file: TableFile, batch: Any, numbers: Array) -> list[Column]:
    """Of a batch that is in memory, and stands alone."""
    shapes = _shapes([batch])
    return [_column(file, n, cells, numbers, shapes.get(n, ())) for n, cells in _flattened(batch)]


def _column_names(schema: Any) -> Iterator[tuple[str, list[str]]]:
    """Each field, with the columns that it gives."""
    for field in schema:
        if pa.types.is_struct(field.type):
            empty = pa.RecordBatch.from_pylist([], pa.schema([field]))
            yield field.name, [name for name, _ in _flattened(empty)]
        else:
            yield field.name, [field.name]


def _flattened(batch: Any) -> Iterator[tuple[str, Any]]:
    """The field `b` of a struct `a` is the column `a.b`."""
    table = pa.Table.from_batches([batch])
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    for name, cells in zip(table.column_names, table.columns, strict=True):
        yield name, cells.combine_chunks()


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _shapes(batches: Iterable[Any]) -> dict[str, tuple[int, ...]]:
    """The shape of each list column, from its first row that is not null."""
    shapes: dict[str, tuple[int, ...]] = {}
    for batch in batches:
        lists = {name: cells for name, cells in _flattened(batch) if _is_list(cells.type)}
        for name, cells in lists.items():
            if name not in shapes and len(present := cells.drop_null()):
                shapes[name] = _shape(present[0].as_py())
        if len(shapes) == len(lists):
            break
    return shapes


def _shape(value: Any) -> tuple[int, ...]:
    return (len(value), *_shape(value[0] if value else None)) if isinstance(value, list) else ()


def _column(
    file: TableFile, name: str, cells: Any, numbers: Array, shape: tuple[int, ...]
) -> Column:
    try:
        flat = _plain(_items(cells, shape))
    except _UnevenError as uneven:
        place = f"{file.origin}, row {numbers[uneven.args[0]]}, column {name!r}"
        cause = f"{place}: the shape is not {list(shape)}, as that of the first list is"
        inner = cells.flatten()
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        first = next((item.as_py() for item in inner if item.is_valid), None)
        items = _column(file, name, inner, np.repeat(numbers, lengths), _shape(first))
        if not isinstance(items, UnusableColumn):
            return RaggedColumn.of(items, lengths, numbers, cause)
        return UnusableColumn(name, file.origin, numbers, file.at, cause)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        cause = f"{file.origin}, column {name!r}: {cells.type} is neither numbers nor text"
        return UnusableColumn(name, file.origin, numbers, file.at, cause)
    is_text = pa.types.is_string(flat.type)
    filler = "" if is_text else pa.scalar(0).cast(flat.type)
    values = flat.fill_null(filler).to_numpy(zero_copy_only=False)
    absent = flat.is_null().to_numpy(zero_copy_only=False)
    if file.also_missing:
        absent = absent | marked(values, file.also_missing)
    whole = (len(numbers), *shape)
    marks = absent.reshape(whole) if absent.any() else None
    return TypedColumn(name, file.origin, numbers, file.at, values.reshape(whole), marks)


def _items(cells: Any, shape: tuple[int, ...]) -> Any:
    """The items of lists in row-major order. A null list is all nulls."""
    rows = len(cells)
    for size in shape:
        lengths = pc.list_value_length(cells).fill_null(size).to_numpy()
        if (uneven := lengths != size).any():
            raise _UnevenError(int(np.argmax(uneven)) * rows // len(cells))
        valid = np.repeat(cells.is_valid().to_numpy(zero_copy_only=False), size)
        cells = cells.flatten()
        if not valid.all():
            cells = cells.take(pa.array(np.cumsum(valid) - 1, mask=~valid))
    return cells


def _plain(cells: Any) -> Any:
    """As numbers, flags or text. Dates and times become ISO text, as in a CSV."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    kind = cells.type
    if pa.types.is_decimal(kind):  # through text, which rounds to the nearest float
        return cells.cast(pa.string()).cast(pa.float64())
    if pa.types.is_float16(kind):
        return cells.cast(pa.float32())
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return cells
    text = cells.cast(pa.string())
    if pa.types.is_temporal(kind):
        return pc.replace_substring_regex(text, r"\.0+($|[Z+-])", r"\1")
    return text

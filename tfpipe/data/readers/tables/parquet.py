"""Parquet, whose columns say what they hold. Rows count from 1."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from tfpipe.data.readers.arrow import arrow_columns, flattened, list_shapes
from tfpipe.data.readers.tables.file import TableFile
from tfpipe.data.readers.tables.parquet_batches import Batches, open_parquet
from tfpipe.data.table.columns import UnusableColumn
from tfpipe.data.table.table import Table


def read_parquet(file: TableFile) -> Iterator[Table]:
    file.allow_only("Parquet")
    with file.open() as content:
        try:
            yield from _tables(file, content)
        except (OSError, UnicodeError) as error:  # Arrow raises these too for what it cannot decode
            raise file.damaged(error) from None


def _tables(file: TableFile, content: IO[bytes]) -> Iterator[Table]:
    reader = open_parquet(content)
    fields = [(field.name, _column_names(field)) for field in reader.schema_arrow]
    used = [field for field, names in fields if any(map(file.uses, names))]
    batches = Batches(file, content, reader, used)
    shapes = {} if batches.are_numbers else list_shapes(batches)
    is_used, done = set(used), 0
    for batch in batches:
        numbers = np.arange(done, done + batch.num_rows) + 1
        done += batch.num_rows
        read = iter(arrow_columns(batch, file.origin, file.at, numbers, file.also_missing, shapes))
        columns = [
            next(read)
            if field in is_used
            else UnusableColumn(name, file.origin, numbers, file.at, f"{name!r} was not read")
            for field, names in fields
            for name in names
        ]
        yield Table(file.origin, columns)
    if done != reader.metadata.num_rows:
        raise file.damaged(f"it promises {reader.metadata.num_rows:,} rows, and holds {done:,}")


def _column_names(field: Any) -> list[str]:
    if not isinstance(field.type, pa.StructType | pa.BaseExtensionType):
        return [field.name]
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, field.type)], schema=pa.schema([field]))
    return [name for name, _ in flattened(empty)]

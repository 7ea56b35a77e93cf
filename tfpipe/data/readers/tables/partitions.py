"""Folders of tables as Hive and Spark lay them out: `year=2024/part-0.parquet`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from tfpipe.data.table.columns import WrittenColumn
from tfpipe.data.table.table import Table
from tfpipe.spec.types import ReadOptions

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partitions_of(file: Path) -> dict[str, str]:
    """Of two folders with one key, the inner counts."""
    pairs = (folder.partition("=") for folder in file.parent.parts)
    return {
        _decoded(key): "" if value == _NULL else _decoded(value)
        for key, sign, value in pairs
        if key and sign
    }


def with_partitions(tables: Iterable[Table], file: Path, reading: ReadOptions) -> Iterator[Table]:
    values, missing = partitions_of(file), reading.missing.value if reading.missing else ()
    for table in tables:
        if values and table.columns:
            first = table.columns[0]
            place, count = (table.origin, first.row_numbers, first.at), len(first.row_numbers)
            columns = [
                WrittenColumn(key, *place, pa.repeat(value, count), also_missing=missing)
                for key, value in values.items()
            ]
            table = replace(table, partitions=columns)
        yield table


def _decoded(text: str) -> str:
    return unquote(text.encode(errors="replace"))

"""A mapping of columns or a data frame, as a source whose Python function has returned it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfpipe.data.readers.python import save_rows
from tfpipe.data.readers.python.batches import to_batches
from tfpipe.errors import Position, input_error, listing
from tfpipe.spec.types import DataSource, InputDecl, PythonCall


class _InMemory(PythonCall):
    def __str__(self) -> str:
        return "the data"


def in_memory_source(
    data: Any, source: DataSource, inputs: Mapping[str, InputDecl], at: Position
) -> DataSource:
    call = _InMemory(function="data", at=at)
    source = replace(source, python=call)
    if isinstance(data, Mapping):
        data = _rows_of(data)
    elif not (hasattr(data, "columns") or hasattr(data, "__arrow_c_stream__")):
        hint = "Give a path, a mapping from column names to their values, or a data frame."
        raise input_error(None, f"the data is a {type(data).__name__}, with no column names", hint)
    call.result.rows = save_rows(to_batches(data, source, inputs), source, Path.cwd())
    return source


def _rows_of(columns: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    lengths = {}
    for name, cells in columns.items():
        with suppress(TypeError):
            if not isinstance(cells, str | bytes):
                lengths[name] = len(cells)
        if name not in lengths:
            hint = f"For one row, write {{{name!r}: [value]}}."
            raise input_error(None, f"the column {name!r} is one value, not a list of them", hint)
    if len(set(lengths.values())) > 1:
        sizes = listing(f"{name!r} has {length:,}" for name, length in lengths.items())
        raise input_error(None, f"the columns differ in their number of rows: {sizes}")
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))

"""Decides whether files are tables, or are each one row."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from tfpipe.data.readers.folders import commonest_kind, is_notice, kind_of
from tfpipe.data.readers.tables import TableReader
from tfpipe.errors import InputError
from tfpipe.spec.types import DataSource

_FILES_SAMPLED = 16
_OWN_COLUMNS = {"text", "audio", "image", "label", "name"}


def kind_of_rows(files: Sequence[Path], tables: Sequence[Path], source: DataSource) -> str | None:
    """Text, audio or image, or None for tables. `tables` are the files that might be such."""
    kind = commonest_kind(files)
    if kind is None:
        return None
    if kind != "text":
        tables = [file for file in tables if kind_of(file) in (None, "text")]
        tables = [file for file in tables if not is_notice(file)]
    if any(kind_of(file) != "text" for file in tables):
        return None
    return None if tables and _are_tables(tables, source) else kind


def _are_tables(files: Sequence[Path], source: DataSource) -> bool:
    """A .txt file may be either. Tables have rows, under the same columns."""
    keys = {key for key, value in vars(source.reading).items() if value}
    bound = {column.casefold() for name in source.inputs for column in source.columns_for(name)}
    if len(files) == 1 or keys - {"encoding"} or bound - _OWN_COLUMNS:
        return True
    headers: list[frozenset[str]] = []
    with_rows: list[frozenset[str]] = []
    for file in islice(files, _FILES_SAMPLED):
        try:
            first = next(TableReader()(file, file.name, source.at, source.reading))
        except InputError:
            continue
        headers.append(names := frozenset(first.names))
        with_rows += [names] if first.count else []
    if any(headers.count(names) > 1 for names in with_rows):
        return True
    if len(files) > _FILES_SAMPLED:  # perhaps the rows come later
        return len(headers) == _FILES_SAMPLED and len(set(headers)) == 1 and len(headers[0]) > 1
    return len(with_rows) == 1 and len(headers) == len(files) and "text" not in bound

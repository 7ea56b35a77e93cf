"""A Parquet file's used columns, in batches of bounded size. The stored size says little."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from tfpipe.data.limits import ROW_BYTES
from tfpipe.data.readers.tables.file import CHUNK_BYTES, TableFile, chunk_bytes
from tfpipe.data.table.columns import Array

_PROBE_ROWS, _MOST_ROWS = 64, 1 << 16
_SMALL_COLUMN = 1 << 25  # bytes in one row group


def open_parquet(content: IO[bytes], **options: Any) -> Any:
    return pyarrow.parquet.ParquetFile(
        content, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True, **options
    )


class Batches:
    """Text stays a dictionary until its length is known, as one long text can fill every row."""

    def __init__(self, file: TableFile, content: IO[bytes], whole: Any, used: Sequence[str]):
        self._file, self._used, names = file, list(dict.fromkeys(used)), set(used)
        self._schema = pa.schema([field for field in whole.schema_arrow if field.name in names])
        self._bytes = chunk_bytes(CHUNK_BYTES, len(used))
        self.are_numbers = all(map(pa.types.is_primitive, self._schema.types))
        self._coded = [] if self.are_numbers else self._dictionary_columns(whole)
        self._reader = whole
        if self._coded:
            self._reader = open_parquet(
                content, metadata=whole.metadata, read_dictionary=self._coded
            )

    def __iter__(self) -> Iterator[Any]:
        if self.are_numbers and self._reader.metadata.num_rows:
            yield from self._read(min(self._bytes // (8 * len(self._used) + 1) + 1, _MOST_ROWS))
            return
        if (probe := next(self._read(_PROBE_ROWS), None)) is None:
            yield pa.RecordBatch.from_pylist([], self._schema)
            return
        rows = self._bytes * probe.num_rows // max(int(_row_bytes(probe).sum()), 1)
        done, most = 0, ROW_BYTES.most(self._file.at)
        for batch in self._read(min(max(rows, 1), _MOST_ROWS)):
            sizes = _row_bytes(batch)
            if (long := np.flatnonzero(sizes > most)).size:
                subject = f"{self._file.origin}, row {done + long[0] + 1}: the row"
                raise ROW_BYTES.error(self._file.at, subject)
            _, starts = np.unique(np.cumsum(sizes) // (2 * self._bytes), return_index=True)
            for start, end in zip(starts, [*starts[1:], len(sizes)], strict=True):
                yield self._decoded(batch.slice(start, end - start))
            done += batch.num_rows

    def _read(self, rows: int) -> Iterator[Any]:
        return iter(self._reader.iter_batches(rows, columns=self._used, use_threads=False))

    def _decoded(self, batch: Any) -> Any:
        for name in self._coded:
            for index in batch.schema.get_all_field_indices(name):
                if pa.types.is_dictionary((cells := batch.column(index)).type):
                    batch = batch.set_column(index, name, cells.dictionary_decode())
        return batch

    def _dictionary_columns(self, whole: Any) -> list[str]:
        """Refuses, unread, a column whose average cell is too long."""
        metadata = whole.metadata
        coded = {field.name for field in self._schema if _is_text(field.type)}
        leaves = [
            (index, path)
            for index in range(metadata.num_columns)
            if (column := metadata.schema.column(index)).physical_type == "BYTE_ARRAY"
            and ((path := column.path) in coded or path.partition(".")[0] in self._used)
        ]
        for number in range(metadata.num_row_groups if leaves else 0):
            _check_metadata(whole, number, [index for index, _ in leaves])
            group = metadata.row_group(number)
            for index, path in leaves:
                chunk = group.column(index)
                size = chunk.total_uncompressed_size // max(group.num_rows, 1)
                ROW_BYTES.check(size, self._file.at, f"{self._file.origin}: a cell of {path!r}")
                if not _is_cheap_as_dictionary(chunk):
                    coded.discard(path)
        return sorted(coded)


def _check_metadata(whole: Any, group: int, columns: list[int]) -> None:
    """On damage, `RowGroupMetaData.column` aborts the process, while a read of no rows raises."""
    next(whole.reader.iter_batches(0, [group], column_indices=columns, use_threads=False), None)


def _is_cheap_as_dictionary(chunk: Any) -> bool:
    """Not where the writer gave up on its dictionary: Arrow would hold every distinct text."""
    if not chunk.has_dictionary_page:
        return False
    page = chunk.data_page_offset - chunk.dictionary_page_offset
    small = chunk.total_uncompressed_size <= _SMALL_COLUMN
    return bool(small or 2 * page >= chunk.total_compressed_size)


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _row_bytes(batch: Any) -> Array:
    """Once decoded. Exact for text, and the batch's average for other columns."""
    sizes, shared = np.zeros(batch.num_rows, np.int64), 0
    for cells in batch.columns:
        if pa.types.is_dictionary(cells.type) and _is_text(cells.type.value_type):
            lengths = pc.binary_length(cells.dictionary).take(cells.indices)
        elif _is_text(cells.type):
            lengths = pc.binary_length(cells)
        else:
            shared += cells.nbytes
            continue
        sizes += lengths.fill_null(0).to_numpy() + 4
    return sizes + shared // max(batch.num_rows, 1)

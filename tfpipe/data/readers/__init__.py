"""Chooses the reader for each file of a source."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tfpipe.data.readers import folders, npz, tfrecord
from tfpipe.data.readers.folders import FileRows
from tfpipe.data.readers.python import read_saved_rows
from tfpipe.data.readers.tables import TableReader, jsonl, parquet, workbook
from tfpipe.data.readers.values import read_values
from tfpipe.data.table.table import Table, found_by
from tfpipe.errors import Position, cannot_read, input_error
from tfpipe.spec.types import DataSource, ReadOptions

# A reader takes the file, its name in messages, its place in the spec, and the reading keys.
Reader = Callable[[Path, str, Position, ReadOptions], Iterator[Table]]

_READERS: dict[tuple[str, ...], Reader] = {
    (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".gz"): TableReader(),
    (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz"): TableReader(jsonl.read_jsonl),
    (".parquet", ".pq", ".parquet.gz", ".pq.gz"): TableReader(parquet.read_parquet),
    (".xlsx", ".xlsm", ".xlsx.gz", ".xlsm.gz"): TableReader(workbook.read_workbook),
    tfrecord.SUFFIXES: tfrecord.read_tfrecord,
    (".npz",): npz.read_npz,
    (".npy",): npz.read_npy,
}


@dataclass(frozen=True)
class Shard:
    """One file, files that are each a row, or the values in the spec."""

    path: Path | None
    origin: str
    at: Position
    part: str | None = None
    files: FileRows | None = None

    @property
    def folder(self) -> Path:
        """What the paths in its cells start from."""
        if self.path is None:
            return self.at.source.folder
        return self.path if self.files else self.path.parent


def read_shard(
    shard: Shard, source: DataSource, inputs: Iterable[str] | None = None
) -> Iterator[Table]:
    """Given the `inputs` to fill, a table's other columns may be left unread."""
    if source.python:
        yield from read_saved_rows(source, shard.origin)
        return
    if shard.path is None:
        yield read_values(source.values or {}, shard.origin)
        return
    if shard.files:
        yield from folders.read_rows(shard.files, shard.origin, shard.at, source.reading)
        return
    reader = reader_for(shard.path)
    if reader is npz.read_npz:
        bound = [column for name in sorted(source.inputs) for column in source.columns_for(name)]
        reader = partial(npz.read_npz, bound=bound)
    elif reader is None:
        if folders.kind_of(shard.path) == "image":
            hint = "Name a folder or a glob of images, or a table that lists them."
            raise input_error(shard.at, f"{shard.origin} is one image, and no source of rows", hint)
        reader = TableReader()
    if inputs is not None and isinstance(reader, TableReader):
        reader = replace(reader, uses=found_by(source.columns_used(inputs)))
    try:
        yield from reader(shard.path, shard.origin, shard.at, source.reading)
    except OSError as error:
        raise cannot_read(shard.at, shard.origin, error) from None


def read_table(path: Path, origin: str, at: Position, reading: ReadOptions) -> Iterator[Table]:
    """Reads a file that has to be a table, whatever its suffix."""
    reader = reader_for(path)
    return (reader if isinstance(reader, TableReader) else TableReader())(path, origin, at, reading)


def reader_for(path: Path) -> Reader | None:
    """By the longest suffix that is known, as in `a.tfrecord.gz` or `a.tfrecord-00001-of-00008`."""
    name = path.name.lower()
    if any(suffix.partition("-")[0] in tfrecord.SUFFIXES for suffix in Path(name).suffixes[-2:]):
        return tfrecord.read_tfrecord
    known = {s: read for suffixes, read in _READERS.items() for s in suffixes if name.endswith(s)}
    return known[max(known, key=len)] if known else None

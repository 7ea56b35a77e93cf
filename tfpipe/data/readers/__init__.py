"""Finds the files of a source, and chooses the reader for each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tfpipe.data.readers import images, npz, tfrecord
from tfpipe.data.readers.tables import TableReader, jsonl, parquet, workbook
from tfpipe.data.readers.values import read_values
from tfpipe.data.table.table import Table
from tfpipe.errors import Diagnostic, Position, cannot_read, input_error, listing, nearest
from tfpipe.spec.paths import files_in, matches
from tfpipe.spec.types import DataSource, Located, ReadOptions
from tfpipe.wording import counted, shown_path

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
    """One file, one folder of images, or the values in the spec."""

    path: Path | None
    origin: str
    at: Position
    part: str | None = None
    is_image_folder: bool = False

    @property
    def folder(self) -> Path:
        """What the paths in its cells start from."""
        if self.path is None:
            return self.at.source.folder
        return self.path if self.is_image_folder else self.path.parent


def list_shards(source: DataSource) -> tuple[list[Shard], tuple[Diagnostic, ...]]:
    """In order of part and path, with notes on the files that are passed over."""
    if source.values is not None:
        return [Shard(None, f"the source {source.name!r}", source.at)], ()
    shards, notes = [], []
    for part, path in source.paths:
        try:
            found, strays = _find(path, part)
        except OSError as error:
            raise cannot_read(path.at, shown_path(path.value), error) from None
        shards += found
        if strays:
            names = listing((repr(shown_path(stray)) for stray in strays), most=3)
            count = counted(len(strays), "stray file")
            notes.append(Diagnostic(path.at, f"skipped {count}: {names}", severity="note"))
    _refuse_overlap(shards)
    return shards, tuple(notes)


def read_shard(shard: Shard, source: DataSource) -> Iterator[Table]:
    if shard.path is None:
        yield read_values(source.values or {}, shard.origin)
        return
    reader = images.read_image_folder if shard.is_image_folder else _reader(shard.path)
    if reader is npz.read_npz:
        bound = [column for name in sorted(source.inputs) for column in source.columns_for(name)]
        reader = partial(npz.read_npz, bound=bound)
    elif reader is None:
        is_image = shard.path.suffix.lower() in images.SUFFIXES
        reader = images.refuse_loose_image if is_image else TableReader()
    try:
        yield from reader(shard.path, shard.origin, shard.at, source.reading)
    except OSError as error:
        raise cannot_read(shard.at, shard.origin, error) from None


def read_table(path: Path, origin: str, at: Position, reading: ReadOptions) -> Iterator[Table]:
    """Reads a file that has to be a table, whatever its suffix."""
    reader = _reader(path)
    return (reader if isinstance(reader, TableReader) else TableReader())(path, origin, at, reading)


def _reader(path: Path) -> Reader | None:
    """By the longest suffix that is known, as in `a.tfrecord.gz` or `a.tfrecord-00001-of-00008`."""
    name = path.name.lower()
    if any(suffix.partition("-")[0] in tfrecord.SUFFIXES for suffix in Path(name).suffixes[-2:]):
        return tfrecord.read_tfrecord
    known = {s: read for suffixes, read in _READERS.items() for s in suffixes if name.endswith(s)}
    return known[max(known, key=len)] if known else None


def _find(named: Located[Path], part: str | None) -> tuple[list[Shard], list[Path]]:
    path, at = named.value, named.at
    if not (found := matches(path)):
        close = nearest(path.name, (sibling.name for sibling in path.parent.glob("*")))
        hint = f"Did you mean {close[0]!r}?" if close else "A path starts from the spec's folder."
        raise input_error(at, f"{shown_path(path)} does not exist", hint)
    chosen: list[Path] = []
    strays: list[Path] = []
    for each in found:
        if not each.is_dir():
            chosen.append(each)
        elif images.is_image_folder(each):
            chosen.append(each)
            strays += images.strays(each)
        else:
            # Spark and Hadoop leave markers such as _SUCCESS beside the data.
            inside = [file for file in files_in(each) if not file.name.startswith("_")]
            known = dict.fromkeys([file for file in inside if _reader(file)] or inside)
            chosen += known
            strays += [file for file in inside if file not in known]
    if not chosen:
        raise input_error(at, f"{shown_path(path)} holds no files")
    return [Shard(p, shown_path(p), at, part, p.is_dir()) for p in dict.fromkeys(chosen)], strays


def _refuse_overlap(shards: list[Shard]) -> None:
    parts: dict[Path | None, str | None] = {}
    for shard in shards:
        other = parts.setdefault(shard.path and shard.path.resolve(), shard.part)
        if other != shard.part:
            message = f"{shard.origin} is in the parts {other!r} and {shard.part!r}"
            raise input_error(shard.at, message, "Give each file to one part.")

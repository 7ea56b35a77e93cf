"""Every file that a source reads: those of its globs and folders, and those that it names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from tfpipe.data.chunks import kept_rows
from tfpipe.data.fingerprint.hashes import Entry, digest_values, may_name_files, of_file
from tfpipe.data.fingerprint.partitions import partitions_read
from tfpipe.data.readers import Shard, read_shard
from tfpipe.data.readers.python import saved_rows
from tfpipe.data.readers.shards import list_shards
from tfpipe.data.row_files import file_columns, paths_in
from tfpipe.runs.cache.input_hashes import InputHashes
from tfpipe.spec.types import DataSource, InputDecl


def files_read(
    source: DataSource, inputs: Mapping[str, InputDecl], hashes: InputHashes
) -> Iterator[Entry]:
    for shard in list_shards(source)[0]:
        yield from ((shard.part, entry) for entry in _entries(shard, source, inputs, hashes))


def _entries(
    shard: Shard, source: DataSource, inputs: Mapping[str, InputDecl], hashes: InputHashes
) -> Iterator[object]:
    if source.python:
        yield saved_rows(source).sha256
    elif shard.path is None:
        yield digest_values(source.values or {})
    elif shard.files:
        if source.paired:
            yield [*shard.files.columns]
        for table in read_shard(shard, source):
            if shard.files.labels:
                yield table.column("label", shard.at).texts().tolist()
            for name in shard.files.columns:
                for path in paths_in(table.column(name, shard.at), shard.folder):
                    yield path.name, _content(path, hashes)
        return
    else:
        yield of_file(shard.path, shard.at, hashes)
        yield from partitions_read(shard, source, inputs).items()
    if may_name_files(source, inputs):
        yield from (_content(path, hashes) for path in _named(shard, source, inputs))


def _content(path: Path, hashes: InputHashes) -> str | None:
    """Files that cannot be read are listed, or skipped, when the source is opened."""
    try:
        return hashes.of_file(path) if path.is_file() else None
    except (OSError, ValueError):
        return None


def _named(shard: Shard, source: DataSource, inputs: Mapping[str, InputDecl]) -> Iterator[Path]:
    found: dict[tuple[str, str], list[Path]] = {}
    for table in read_shard(shard, source, inputs):
        kept = table.take(kept_rows(table, source).nonzero()[0])
        if not kept.count:
            continue
        for name, decl in sorted(inputs.items()):
            for _, column in file_columns(kept, shard, source, {name: decl}):
                found.setdefault((name, column.name), []).extend(paths_in(column, shard.folder))
        if not (found or source.read_as):
            break
    for paths in found.values():
        yield from paths

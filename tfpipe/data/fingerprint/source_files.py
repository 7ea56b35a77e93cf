"""Every file that a source reads: those of its globs and folders, and the images that it names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from tfpipe.data.binding import pixels
from tfpipe.data.binding.inputs import image_column
from tfpipe.data.chunks import kept_rows
from tfpipe.data.fingerprint.hashes import Entry, content_of, digest_values, of_file
from tfpipe.data.readers import Shard, list_shards, read_shard
from tfpipe.data.windows import one_row_of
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
    if shard.path is None:
        yield digest_values(source.values or {})
    elif shard.is_image_folder:
        for table in read_shard(shard, source):
            yield table.column("label", shard.at).texts().tolist()
            for path in pixels.files(table.column("image", shard.at), shard.folder):
                yield path.name, content_of(path, shard.at, hashes)
        return
    else:
        yield of_file(shard.path, shard.at, hashes)
    for path in _images(shard, source, inputs):
        yield content_of(path, shard.at, hashes)


def _images(shard: Shard, source: DataSource, inputs: Mapping[str, InputDecl]) -> Iterator[Path]:
    rows = {name: one_row_of(name, decl, source) for name, decl in sorted(inputs.items())}
    possible = {name: decl for name, decl in rows.items() if len(decl.shape) > 1}
    if not possible:
        return
    found: dict[str, list[Path]] = {name: [] for name in possible}
    for table in read_shard(shard, source):
        kept = table.take(kept_rows(table, source).nonzero()[0])
        if not kept.count:
            continue
        columns = {name: image_column(name, decl, source, kept) for name, decl in possible.items()}
        if not any(columns.values()):
            break
        for name, column in columns.items():
            found[name] += pixels.files(column, shard.folder) if column else ()
    for paths in found.values():
        yield from paths

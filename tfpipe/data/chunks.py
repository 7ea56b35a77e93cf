"""A source's rows in chunks of bounded size, all with the same columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tfpipe.data.readers import Shard, read_shard
from tfpipe.data.table.columns import Array
from tfpipe.data.table.table import Table
from tfpipe.data.table.where import row_mask
from tfpipe.errors import input_error, listing
from tfpipe.spec.types import DataSource


def read_chunks(
    shards: Sequence[Shard], source: DataSource, inputs: Sequence[str] | None = None
) -> Iterator[tuple[int, Table]]:
    """Each chunk, with the index of its shard."""
    names: list[str] = []
    first = ""
    for index, shard in enumerate(shards):
        for table in read_shard(shard, source, inputs):
            if not table.count:
                continue
            if not names:
                names, first = table.names, table.origin
            yield index, table if table.names == names else _reordered(table, names, first, shard)


def kept_rows(table: Table, source: DataSource) -> Array:
    """A boolean mask of the rows that `where` keeps."""
    if source.where is None:
        return np.ones(table.count, bool)
    with np.errstate(all="ignore"):
        return row_mask(source.where, table)


def _reordered(table: Table, names: list[str], first: str, shard: Shard) -> Table:
    """A glob over columns has to find them in one order in every file."""
    if sorted(table.names) == sorted(set(names)) and len(table.names) == len(names):
        by_name = dict(zip(table.names, table.columns, strict=True))
        return replace(table, columns=[by_name[name] for name in names])
    lacks = [repr(name) for name in names if name not in table.names]
    adds = [repr(name) for name in table.names if name not in names]
    causes = [f"{verb} {listing(c, 4)}" for verb, c in (("lacks", lacks), ("adds", adds)) if c]
    raise input_error(
        shard.at,
        f"{table.origin} has other columns than {first}: "
        f"it {' and '.join(causes) or 'repeats a name'}",
        "The files of a source have the same columns. Leave it out, or give it its own source.",
    )

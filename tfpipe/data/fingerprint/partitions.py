"""The folder names that a source reads as columns."""

from __future__ import annotations

from collections.abc import Iterable

from tfpipe.data.readers import Shard, read_shard
from tfpipe.data.readers.tables.partitions import partitions_of
from tfpipe.spec.types import DataSource


def partitions_read(shard: Shard, source: DataSource, inputs: Iterable[str]) -> dict[str, str]:
    """Only those that the spec names, so that no other folder's name is in a run's ID."""
    named = set(source.columns_used(inputs))
    values = partitions_of(shard.path) if shard.path else {}
    if named.isdisjoint(values) or (table := next(read_shard(shard, source), None)) is None:
        return {}
    keys = {column.name for column in table.partitions} - set(table.names)
    return {key: values[key] for key in sorted(keys & named)}

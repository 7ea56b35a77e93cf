"""Hashes of what decides a result, and of nothing else: no comment, key order or folder."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any

from tfpipe.graph import Plan
from tfpipe.runs.cache.hash_tags import tagged
from tfpipe.runs.cache.input_hashes import InputHashes
from tfpipe.spec.dependencies import names_matched
from tfpipe.spec.hub import Preset
from tfpipe.spec.types import DataSource, Plugin, Split

ID_LENGTH = 10


def run_id(
    plan: Plan,
    threads: int,
    fingerprints: Mapping[str, str] | None = None,
    hashes: InputHashes | None = None,
) -> str:
    """`fingerprints` stand for the files of the sources, and for the images that those name."""
    spec = plan.spec
    used = {ref.source for stage in spec.stages for ref in stage.reads}
    seed = (spec.seed.value, spec.seed.deterministic, spec.seed.split, threads)
    data = {name: source_identity(spec.data[name], (fingerprints or {}).get(name)) for name in used}
    return digest(
        [seed, spec.runtime, data, plan.graph, spec.stages, [*map(plugin_identity, spec.plugins)]],
        hashes,
    )[:ID_LENGTH]


def source_identity(source: DataSource, fingerprint: str | None) -> object:
    source = replace(source, stream=None)  # where the rows are kept changes no result
    if not fingerprint:
        return source
    return [replace(source, path=None, files=None, paired=None, python=None), fingerprint]


def plugin_identity(plugin: Plugin) -> object:
    """The names of the files that it reads count, as they are often labels or give an order."""
    return [*plugin.files, *map(names_matched, plugin.depends_on)]


def digest(value: Any, hashes: InputHashes | None = None) -> str:
    text = json.dumps(_canonical(value, hashes or InputHashes()), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _canonical(value: Any, hashes: InputHashes) -> Any:
    if isinstance(value, Split) and value.consecutive:
        return list(value.fractions.items())
    if isinstance(value, Preset):
        return hashes.of_preset(value)
    if is_dataclass(value):
        tag, items = tagged(value)
        return [tag, _canonical(items, hashes)]
    if isinstance(value, Mapping):
        return {key: _canonical(item, hashes) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item, hashes) for item in value]
    if isinstance(value, frozenset):
        return sorted(value)
    return hashes.of_path(value) if isinstance(value, Path) else value

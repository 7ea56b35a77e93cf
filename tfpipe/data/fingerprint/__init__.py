"""A hash of all that a source reads: no folder, date or order of listing is in it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping

from tfpipe.data.fingerprint.hashes import Entry, digest_values, may_name_files, of_file
from tfpipe.graph import Plan
from tfpipe.graph.nodes import InputNode
from tfpipe.runs.cache.digest import digest, plugin_identity
from tfpipe.runs.cache.input_hashes import InputHashes
from tfpipe.spec.dependencies import names_matched
from tfpipe.spec.types import DataSource, InputDecl, Spec


def fingerprints(plan: Plan, hashes: InputHashes) -> dict[str, str]:
    found = {}
    for name, inputs in sources_read(plan).items():
        source = plan.spec.data[name]
        if source.python and source.python.depends_on is not None:
            found[name] = _of_dependencies(source, plan.spec, hashes)
        else:
            found[name] = fingerprint(source, inputs, hashes)
    return found


def sources_read(plan: Plan) -> dict[str, dict[str, InputDecl]]:
    """Those that a stage reads, or that may give `classes(...)` its labels, with their inputs."""
    sources, labelled = plan.spec.data, plan.graph.inputs_named_by_classes
    needed: dict[str, dict[str, InputDecl]] = {
        name: {}
        for name, source in sources.items()
        if any(_may_number(input, source) for input in labelled)
    }
    for bound in plan.stages:
        for part, ref in bound.reads:
            nodes = (plan.graph.nodes[name] for name in part.inputs)
            inputs = {node.name: node.decl for node in nodes if isinstance(node, InputNode)}
            needed.setdefault(ref.source, {}).update(inputs)
    return needed


def _of_dependencies(source: DataSource, spec: Spec, hashes: InputHashes) -> str:
    """Of all that decides a function's rows. The names of files count, as labels often do."""
    assert source.python
    names = [*map(names_matched, source.python.depends_on or ())]
    plugin = plugin_identity(spec.plugin_of(source.python.function))
    return digest([source.python, names, plugin], hashes)


def _may_number(input: str, source: DataSource) -> bool:
    binding = source.inputs.get(input)
    if binding and binding.classes is not None:
        return True
    return source.columns_for(input) == ["label"] and not _is_plain_files(source)  # of folders


def fingerprint(
    source: DataSource, inputs: Mapping[str, InputDecl], hashes: InputHashes | None = None
) -> str:
    """SHA-256 of the source's files, and of the files that they name for these inputs."""
    total = hashlib.sha256()
    for entry in _entries(source, inputs, hashes or InputHashes()):
        total.update(json.dumps(entry).encode())
    return total.hexdigest()


def _entries(
    source: DataSource, inputs: Mapping[str, InputDecl], hashes: InputHashes
) -> Iterable[Entry]:
    may_be_partitioned = any("=" in str(path.value.parent) for _, path in source.paths)
    is_plain = _is_plain_files(source) and not (source.python or may_be_partitioned)
    if may_name_files(source, inputs) or not is_plain:
        # The readers take longer to import than all the rest of a run that reuses every stage.
        from tfpipe.data.fingerprint.source_files import files_read

        return files_read(source, inputs, hashes)
    if source.values is not None:
        return [(None, digest_values(source.values))]
    return [(part, of_file(path.value, path.at, hashes)) for part, path in source.paths]


def _is_plain_files(source: DataSource) -> bool:
    return not source.paired and all(path.value.is_file() for _, path in source.paths)

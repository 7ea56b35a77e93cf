"""A spec file, with its bases, overrides and templates applied."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfpipe.errors import InputError, Position, Problems, Source
from tfpipe.files import relative_path
from tfpipe.spec.hub import SCHEME
from tfpipe.spec.parser import parse_spec
from tfpipe.spec.plugins import known, read_plugins
from tfpipe.spec.remote import downloading, is_remote
from tfpipe.spec.templates.expansion import apply_templates
from tfpipe.spec.templates.overrides import Override
from tfpipe.spec.templates.snapshot import SpecSnapshot
from tfpipe.spec.templates.stage_order import place_stages
from tfpipe.spec.types import Plugin, Spec
from tfpipe.spec.types.imports import IMPORT, PRETRAINED
from tfpipe.spec.yaml.scalars import from_python
from tfpipe.spec.yaml.tree import Leaf, Map, Seq, Tree
from tfpipe.spec.yaml.writer import write_yaml

# The keys whose values are file paths. `*` is any key of a mapping or any item of a list.
PATH_KEYS = (
    "data.*.path",
    "data.*.path.*",
    "data.*.files.*",
    "data.*.inputs.*.tokenizer",
    "data.*.depends_on",
    "data.*.depends_on.*",
    "stages.*.from",
)
_MAPPING = "<spec>"  # in place of a file's name
_UNNAMED = "pipeline"


@dataclass(frozen=True)
class LoadedSpec:
    spec: Spec
    path: Path
    tree: Map
    snapshot: SpecSnapshot

    def resolved(self, folder: Path) -> str:
        """The spec as one self-contained YAML text, which runs as it is when saved in `folder`."""
        entries = {**self.tree.entries, "name": Leaf(self.spec.name, self.tree.at)}
        entries.pop("params", None)
        if self.spec.plugins:
            plugins = (_plugin_entry(plugin, folder) for plugin in self.spec.plugins)
            entries["plugins"] = Seq(tuple(plugins), self.tree.at)
        tree = rebased(replace(self.tree, entries=entries), folder)
        assert isinstance(tree, Map)
        return write_yaml(tree)


def source_of(spec: Mapping[str, Any]) -> Source:
    """A spec from Python as YAML, so that a mistake in it has a line to show."""
    tree = from_python(spec, Position(Source(_MAPPING, ""), 0, 0))
    assert isinstance(tree, Map)
    return Source(_MAPPING, write_yaml(tree), Path.cwd())


def load(
    file: Path | Source | SpecSnapshot,
    overrides: Sequence[Override],
    problems: Problems,
    *,
    download: bool = False,
) -> LoadedSpec:
    """Mistakes go to `problems`. If nothing can be read, raises those found so far.

    Without `download`, paths in buckets are not looked at, and the spec cannot be run.
    """
    snapshot = SpecSnapshot.of(file)
    file, tree = snapshot.file, snapshot.tree
    problems.add(*snapshot.diagnostics)
    try:
        for override in overrides:
            with problems.catching():
                tree = override.apply(tree)
        tree = place_stages(apply_templates(tree, problems), problems)
    except InputError as error:
        problems.add(*error.diagnostics)
        raise InputError(*problems.diagnostics) from None
    path, name = (Path(file.name), _UNNAMED) if isinstance(file, Source) else (file, file.stem)
    plugins = read_plugins(tree, problems)
    with known(plugins), downloading(download):
        spec = parse_spec(tree, name, problems)
    return LoadedSpec(replace(spec, plugins=plugins), path, tree, snapshot)


def rebased(tree: Tree, folder: Path) -> Tree:
    """The spec with its paths of data and models as a file in `folder` would write them."""
    for pattern in PATH_KEYS:
        tree = _rebase(tree, pattern.split("."), folder)
    return _rebase_imports(tree, folder)


def _rebase(tree: Tree, pattern: Sequence[str], folder: Path) -> Tree:
    match tree, pattern:
        case Leaf(str(written)), [] if not (written.startswith(SCHEME) or is_remote(written)):
            return Leaf(relative_path(tree.at.source.folder / written, folder), tree.at)
        case Seq(items), ["*", *rest]:
            return Seq(tuple(_rebase(item, rest, folder) for item in items), tree.at)
        case Map(entries), [wanted, *rest]:
            keys = [key for key in entries if wanted in ("*", key)]
            changed = {key: _rebase(entries[key], rest, folder) for key in keys}
            return replace(tree, entries={**entries, **changed})
    return tree


def _rebase_imports(tree: Tree, folder: Path) -> Tree:
    """An import, or an Embedding with `vectors`, may lie at any depth of scopes and chains."""
    match tree:
        case Map({"type": Leaf(kind), "arguments": Map({"weights": Leaf(weights)})}) if (
            kind == IMPORT and weights != PRETRAINED
        ):
            return _rebase(tree, ["arguments", "weights"], folder)
        case Map({"type": Leaf(kind), "preset": Leaf(str(name))}) if kind == IMPORT:
            return tree if name.startswith(SCHEME) else _rebase(tree, ["preset"], folder)
        case Map({"type": Leaf(kind)}) if kind == IMPORT:
            return _rebase(_rebase(tree, ["path"], folder), ["checkpoint"], folder)
        case Map({"type": Leaf("Embedding")}):
            return _rebase(tree, ["vectors"], folder)
        case Map(entries):
            changed = {key: _rebase_imports(value, folder) for key, value in entries.items()}
            return replace(tree, entries=changed)
        case Seq(items):
            return Seq(tuple(_rebase_imports(item, folder) for item in items), tree.at)
    return tree


def _plugin_entry(plugin: Plugin, folder: Path) -> Tree:
    at = plugin.at
    path = Leaf(plugin.installed_as or relative_path(plugin.path or folder, folder), at)
    if not plugin.depends_on:
        return path
    files = Seq(tuple(Leaf(relative_path(each, folder), at) for each in plugin.depends_on), at)
    entries: dict[str, Tree] = {"path": path, "depends_on": files}
    return Map(entries=entries, key_at=dict.fromkeys(entries, at), at=at)

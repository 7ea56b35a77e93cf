"""What decides each stage's result, as named parts, so that a change can be named."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from ctypes.util import find_library
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from importlib import metadata
from typing import Any, TypeAlias

from tfpipe.gpus import visible_gpus
from tfpipe.graph import Plan
from tfpipe.graph.adapt import needs_adapt
from tfpipe.graph.graph import depth_first, prerequisites
from tfpipe.graph.nodes import Classes, ImportNode, InputNode, LayerNode, Node, lineage
from tfpipe.graph.stages import StagePlan
from tfpipe.runs.cache.digest import digest, plugin_identity, source_identity
from tfpipe.runs.cache.input_hashes import InputHashes
from tfpipe.runs.record import RESULTS_REVISION
from tfpipe.spec.expressions import Call
from tfpipe.spec.hub import Preset
from tfpipe.spec.types import DataSource, LoadStage, ObjectConfig, Selector, Stage

Key: TypeAlias = dict[str, str]

# The parts of a key, with the words that say why a stage runs again.
CAUSES = {
    "revision": "tfpipe's results revision changed",
    "versions": "the version of TensorFlow or of another package changed",
    "seed": "the seed policy changed",
    "runtime": "`runtime` or TF_ENABLE_ONEDNN_OPTS changed",
    "device": "the GPU or its CUDA libraries changed",
    "data": "its data changed",
    "plugins": "a plugin changed",
    "graph": "its part of the graph changed",
    "settings": "its settings changed",
    "weights": "it starts from other weights",
}
_READERS = {"model": "keras-hub", "tokenizer": "tokenizers"}  # of a preset's parts


@cache
def version_of(package: str) -> str | None:
    """Read from what is installed, so nothing is imported."""
    for name in (package, f"{package}-cpu"):
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return None


@cache
def _cudnn() -> str | None:
    """TensorFlow passes over a card without it, so it tells whether the card would be used."""
    return version_of("nvidia-cudnn-cu12") or find_library("cudnn")


@dataclass(frozen=True)
class StageKeys:
    plan: Plan
    threads: int
    fingerprints: Mapping[str, str]  # by data source
    hashes: InputHashes = field(default_factory=InputHashes)

    def build(self) -> Key:
        """It covers the whole graph, so a mistake in a node that no stage uses is still found.

        That costs no stage its reuse, since each is keyed by the bytes that it starts from.
        """
        plan = self.plan
        nodes = list(plan.graph.named.values())
        adapt_stages = []
        if any(isinstance(node, LayerNode) and needs_adapt(node.config) for node in nodes):
            adapt_stages = [b for p in plan.stages if p.stage.adapts_layers for b in p.by_data]
        adapt_sources = [bound.stage.data.source for bound in adapt_stages if bound.stage.data]
        sources = self.fingerprints if _contains(nodes, Classes) else adapt_sources
        return self._key(
            nodes, list(map(self._adapt_inputs, adapt_stages)), sources, every_plugin=True
        )

    def stage(self, bound: StagePlan[Stage], weights: str) -> Key:
        """`weights` is the hash of those that it starts from."""
        stage, nodes = bound.stage, self._nodes(bound)
        has_labels = any("labels" in turn.extras for turn in (bound, *bound.turns))
        names_classes = has_labels or _contains([stage, nodes], Classes)
        sources = self.fingerprints if names_classes else [ref.source for ref in stage.reads]
        opens_a_model = bool(stage.input_files) or _contains(nodes, ImportNode)
        key = self._key(nodes, stage, sources, opens_a_model)
        if stage.packages:
            key["versions"] = digest([key["versions"], list(map(version_of, stage.packages))])
        inputs = {name for part in bound.by_data for name in part.inputs}
        if tokenizers := {n: t for n, t in self.plan.spec.tokenizers.items() if n in inputs}:
            # Also where the stage reads no source: an export writes them beside the model.
            key["data"] = digest([key["data"], tokenizers], self.hashes)
        return key | {"weights": weights}

    def _key(
        self, nodes: list[Node], settings: Any, sources: Iterable[str], every_plugin: bool
    ) -> Key:
        spec = self.plan.spec
        data = {n: source_identity(spec.data[n], self.fingerprints[n]) for n in sources}
        is_split = any(spec.data[name].split for name in data)
        parts = list(_parts([nodes, settings]))
        used = {p.type for p in parts if isinstance(p, ObjectConfig)}
        used |= {p.function.text for p in parts if isinstance(p, Call)}
        plugins = [
            p for p in spec.plugins if every_plugin or any(o.name in used for o in p.symbols)
        ]
        packages = ["tensorflow", "keras", "tfpipe"]
        if any(self._may_hold_images(spec.data[name]) for name in data):
            packages.append("pillow")
        packages += sorted({_READERS[preset.part] for preset in _presets([nodes, data])})
        classes = self.plan.loaded_classes if data or _contains(nodes, Classes) else {}
        found = {
            "versions": [version_of(name) for name in packages],
            "seed": [spec.seed.value, spec.seed.deterministic, self.threads],
            "runtime": [spec.runtime, os.environ.get("TF_ENABLE_ONEDNN_OPTS")],
            "data": [data, spec.seed.split if is_split else None, *([classes] if classes else [])],
            "plugins": [*map(plugin_identity, plugins)],
            "graph": [
                self.plan.graph.dtype,
                {node.name: self._with_inherited(node) for node in nodes},
            ],
            "settings": settings,
        }
        if gpus := visible_gpus():
            found["device"] = [sorted({gpu.name for gpu in gpus}), _cudnn()]
        hashed = {name: digest(part, self.hashes) for name, part in found.items()}
        return {"revision": str(RESULTS_REVISION), **hashed}

    def _may_hold_images(self, source: DataSource) -> bool:
        """Decided from the spec, without opening a file: one column fills two or three axes."""
        readers = (b for p in self.plan.stages for b, ref in p.reads if ref.source == source.name)
        nodes = (self.plan.graph.nodes[name] for bound in readers for name in bound.inputs)
        return any(isinstance(node, InputNode) and _may_be_image(node, source) for node in nodes)

    def _with_inherited(self, node: Node) -> Node:
        """The node with the forced mode and the seed that it inherits from its scopes."""
        around = list(self.plan.graph.enclosing(node.name))
        return replace(
            node,
            training=next((n.training for n in around if n.training is not None), None),
            seed=next((n.seed for n in around if n.seed is not None), None),
        )

    def _adapt_inputs(self, bound: StagePlan[Stage]) -> Any:
        """The inputs to `adapt` that a stage provides, or the weights that it loads instead."""
        if isinstance(bound.stage, LoadStage):
            return bound.stage
        return [
            bound.stage.data,
            bound.mode.constants,
            sorted(self.plan.graph.ancestors(bound.roots)),
        ]

    def _nodes(self, bound: StagePlan[Stage]) -> list[Node]:
        graph = self.plan.graph
        if bound.stage.input_files:
            return list(graph.named.values())
        roots = list(bound.roots)
        for turn in (bound, *bound.turns):
            roots += (
                next(n for n in lineage(target) if n in graph.nodes) for target in turn.targets
            )
            for selector in (each for each in turn.stage.selectors if not each.index):
                roots += (
                    n for n in graph.named if selector.covers(n) or self._may_reach(selector, n)
                )
        return [graph.nodes[name] for name in depth_first(roots, lambda n: _needs(graph.nodes[n]))]

    def _may_reach(self, selector: Selector, name: str) -> bool:
        owns_names = isinstance(self.plan.graph.nodes[name], LayerNode | ImportNode)
        return owns_names and selector.may_match_beneath(name)


def _may_be_image(node: InputNode, source: DataSource) -> bool:
    binding = source.inputs.get(node.name)
    one_row = not source.window or (binding is not None and isinstance(binding.ahead, int))
    axes = len(node.decl.shape) - (not one_row)
    return axes in (2, 3) and node.decl.dtype != "string" and not (binding and binding.columns[1:])


def _needs(node: Node) -> list[str]:
    return [*prerequisites(node), node.origin]


def _parts(value: Any) -> Iterator[Any]:
    """A value, and all that is in it."""
    pending = [value]
    while pending:
        yield (part := pending.pop())
        if is_dataclass(part):
            pending += (getattr(part, each.name) for each in fields(part) if each.compare)
        elif isinstance(part, Mapping | list | tuple):
            pending += part.values() if isinstance(part, Mapping) else part


def _presets(value: Any) -> Iterator[Preset]:
    return (part for part in _parts(value) if isinstance(part, Preset))


def presets_of(plan: Plan) -> list[Preset]:
    """The models of its imports, and the tokenizers of the data that its stages read."""
    imports = [node.decl for node in plan.graph.named.values() if isinstance(node, ImportNode)]
    data = [plan.spec.data[ref.source] for stage in plan.spec.stages for ref in stage.reads]
    return sorted(set(_presets([imports, data])), key=lambda p: (str(p), p.part, p.revision or ""))


def _contains(value: Any, kind: type) -> bool:
    return any(isinstance(part, kind) for part in _parts(value))


def why(key: Key, earlier: Iterable[Mapping[str, str]]) -> str:
    """What sets a key apart from the nearest of the earlier ones; empty if there are none."""
    changes = ([name for name in CAUSES if key.get(name) != other.get(name)] for other in earlier)
    nearest = min(changes, key=lambda names: ("revision" in names, len(names)), default=[])
    if "revision" in nearest:  # keys of two revisions may hash the same spec differently
        return CAUSES["revision"]
    own = [name for name in nearest if name != "weights"]  # other weights mostly follow from these
    return "; ".join(CAUSES[name] for name in own or nearest)

"""From a positioned tree to the typed `Spec`. The schema checks; these modules convert."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from tfpipe.errors import Problems
from tfpipe.spec import schema
from tfpipe.spec.parser.data import parse_data
from tfpipe.spec.parser.graph import parse_graph
from tfpipe.spec.parser.stages import parse_stages
from tfpipe.spec.parser.tokenizers import with_revisions
from tfpipe.spec.parser.values import Fields
from tfpipe.spec.types import DataSource, EvaluateStage, GraphSpec, Runtime, SeedPolicy, Spec
from tfpipe.spec.yaml.tree import Leaf, Map

__all__ = ["parse_spec"]


def parse_spec(tree: Map, default_name: str, problems: Problems) -> Spec:
    """Adds every mistake to `problems`, and returns as much of the spec as could be read."""
    name = _folder_name(default_name, tree)
    try:
        checked = schema.check(tree, schema.rule(), "the spec", tree.at, problems)
        if isinstance(checked, Map):
            return _spec(Fields(checked, problems), name)
    except RecursionError:
        problems.error(tree.at, "the spec is nested too deeply", "Use fewer levels.")
    return Spec(name=name, seed=SeedPolicy(), data={}, graph=GraphSpec(valid=False), stages=())


def _spec(fields: Fields, default_name: str) -> Spec:
    data, graph, every = parse_data(fields), parse_graph(fields), parse_stages(fields)
    stages = tuple(stage for stage in every if not stage.skip)

    # An unknown key may be a section under another name, so what is absent may yet be there.
    has_unknown_key = any(key not in schema.rule().properties for key in fields.tree.entries)
    if fields.is_broken("graph") or (has_unknown_key and "graph" not in fields):
        graph = replace(graph, valid=False)
    if fields.is_broken("data") or (has_unknown_key and "data" not in fields):
        refs = (ref for stage in stages for ref in stage.reads)
        data = {ref.source: DataSource(name=ref.source, valid=False, at=ref.at) for ref in refs}
    for stage in stages:
        by = stage.by if isinstance(stage, EvaluateStage) else None
        if by and stage.data and (source := data.get(stage.data.source)):
            data[source.name] = replace(source, by=(*source.by, by))
    name = fields.get("name", default_name)
    return Spec(
        name=name,
        seed=_seed(fields),
        runtime=_runtime(fields, graph),
        data=with_revisions(data, graph, fields.problems),
        graph=graph,
        stages=stages,
        all_stages=every,
    )


def _seed(spec: Fields) -> SeedPolicy:
    if (fields := spec.section("seed")) is None:
        return SeedPolicy(spec.get("seed", SeedPolicy.value))
    given = fields.given("value", "deterministic", "split")
    return SeedPolicy(**given, threads=fields.located("threads"))


def _runtime(spec: Fields, graph: GraphSpec) -> Runtime:
    if (fields := spec.section("runtime")) is None:
        return Runtime()
    defaults = {"jit": "auto", "precision": "float32", "distribute": "none", "replicas": None}
    chosen: dict[str, Any] = {
        key: fields.located(key) for key in defaults if fields.get(key) != defaults[key]
    }
    runtime = Runtime(**chosen, **fields.given("cache", "fused_update", "special_kernels"))
    if runtime.precision and graph.dtype != "float32":
        message = (
            f"{runtime.precision.value} keeps variables in float32, but the graph is {graph.dtype}"
        )
        spec.problems.error(runtime.precision.at, message, "Remove `precision` or `graph.dtype`.")
    if (
        runtime.replicas
        and not fields.is_broken("distribute")
        and fields.get("distribute") != "mirrored"
    ):
        message = "`replicas` goes with `distribute: mirrored`"
        spec.problems.error(runtime.replicas.at, message, "Add that, or remove it.")
    return runtime


def _folder_name(name: str, tree: Map) -> str:
    """A file may be called what a folder of runs may not, such as `.draft`."""
    if schema.rule("folderName").fits(Leaf(name, tree.at)):
        return name
    return re.sub(r"\W+", "_", name)[:60].strip("_") or "pipeline"

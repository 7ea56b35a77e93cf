"""A plan: a spec whose graph and stages have passed every check that needs no TensorFlow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

from tfpipe.errors import Diagnostic, Position, Problems, Source, suggest
from tfpipe.graph.adapt import check_adapted
from tfpipe.graph.class_order import Labels, loaded_classes
from tfpipe.graph.exclusions import partition
from tfpipe.graph.flatten import flatten
from tfpipe.graph.graph import Graph
from tfpipe.graph.nodes import Contents, InputNode, InvalidNode
from tfpipe.graph.optimizing import check_optimizing
from tfpipe.graph.reach import check_reach
from tfpipe.graph.stages import StageBinder, StagePlan, settle
from tfpipe.graph.variables import Variables
from tfpipe.spec import LoadedSpec, Override, load
from tfpipe.spec.plugins import known
from tfpipe.spec.types import DataRef, Spec, Stage, TrainStage


@dataclass(frozen=True)
class Plan:
    loaded: LoadedSpec
    graph: Graph
    stages: tuple[StagePlan[Stage], ...]
    warnings: tuple[Diagnostic, ...]
    loaded_classes: Mapping[str, Labels] = field(default_factory=dict)  # by input

    @property
    def spec(self) -> Spec:
        return self.loaded.spec


def load_plan(path: Path, overrides: Sequence[Override] = ()) -> Plan:
    """Raises one `InputError` with every mistake in the spec."""
    problems = Problems()
    loaded = load(path, overrides, problems)
    with known(loaded.spec.plugins):
        return _plan(loaded, problems, {})


def with_imports(plan: Plan, opened: Mapping[str, Contents]) -> Plan:
    """Plans again, now that each import can be a scope of its own layers."""
    with known(plan.spec.plugins):
        return _plan(plan.loaded, Problems(), opened)


def _plan(loaded: LoadedSpec, problems: Problems, opened: Mapping[str, Contents]) -> Plan:
    spec, path = loaded.spec, loaded.path
    start = Position(Source(str(path), ""), 0, 0)
    declared = flatten(spec.graph, start, problems, opened)
    binder = StageBinder(declared, problems)
    bound = [binder.bind(stage) for stage in spec.stages]
    graph = replace(declared, nodes=binder.nodes)
    stages = tuple(settle(plan, graph, problems) for plan in bound)

    _check_bindings(spec, graph, problems)
    variables = Variables.declared(graph)
    for plan in stages:
        check_reach(plan, graph, problems)
        for ref in plan.stage.reads:
            _check_data_ref(ref, spec, problems)
        if isinstance(plan.stage, TrainStage):
            _check_train(cast(StagePlan[TrainStage], plan), variables, problems)
        for stage in (plan.stage, *(turn.stage for turn in plan.turns)):
            problems.add(*(mistake for each in stage.selectors for mistake in each.mistakes))
    check_adapted(graph, stages, problems)
    problems.raise_errors()
    classes = loaded_classes(spec, graph, problems)
    problems.raise_errors()
    return Plan(loaded, graph, stages, tuple(problems.diagnostics), classes)


def _check_train(plan: StagePlan[TrainStage], variables: Variables, problems: Problems) -> None:
    check_optimizing(plan, variables, problems)
    for turn in plan.turns or [plan]:
        with problems.catching():
            problems.add(*partition(turn, variables).warnings)


def _check_bindings(spec: Spec, graph: Graph, problems: Problems) -> None:
    for source in spec.data.values():
        for name, binding in source.inputs.items():
            if graph.sound and not isinstance(graph.nodes.get(name), InputNode | InvalidNode):
                inputs = spec.graph.inputs if problems.may_suggest() else ()
                hint = suggest(name, inputs, "inputs") or "Declare it in graph.inputs."
                problems.error(binding.at, f"the graph has no input {name!r}", hint)


def _check_data_ref(ref: DataRef, spec: Spec, problems: Problems) -> None:
    source = spec.data.get(ref.source)
    if source is None:
        hint = suggest(ref.source, spec.data, "sources") or "Declare it under `data`."
        problems.error(ref.at, f"unknown data source {ref.source!r}", hint)
    elif source.sound and ref.part and ref.part not in source.parts:
        hint = suggest(ref.part, source.parts, "parts") or "Give the source a `split`."
        problems.error(ref.at, f"the source {ref.source!r} has no part {ref.part!r}", hint)

"""The plan: a spec whose graph and stages have passed every check that needs no TensorFlow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfpipe.errors import Diagnostic, Position, Problems, Source
from tfpipe.graph.adapt import check_adapted
from tfpipe.graph.checks import check_bindings, check_stages
from tfpipe.graph.class_order import Labels, loaded_classes
from tfpipe.graph.flatten import flatten
from tfpipe.graph.graph import Graph
from tfpipe.graph.nodes import ImportedNodes
from tfpipe.graph.stages import StageBinder, StagePlan, with_mode_and_inputs
from tfpipe.spec import LoadedSpec, Override, SpecSnapshot, load
from tfpipe.spec.plugins import known
from tfpipe.spec.types import Spec, Stage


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


def load_plan(
    file: Path | Source | SpecSnapshot, overrides: Sequence[Override] = (), *, download: bool = True
) -> Plan:
    """Raises one `InputError` with every mistake in the spec. Only `download` uses the network."""
    problems = Problems()
    loaded = load(file, overrides, problems, download=download)
    return _plan(loaded, problems, {})


def plan_of(loaded: LoadedSpec) -> Plan:
    return _plan(loaded, Problems(), {})


def with_imports(plan: Plan, opened: Mapping[str, ImportedNodes]) -> Plan:
    """Plans again, now that each import can be a scope of its own layers."""
    return _plan(plan.loaded, Problems(), opened)


def _plan(loaded: LoadedSpec, problems: Problems, opened: Mapping[str, ImportedNodes]) -> Plan:
    spec, path = loaded.spec, loaded.path
    start = Position(Source(str(path), ""), 0, 0)
    with known(spec.plugins):
        declared = flatten(spec.graph, start, problems, opened)
        binder = StageBinder(declared, problems)
        bound = [binder.bind(stage) for stage in spec.stages]
        graph = replace(declared, nodes=binder.nodes)
        stages = tuple(with_mode_and_inputs(plan, graph, problems) for plan in bound)

        check_bindings(spec, graph, problems)
        check_stages(spec, graph, stages, problems)
        check_adapted(graph, stages, problems)
    problems.raise_errors()
    classes = loaded_classes(spec, graph, problems)
    problems.raise_errors()
    return Plan(loaded, graph, stages, tuple(problems.diagnostics), classes)

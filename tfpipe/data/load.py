"""The data of a whole plan: the rows that each stage reads, and the classes of each input."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tfpipe.data.binding.inputs import MissingNumber
from tfpipe.data.readers.shards import list_shards
from tfpipe.data.rows import Rows
from tfpipe.data.source import open_source
from tfpipe.errors import Diagnostic, InputError, Problems, listing
from tfpipe.graph import Plan
from tfpipe.graph.adapt import unguarded_inputs, why_unguarded
from tfpipe.graph.graph import Graph
from tfpipe.graph.ids import id_inputs
from tfpipe.graph.nodes import InputNode
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import DataSource, EvaluateStage, Scalar, Stage


@dataclass(frozen=True)
class PlanData:
    rows: dict[str, Rows] = field(default_factory=dict)  # by stage, for those that have data
    validation: dict[str, Rows] = field(default_factory=dict)  # by stage
    groups: dict[str, dict[str, Rows]] = field(default_factory=dict)  # by stage and value of `by`
    classes: dict[str, tuple[Scalar, ...]] = field(default_factory=dict)  # by input
    source_classes: dict[str, Mapping[str, tuple[Scalar, ...]]] = field(default_factory=dict)
    columns: dict[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)  # by source
    sample_rates: dict[str, Mapping[str, int]] = field(default_factory=dict)  # by source and input
    conflicts: dict[str, Diagnostic] = field(default_factory=dict)  # inputs numbered in two ways
    notes: list[Diagnostic] = field(default_factory=list)


def read_data(plan: Plan) -> PlanData:
    """Opens each source once, for the inputs that its stages need and no others."""
    data, problems = PlanData(), Problems()
    for _, source in sorted(plan.spec.data.items()):
        with problems.catching():
            _read_source(source, plan, data)
    problems.raise_errors()
    for name in plan.graph.inputs_named_by_classes & plan.loaded_classes.keys():
        data.classes.setdefault(name, plan.loaded_classes[name])
    return data


def _read_source(source: DataSource, plan: Plan, data: PlanData) -> None:
    graph = plan.graph
    readers = [
        (part, ref) for p in plan.stages for part, ref in p.reads if ref.source == source.name
    ]
    needed = {input for bound, _ in readers for input in bound.inputs}
    named = graph.inputs_named_by_classes
    unknown = named - needed - plan.loaded_classes.keys()
    needed |= {name for name in unknown if _finds_classes(name, source, graph)}
    listed = {
        n: binding.classes for n, binding in source.inputs.items() if n in named and binding.classes
    }
    _add_classes(listed, source, data)
    stages = [bound.stage for bound, _ in readers]
    by = {stage.name: stage.by for stage in stages if isinstance(stage, EvaluateStage) and stage.by}
    if not (needed or by):
        return
    inputs = {n: node.decl for n in sorted(needed) if isinstance(node := graph.nodes[n], InputNode)}
    strict = {name for bound, _ in readers for name in unguarded_inputs(bound, graph)}
    ids = id_inputs(graph)
    try:
        dataset = open_source(
            source, inputs, plan.spec.seed.split, needed - strict, plan.loaded_classes, ids
        )
    except InputError as error:
        plans = [bound for bound, _ in readers]
        raise InputError(*(_explained(each, plans, graph) for each in error.diagnostics)) from None
    parts = {part: dataset.rows(part) for part in dict.fromkeys(ref.part for _, ref in readers)}
    for bound, ref in readers:
        by_stage = data.rows if ref is bound.stage.data else data.validation
        by_stage[bound.stage.name] = parts[ref.part]
    for name, column in by.items():
        data.groups[name] = dataset.groups(data.rows[name], column)
    data.source_classes[source.name] = dataset.classes
    data.columns[source.name] = dataset.columns
    data.notes.extend(dataset.notes)
    _add_classes(dataset.classes, source, data)
    _add_sample_rates(dataset.sample_rates, source, data)


def _finds_classes(name: str, source: DataSource, graph: Graph) -> bool:
    """Whether reading the source would number the input's labels, as class folders are."""
    binding, node = source.inputs.get(name), graph.nodes[name]
    if binding and binding.classes is not None:
        return not binding.classes
    takes_indices = isinstance(node, InputNode) and "int" in node.decl.dtype
    if source.columns_for(name) != ["label"] or not takes_indices:
        return False
    shards, _ = list_shards(source)
    return any(shard.files and shard.files.labels for shard in shards)


def _explained(problem: Diagnostic, stages: Sequence[StagePlan[Stage]], graph: Graph) -> Diagnostic:
    if not isinstance(problem, MissingNumber):
        return problem
    cause = why_unguarded(problem.input, stages, graph)
    return Diagnostic(problem.at, problem.message, f"{problem.hint} {cause}")


def _add_classes(
    found: Mapping[str, tuple[Scalar, ...]], source: DataSource, data: PlanData
) -> None:
    """Two sources that number an input's labels differently would score nonsense in silence."""
    for name, labels in found.items():
        known = data.classes.setdefault(name, labels)
        if labels[: len(known)] == known:
            data.classes[name] = labels
        elif known[: len(labels)] != labels:
            data.conflicts[name] = Diagnostic(
                source.inputs[name].at if name in source.inputs else source.at,
                f"{source.name!r} numbers the labels of {name!r} as {listing(map(repr, labels))}, "
                f"but another source as {listing(map(repr, known))}",
                "If they mean the same classes, give both one list: `classes: [...]`.",
                "warning",
            )


def _add_sample_rates(found: Mapping[str, int], source: DataSource, data: PlanData) -> None:
    """At another rate, a sound reaches the model at another pitch and speed."""
    for other, known in data.sample_rates.items():
        for name, rate in found.items():
            if known.get(name, rate) != rate:
                message = (
                    f"{source.name!r} gives {name!r} sounds of {rate:,} Hz, "
                    f"but {other!r} of {known[name]:,} Hz"
                )
                hint = f"To resample them, give both sources sample_rate: {min(rate, known[name])}."
                data.notes.append(Diagnostic(source.at, message, hint, "warning"))
    data.sample_rates[source.name] = found

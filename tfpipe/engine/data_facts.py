"""What a stage stores about its data, so that new rows can be read once that data is gone.

It goes in the stage's manifest, and holds only what the stage's key covers. So it stays true
wherever the stage is reused.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tfpipe.graph import Plan
from tfpipe.graph.graph import Graph, live_parts
from tfpipe.graph.nodes import Classes, InputNode, LayerNode
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import Stage, TrainStage

if TYPE_CHECKING:
    from tfpipe.data.load import PlanData


def build_facts(plan: Plan, data: PlanData) -> dict[str, Any]:
    return {"classes": _named_classes(plan.graph.nodes, plan.graph, data)}


def stage_facts(bound: StagePlan[Stage], plan: Plan, data: PlanData) -> dict[str, Any]:
    """The classes that it names and, by source and input, what it read."""
    sources: dict[str, dict[str, Any]] = {}
    for part in bound.by_data:
        if part.stage.data:
            inputs = sources.setdefault(part.stage.data.source, {})
            inputs |= {name: _input_facts(name, part, plan, data) for name in part.inputs}
    classes = _named_classes(plan.graph.ancestors(bound.roots), plan.graph, data)
    return {"classes": classes, "sources": sources}


def _named_classes(nodes: Iterable[str], graph: Graph, data: PlanData) -> dict[str, Any]:
    parts = (part for name in nodes for part in live_parts(graph.nodes[name]))
    named = {part.input for part in parts if isinstance(part, Classes)}
    return {name: data.classes[name] for name in sorted(named & data.classes.keys())}


def _input_facts(name: str, part: StagePlan[Any], plan: Plan, data: PlanData) -> dict[str, Any]:
    from tfpipe.data.summary import summarize  # pyarrow, which a reused run does without

    source = plan.spec.data[part.stage.data.source]
    columns, binding = data.columns[source.name][name], source.inputs.get(name)
    facts: dict[str, Any] = {"columns": columns}
    if rate := data.sample_rates[source.name].get(name):
        facts["sample_rate"] = rate
    if name in data.source_classes[source.name]:
        facts["classes"] = data.source_classes[source.name][name]
    elif isinstance(part.stage, TrainStage) and not (
        binding and (binding.tokenizer or binding.pad or binding.pixels)
    ):
        rows = data.rows[part.stage.name]
        if summary := summarize(rows, name, len(columns), _holds_categories(name, plan.graph)):
            facts["summary"] = summary.to_json()
    return facts


def _holds_categories(name: str, graph: Graph) -> bool:
    def reaches(*types: str) -> bool:
        layers = (node for node in graph.nodes.values() if isinstance(node, LayerNode))
        return name in graph.ancestors(node.name for node in layers if node.config.type in types)

    node = graph.nodes[name]
    assert isinstance(node, InputNode)
    if node.decl.dtype == "string":
        return reaches("StringLookup") or not reaches("TextVectorization")
    return "int" in node.decl.dtype and reaches("IntegerLookup")

"""What a stage will do, as plain values, for `tfpipe plan` and the drawings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from tfpipe.events import VariableGroup
from tfpipe.graph.graph import ForwardMode, Graph, live_parts
from tfpipe.graph.lora import ADAPTER_PREFIX, adapters_by_scope
from tfpipe.graph.nodes import LayerNode, Node, Ref, Weight, is_under
from tfpipe.graph.partition import Partition, Reason
from tfpipe.graph.stages import Assignment, StagePlan
from tfpipe.graph.variables import Slice, covering_scopes, elements
from tfpipe.spec.expressions import Expression
from tfpipe.spec.types import Stage
from tfpipe.stages.context import Context, Description

Frozen = TypeVar("Frozen", str, Slice)


def common(plan: StagePlan[Stage], context: Context) -> Description:
    """What can be said of a stage of any type."""
    stage, graph = plan.stage, context.plan.graph
    rows = context.rows.get(stage.name)
    return {
        "name": stage.name,
        "type": stage.type,
        "data": str(stage.data) if stage.data else None,
        "rows": rows.count if rows else None,
        "inputs": list(plan.inputs),
        "outputs": list(plan.outputs),
        "constants": {name: given.value for name, given in sorted(stage.feed.items())},
        "updates": [[_update(update, graph) for update in entry] for entry in plan.updates],
        **modes(plan, plan.mode, graph),
    }


def modes(plan: StagePlan[Stage], mode: ForwardMode, graph: Graph) -> Description:
    used = graph.ancestors(plan.roots, mode)
    layers = [name for name in used if isinstance(graph.nodes[name], LayerNode)]
    return {
        "training_mode": [name for name in layers if name in mode.training],
        "inference_mode": [name for name in layers if name not in mode.training],
    }


def variable_groups(
    decided: Partition, context: Context
) -> tuple[VariableGroup, tuple[VariableGroup, ...]]:
    """What trains, and what does not, by reason."""
    described = partitioned(decided, context)
    return _group(described["trained"]), tuple(map(_group, described["frozen"]))


def partitioned(decided: Partition, context: Context) -> Description:
    """The groups' parameters add up to the graph's: a frozen slice is not counted as trained."""

    def plain(names: Collection[str], more: int = 0) -> Description:
        return {
            "scopes": list(_scopes(names, decided, context)),
            "variables": sorted(names),
            "parameters": context.model.parameters(names) + more,
        }

    frozen: list[Description] = []
    counted: list[Slice] = []
    for reason, names in _by_reason(dict(sorted(decided.frozen.items()))).items():
        frozen.append({**plain(names), "slices": {}, "reason": reason})
    for reason, parts in _by_reason(decided.slices).items():
        slices = {str(part): part.variable for part in parts}
        frozen.append({**plain((), elements(parts, counted)), "slices": slices, "reason": reason})
        counted += parts
    return {
        "trained": plain(decided.trained, -elements(counted)),
        "updated": plain(decided.updated),
        "frozen": frozen,
    }


def _by_reason(reasons: Mapping[Frozen, Reason]) -> dict[str, list[Frozen]]:
    grouped = defaultdict(list)
    for what, reason in reasons.items():
        grouped[reason.text].append(what)
    return grouped


def _scopes(names: Collection[str], decided: Partition, context: Context) -> tuple[str, ...]:
    # Running statistics move with their layer, so they do not split its name.
    others = context.model.variables.keys() - set(decided.updated)
    chosen, patterns = set(names), []
    for scope, adapters in adapters_by_scope(context.variables).items():
        beneath = {name for name in others if is_under(name, scope)}
        if adapters <= chosen and not beneath <= chosen:
            patterns.append(f"{scope}.**.{ADAPTER_PREFIX}*")
            chosen -= adapters
        if adapters.isdisjoint(chosen) and beneath - adapters <= chosen:
            others -= adapters  # nor do its adapters split a frozen scope's
    return tuple(sorted([*covering_scopes(chosen, others | chosen), *patterns]))


def _group(group: Description) -> VariableGroup:
    slices = group.get("slices", {})
    count = len({*group["variables"], *slices.values()})
    names = (*group["scopes"], *slices)
    return VariableGroup(names, count, group["parameters"], group.get("reason", ""))


def _update(update: Assignment, graph: Graph) -> dict[str, Any]:
    node = graph.nodes[update.node]
    if node.name in graph.named:
        return {"variable": update.variable, "value": node.name, "reads": [node.name]}
    value = written(node.expressions[0])
    return {"variable": update.variable, "value": value, "reads": nodes_read(node)}


def written(expression: Expression) -> str:
    at = expression.at
    return " ".join(at.source.text[at.start : at.end].split())


def nodes_read(node: Node) -> list[str]:
    """The nodes whose value, or one of whose variables, this one is computed from."""
    parts = (part for part in live_parts(node) if isinstance(part, Ref | Weight))
    return list(dict.fromkeys(p.node if isinstance(p, Ref) else p.layer for p in parts))

"""A prepared pipeline as one JSON value: its nodes, its variables and its stages."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import tensorflow as tf

from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.graph import nodes
from tfpipe.graph.graph import Graph, depth_first, prerequisites
from tfpipe.stages.context import Context, Description
from tfpipe.stages.describe.stage import nodes_read, written

_KINDS = {
    nodes.InputNode: "input",
    nodes.PlaceholderNode: "placeholder",
    nodes.VariableNode: "variable",
    nodes.LayerNode: "layer",
    nodes.MetricNode: "metric",
    nodes.ScopeNode: "scope",
    nodes.ExpressionNode: "expression",
}


def overview(context: Context, stages: list[Description]) -> dict[str, Any]:
    model, owned = context.model, context.variables.owned
    names = _in_tree_order(model.graph)
    beneath: dict[str, list[str]] = defaultdict(list)
    for name in names:
        for around in model.graph.enclosing(name):
            beneath[around.name] += owned[name]
    return _without_infinities(
        {
            "name": context.plan.spec.name,
            "parameters": model.parameters(model.variables),
            "nodes": [
                {
                    **_node(model.graph.nodes[name], model),
                    "variables": sorted(owned[model.graph.nodes[name].origin]),
                    "parameters": model.parameters(beneath[name]),
                }
                for name in names
            ],
            "variables": {
                name: {**vars(model.info[name]), **_tensor(variable.value)}
                for name, variable in sorted(model.variables.items())
            },
            "stages": stages,
        }
    )


def _in_tree_order(graph: Graph) -> list[str]:
    """Each scope before its contents; neighbours as they are computed, else as they are written."""

    def place(name: str) -> tuple[bool, int, str]:
        node = graph.nodes[name]
        return not isinstance(node, nodes.InputNode | nodes.PlaceholderNode), node.at.start, name

    roots = sorted(graph.named.keys() - {nodes.IS_TRAINING}, key=place)
    computed = depth_first(roots, lambda name: prerequisites(graph.nodes[name]))
    finished = {node.name: i for i, name in enumerate(computed) for node in graph.enclosing(name)}

    def path(name: str) -> list[int]:
        return [finished[node.name] for node in graph.enclosing(name)][::-1]

    return sorted(computed, key=path)


def _node(node: nodes.Node, model: BuiltModel) -> dict[str, Any]:
    kind = _KINDS[type(node)]
    formula = None
    if isinstance(node, nodes.VariableNode):
        formula = node.initial
    elif not isinstance(node, nodes.CallNode) and node.expressions:
        formula = node.expressions[0]
    passes_on = isinstance(node, nodes.ScopeNode) and isinstance(formula, nodes.Ref)
    reads = nodes_read(node)
    results = tf.nest.flatten(model.specs.get(node.name))
    # A condition that is settled before the trace never becomes a tensor.
    results = [tf.TensorSpec([], tf.bool) if isinstance(r, bool) else r for r in results]
    return {
        "name": node.name,
        "scope": node.scope,
        "kind": kind,
        "type": node.config.type if isinstance(node, nodes.CallNode) else None,
        "expression": written(formula) if formula and not passes_on else None,
        "reuses": node.copy_of,
        "results": [_tensor(result) for result in results if isinstance(result, tf.TensorSpec)],
        "reads": reads,
        "starts_from": [name for name in dict.fromkeys(prerequisites(node)) if name not in reads],
    }


def _tensor(tensor: Any) -> dict[str, Any]:
    shape = None if tensor.shape.rank is None else tensor.shape.as_list()
    return {"dtype": tensor.dtype.name, "shape": shape}


def _without_infinities(value: Any) -> Any:
    """JSON has no word for them, and a constant may be one."""
    if isinstance(value, dict):
        return {key: _without_infinities(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_without_infinities(inner) for inner in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value

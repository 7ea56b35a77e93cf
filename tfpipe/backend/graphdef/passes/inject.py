"""Puts a constant in the place of a placeholder, or of any other op with one result."""

from __future__ import annotations

from dataclasses import replace

from tfpipe.backend.graphdef.graphs import constant, node_name
from tfpipe.backend.graphdef.model import Arrays, Model


def inject_constants(model: Model, values: Arrays) -> Model:
    """`values` are by node, and already of the node's type."""
    graph = model.copy_of_graph()
    for node in graph.node:
        if node.name in values:
            node.CopyFrom(constant(node.name, values[node.name]))
    return replace(
        model,
        graph=graph,
        weights={name: v for name, v in model.weights.items() if name not in values},
        inputs={name: t for name, t in model.inputs.items() if node_name(t) not in values},
        variables={name: v for name, v in model.variables.items() if name not in values},
    )

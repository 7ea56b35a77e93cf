"""Replaces each variable with a constant that holds its value."""

from dataclasses import replace

from tfpipe.backend.compat import graph_defs
from tfpipe.backend.graphdef.graphs import constant, node_name
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.weights import is_large, placeholder_for

_REFERENCE_VARIABLES = frozenset({"Variable", "VariableV2"})
_REFERENCE_OPS = frozenset(
    {"RefSwitch", "RefMerge", "RefEnter", "RefExit", "RefNextIteration", "RefIdentity"}
)


def freeze_variables(model: Model) -> Model:
    """A placeholder that is no input is frozen too, at its default."""
    graph = model.copy_of_graph()
    inputs = {node_name(tensor) for tensor in model.inputs.values()}
    resources = {}
    large = {n: v for n, v in model.variables.items() if model.is_large and is_large(v)}
    for node in graph.node:
        if node.op in _REFERENCE_OPS:
            node.op = node.op.removeprefix("Ref")
        elif node.op == "PlaceholderWithDefault" and node.name not in inputs:
            dtype = node.attr["dtype"].type
            node.op = "Identity"
            node.ClearField("attr")
            node.attr["T"].type = dtype
        elif node.name in model.variables and node.op in _REFERENCE_VARIABLES:
            if node.name not in large:
                node.CopyFrom(constant(node.name, model.variables[node.name]))
        elif node.name in model.variables:
            resources[node.name] = model.variables[node.name]
    if resources:
        graph = graph_defs.variables_to_constants(graph, resources, without_values=large)
        graph.versions.CopyFrom(model.graph.versions)
    weights = dict(model.weights)
    for node in graph.node:
        if node.name in large:
            weights[node.name] = large[node.name]
            node.CopyFrom(placeholder_for(node.name, large[node.name]))
    return replace(model, graph=graph, variables={}, weights=weights)

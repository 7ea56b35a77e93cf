"""Removes the nodes and functions that no output needs. Inputs stay, as callers feed them."""

from dataclasses import replace

from tfpipe.backend.graphdef.graphs import (
    FunctionDef,
    ancestors,
    called_by,
    functions,
    keep_only,
    node_name,
    reachable,
)
from tfpipe.backend.graphdef.model import Model


def prune(model: Model) -> Model:
    graph = model.copy_of_graph()
    needed = {node.name for node in ancestors(graph, model.io_nodes, control=True)}
    keep_only(graph.node, lambda node: node.name in needed)
    for function in graph.library.function:
        _prune_function(function)
    called = called_by(graph.node, functions(graph))
    keep_only(graph.library.function, lambda function: function.signature.name in called)
    graph.library.ClearField("gradient")
    graph.library.ClearField("registered_gradients")
    weights = {name: value for name, value in model.weights.items() if name in needed}
    return replace(model, graph=graph, weights=weights)


def _prune_function(function: FunctionDef) -> None:
    """Grappler keeps a random op that nothing reads, as it keeps any op with state."""
    inputs = {node.name: list(map(node_name, node.input)) for node in function.node_def}
    results = map(node_name, [*function.ret.values(), *function.control_ret.values()])
    needed = reachable(results, lambda name: inputs.get(name, ()))
    keep_only(function.node_def, lambda node: node.name in needed)

"""Replaces each function call with the function's body. Loops and conditionals stay whole."""

from tfpipe.backend.compat import graph_defs
from tfpipe.backend.graphdef.graphs import all_nodes, callees, functions
from tfpipe.backend.graphdef.model import Model


def inline_calls(model: Model) -> Model:
    """Grappler leaves a call whose side effects it cannot order, until those are gone."""
    if not (calls := _calls(model)):
        return model
    present = {node.name for node in model.graph.node}
    keep = [name for name in (*model.io_nodes, *model.variables, *model.tables) if name in present]
    inlined = model.with_graph(graph_defs.run_grappler(model.graph, keep, ["function"]))
    for node in inlined.graph.node:
        if any(callees(node)):  # its recorded shapes go stale once variables are frozen
            node.attr.pop("_output_shapes", None)
    return model if _calls(inlined) == calls else inlined


def _calls(model: Model) -> list[str]:
    ops = {"PartitionedCall", "StatefulPartitionedCall", *functions(model.graph)}
    return sorted(node.name for node in all_nodes(model.graph) if node.op in ops)

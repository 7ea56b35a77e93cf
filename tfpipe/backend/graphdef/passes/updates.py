"""Removes writes to variables, such as those of a batch norm forced into training mode."""

from __future__ import annotations

from tfpipe.backend.graphdef.graphs import all_nodes, keep_only
from tfpipe.backend.graphdef.model import Model

WRITES = frozenset({"AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"})
# A write to a reference variable also gives the new value, which these ops compute without writing.
_NEW_VALUE = {"Assign": "Identity", "AssignAdd": "Add", "AssignSub": "Sub"}


def drop_updates(model: Model) -> Model:
    graph = model.copy_of_graph()
    for node in all_nodes(graph):
        if node.op in WRITES:
            node.op = "NoOp"  # others may wait for it; folding clears it away
            node.ClearField("attr")
            keep_only(node.input, lambda reference: reference.startswith("^"))
        elif node.op in _NEW_VALUE:
            if node.op == "Assign":
                del node.input[0]
            node.op = _NEW_VALUE[node.op]
            for key in set(node.attr) - {"T"}:
                del node.attr[key]
    return model.with_graph(graph)

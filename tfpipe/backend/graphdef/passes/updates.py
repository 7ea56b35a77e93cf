"""Removes writes to variables, such as those of a batch norm forced into training mode."""

from __future__ import annotations

import re

from tfpipe.backend.graphdef.graphs import NodeDef, all_nodes, keep_only
from tfpipe.backend.graphdef.model import Model

WRITES = frozenset({"AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"})
# A write to a reference variable also gives the new value, which these ops compute without writing.
NEW_VALUE = {"Assign": "Identity", "AssignAdd": "Add", "AssignSub": "Sub"}
ANY_WRITE = re.compile(
    r"Assign(Add|Sub)?(VariableOp)?|(Resource)?(Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max)"
    r"|StridedSliceAssign|CountUpTo)|LookupTable(Insert|Remove)V2"
)


def drop_updates(model: Model) -> Model:
    graph = model.copy_of_graph()
    for node in all_nodes(graph):
        if node.op in WRITES:
            node.op = "NoOp"  # others may wait for it; folding clears it away
            node.ClearField("attr")
            keep_only(node.input, lambda reference: reference.startswith("^"))
        elif node.op in NEW_VALUE:
            compute_without_writing(node)
    return model.with_graph(graph)


def compute_without_writing(write: NodeDef) -> None:
    if write.op == "Assign":
        del write.input[0]
    write.op = NEW_VALUE[write.op]
    for key in set(write.attr) - {"T"}:
        del write.attr[key]

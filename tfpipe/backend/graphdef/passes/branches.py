"""Replaces each `If` whose condition is a constant with the branch that it takes."""

from __future__ import annotations

from tfpipe.backend.graphdef.graphs import NodeDef, decided_branches
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.passes.fold import fold_constants
from tfpipe.backend.graphdef.passes.inline import inline_calls


def remove_dead_branches(model: Model) -> Model:
    """Expects folded constants. Taking one branch can decide a conditional inside or after it."""
    while decided_branches(model.graph):
        graph = model.copy_of_graph()
        for node, condition in decided_branches(graph):
            node.CopyFrom(_call(node, "then_branch" if condition else "else_branch"))
        model = fold_constants(inline_calls(model.with_graph(graph)))
    return model


def _call(conditional: NodeDef, branch: str) -> NodeDef:
    attr = conditional.attr
    return NodeDef(
        name=conditional.name,
        op="StatefulPartitionedCall" if conditional.op == "If" else "PartitionedCall",
        input=conditional.input[1:],
        attr={"f": attr[branch], "Tin": attr["Tin"], "Tout": attr["Tout"]},
    )

"""Replaces each `If` whose condition is a constant with the branch that it takes."""

from __future__ import annotations

from tfpipe.backend.graphdef.graphs import (
    GraphDef,
    NodeDef,
    decided_branches,
    functions,
    unused_name,
)
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.passes.fold import fold_constants
from tfpipe.backend.graphdef.passes.inline import inline_calls


def remove_dead_branches(model: Model) -> Model:
    """Expects folded constants. Taking one branch can decide a conditional inside or after it."""
    while decided_branches(model.graph):
        graph = model.copy_of_graph()
        for node, condition in decided_branches(graph):
            node.CopyFrom(_call(node, "then_branch" if condition else "else_branch"))
            if any(node is each for each in graph.node):
                _avoid_name_clash(graph, node)
        model = fold_constants(inline_calls(model.with_graph(graph)))
    return model


def _avoid_name_clash(graph: GraphDef, call: NodeDef) -> None:
    """Grappler names inlined ops after their call, and aborts if the graph has such a name."""
    taken = {node.name for node in graph.node}
    inner = functions(graph)[call.attr["f"].func.name].node_def
    if any(f"{call.name}/{node.name}" in taken for node in inner):
        moved = graph.node.add()
        moved.CopyFrom(call)
        moved.name = unused_name(f"{call.name}/branch", taken)
        types = moved.attr["Tout"]
        results = [f"{moved.name}:{port}" for port in range(len(types.list.type))]
        call.CopyFrom(NodeDef(name=call.name, op="IdentityN", input=results, attr={"T": types}))


def _call(conditional: NodeDef, branch: str) -> NodeDef:
    attr = conditional.attr
    return NodeDef(
        name=conditional.name,
        op="StatefulPartitionedCall" if conditional.op == "If" else "PartitionedCall",
        input=conditional.input[1:],
        attr={"f": attr[branch], "Tin": attr["Tin"], "Tout": attr["Tout"]},
    )

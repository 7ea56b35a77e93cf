"""Removes the untaken side of each Switch and Merge conditional whose predicate is a constant."""

from __future__ import annotations

import numpy as np

from tfpipe.backend.graphdef.graphs import NodeDef, controls, keep_only, node_name, operands
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.passes.editing import Body, port


def remove_dead_switches(model: Model) -> Model:
    graph = model.copy_of_graph()
    body = Body(graph.node, model.io_nodes)
    taken = decided_switches(body)
    live = _live_nodes(body, taken) if taken else set(body.named)
    if not live.issuperset(model.io_nodes) or not all(
        _arrives(tensor, live, taken) for tensor in model.outputs.values()
    ):
        raise ValueError("an output lies in a branch that the constants switch off")
    for merge in body.with_ops(["Merge"]):
        if merge.name in live:
            _narrow(body, merge, live, taken)
    for name in taken:
        switch = body.named[name]
        body.replace_op(switch, "Identity", switch.input[:1])
        body.redirect(name, name)
    keep_only(graph.node, lambda node: node.name in live)
    return model.with_graph(graph)


def decided_switches(body: Body) -> dict[str, int]:
    """The output that each decided Switch takes. A loop's predicate, a LoopCond, is never one."""
    predicates = {switch.name: body.value(switch.input[1]) for switch in body.with_ops(["Switch"])}
    return {name: int(value) for name, value in predicates.items() if value is not None}


def _arrives(reference: str, live: set[str], taken: dict[str, int]) -> bool:
    name = node_name(reference)
    if name in taken and not reference.startswith("^") and port(reference) != taken[name]:
        return False
    return name in live


def _live_nodes(body: Body, taken: dict[str, int]) -> set[str]:
    """As TensorFlow runs them: a Merge needs one of its operands, any other node all its inputs."""
    waiters: dict[str, list[NodeDef]] = {name: [] for name in body.named}
    for node in body.named.values():
        for reference in node.input:
            waiters[node_name(reference)].append(node)
    live: set[str] = set()
    waiting = [node for node in body.named.values() if not node.input]
    while waiting:
        node = waiting.pop()
        enough, needed = (any, operands(node)) if node.op == "Merge" else (all, node.input)
        if node.name not in live and enough(_arrives(r, live, taken) for r in needed):
            live.add(node.name)
            waiting.extend(waiters[node.name])
    return live


def _narrow(body: Body, merge: NodeDef, live: set[str], taken: dict[str, int]) -> None:
    """Drops the Merge's dead inputs. Its second output says which input it took."""
    before = operands(merge)
    arriving = [reference for reference in before if _arrives(reference, live, taken)]
    merge.input[:] = [*arriving, *(r for r in controls(merge) if node_name(r) in live)]
    merge.attr["N"].i = len(arriving)
    if len(arriving) > 1:
        return
    for reader in body.consumers(merge):
        for place, reference in enumerate(reader.input):
            if reference == f"{merge.name}:1":
                index = np.array(before.index(arriving[0]), np.int32)
                name = reader.input[place] = body.add_constant(
                    f"{merge.name}/index", index, merge.name
                )
                body.named[name].input[:] = [f"^{merge.name}"]
                live.add(name)
    body.replace_op(merge, "Identity", arriving)

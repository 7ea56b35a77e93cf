"""Checks tensor names before the passes, and leftover training or unportable ops after them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tfpipe.backend.graphdef.graphs import all_nodes, decided_branches, node_name
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.passes.editing import Body
from tfpipe.backend.graphdef.passes.switches import decided_switches
from tfpipe.errors import Position, input_error, listing, run_error
from tfpipe.export.randomness import stray_random_ops

_OP_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")
_PYTHON_OPS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})
_UNFILLED = ("Placeholder", "VariableV2", "VarHandleOp")


def check_names(model: Model, at: Position | None) -> None:
    for name in (*model.inputs, *model.outputs):
        is_own_name = model.outputs.get(name) == name  # as in `split:1`
        if not (is_own_name or _OP_NAME.fullmatch(name)):
            raise input_error(
                at,
                f"{name!r} cannot be the name of a tensor in an exported model",
                "Name it with ASCII letters, digits and underscores, and start with a letter.",
            )


def check_clean(model: Model, at: Position | None) -> None:
    if found := list(_leftovers(model)):
        raise run_error(
            at,
            f"the export would hold {listing(found, 5)}",
            "Export outputs that do not need it, or have the layer leave it out at inference.",
        )


def _leftovers(model: Model) -> Iterator[str]:
    for node in stray_random_ops(model):
        yield f"the random op {node.name!r} ({node.op})"
    for node, _ in decided_branches(model.graph):
        yield f"the dead branch of {node.name!r}"
    for name in decided_switches(Body(model.graph.node)):
        yield f"the dead branch of {name!r}"
    filled = {*map(node_name, model.inputs.values()), *model.weights}
    for node in all_nodes(model.graph):
        if node.op.startswith("_") or node.op in _PYTHON_OPS:
            yield f"{node.name!r} ({node.op}), which other programs cannot run"
        elif node.op.startswith(_UNFILLED) and node.name not in filled:
            yield f"{node.name!r}, whose value lives outside the graph"

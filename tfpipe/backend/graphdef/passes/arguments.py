"""Copies constant flags and rates into the loops and conditionals that they are passed to.

Grappler optimizes a function without regard to its caller, so dropout in a recurrent cell would
never learn that its rate is zero.
"""

from __future__ import annotations

import numpy as np

from tfpipe.backend.graphdef.graphs import (
    CONDITIONALS,
    LOOPS,
    FunctionDef,
    GraphDef,
    NodeDef,
    functions,
    operands,
    unused_name,
)
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.passes.editing import Body, bodies_of


def pass_constants_in(model: Model) -> Model:
    copy = model.with_graph(model.copy_of_graph())
    for body in list(bodies_of(copy)):
        for node in body.with_ops(CONDITIONALS):
            for branch in ("then_branch", "else_branch"):
                _specialize(copy.graph, node, branch, _scalars(body, operands(node)[1:]))
        for node in body.with_ops(LOOPS):
            step = functions(copy.graph)[node.attr["body"].func.name]
            scalars = _scalars(body, operands(node))
            fixed = {place: value for place, value in scalars.items() if _is_fixed(step, place)}
            _specialize(copy.graph, node, "body", fixed)
    return copy


def _scalars(body: Body, tensors: list[str]) -> dict[int, np.ndarray]:
    values = enumerate(map(body.value, tensors))
    return {i: v for i, v in values if v is not None and v.ndim == 0 and v.dtype.kind in "bf"}


def _is_fixed(step: FunctionDef, place: int) -> bool:
    """Whether each iteration hands this loop variable on as it got it."""
    result = step.ret[step.signature.output_arg[place].name]
    origin = Body(step.node_def, function=step).origin(result)
    return bool(origin == step.signature.input_arg[place].name)


def _specialize(graph: GraphDef, caller: NodeDef, key: str, values: dict[int, np.ndarray]) -> None:
    """Edits a copy of the function, as other nodes may call it with other values."""
    library = functions(graph)
    shared = library[caller.attr[key].func.name]
    function = type(shared)()
    function.CopyFrom(shared)
    body = Body(function.node_def, function=function)
    for place, value in values.items():
        argument = function.signature.input_arg[place].name
        uses = [
            (node, index)
            for node in function.node_def
            for index, reference in enumerate(operands(node))
            if node.op != "Identity" and body.origin(reference) == argument
        ]
        for node, index in uses:
            node.input[index] = body.add_constant(f"{argument}/value", value, argument)
    if len(function.node_def) > len(shared.node_def):
        function.signature.name = unused_name(shared.signature.name, library)
        caller.attr[key].func.name = function.signature.name
        graph.library.function.append(function)

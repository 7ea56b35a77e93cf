"""Keeps ops random whose seed is a variable that each call advances, as in Keras 3's layers.

Frozen like any other variable, such a seed would give the same dropout mask on every call.
"""

from __future__ import annotations

import re

import numpy as np

from tfpipe.backend.graphdef.graphs import NodeDef, ancestors, node_name, operands
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.passes.editing import Body
from tfpipe.backend.graphdef.passes.updates import WRITES

_STATELESS = re.compile(r"Stateless.*(Random|TruncatedNormal|Multinomial|SampleDistorted|Shuffle)")


def is_stateless_random_op(node: NodeDef) -> bool:
    return bool(_STATELESS.match(node.op))


def randomize_advancing_seeds(model: Model) -> Model:
    graph = model.copy_of_graph()
    body = Body(graph.node)
    written = {body.origin(write.input[0]) for write in body.with_ops(WRITES)}
    random_ops = (n for n in graph.node if is_stateless_random_op(n))
    seeds = [node_name(r) for random_op in random_ops for r in operands(random_op)[1:]]
    for read in ancestors(graph, seeds, control=False):
        if read.op != "ReadVariableOp" or (variable := body.origin(read.input[0])) not in written:
            continue
        state = model.variables.get(variable)
        if state is not None and state.shape == (2,) and state.dtype.kind == "i":
            arguments = {"shape": [2], "low": 0, "high": np.iinfo(np.int32).max}
            inputs = [
                body.add_constant(f"{read.name}/{name}", np.array(value, state.dtype), variable)
                for name, value in arguments.items()
            ]
            dtype = read.attr["dtype"].type
            body.replace_op(read, "RandomUniformInt", inputs, dtype)
            read.attr["Tout"].type = dtype
    return model.with_graph(graph)

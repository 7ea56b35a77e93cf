"""Removes the step by which Keras's argmax ranks -0.0 below 0.0.

It reads the sign with bit operations that TFLite and ONNX lack, and it only settles a tie.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfpipe.backend.graphdef.graphs import NodeDef, node_name
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.passes.prune import prune


def ignore_sign_of_zero(model: Model) -> Model:
    graph = model.copy_of_graph()
    nodes = {node.name: node for node in graph.node}
    for node in graph.node:
        if node.op == "SelectV2" and _nudges_zero(node, nodes):
            plain = NodeDef(name=node.name, op="Identity", input=node.input[2:])
            plain.attr["T"].CopyFrom(node.attr["T"])
            node.CopyFrom(plain)
    return prune(model.with_graph(graph))


def _nudges_zero(select: NodeDef, nodes: Mapping[str, NodeDef]) -> bool:
    """Whether it is `where(x == 0 and ..., tiny, x)`."""

    def is_tiny(tensor: str) -> bool:
        if (node := nodes[node_name(tensor)]).op != "Const":
            return False
        value = tf.make_ndarray(node.attr["value"].tensor)
        return value.dtype.kind == "f" and not value.ndim and abs(value) <= np.finfo("f").tiny

    condition, nudge, x = select.input[:3]
    both = nodes[node_name(condition)]
    tests = [nodes[node_name(name)] for name in both.input] if both.op == "LogicalAnd" else []
    return is_tiny(nudge) and any(
        test.op == "Equal" and x in test.input and any(map(is_tiny, test.input)) for test in tests
    )

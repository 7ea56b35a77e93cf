"""Runs Grappler's constant folding, dependency pruning and common subgraph elimination.

Grappler does not see the weights that are kept beside the graph, so those are folded here.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfpipe.backend.compat import graph_defs
from tfpipe.backend.compat.graph_defs import cpu_session
from tfpipe.backend.graphdef import graphs
from tfpipe.backend.graphdef.graphs import GraphDef, NodeDef, node_name
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.passes.editing import Body
from tfpipe.backend.graphdef.passes.prune import prune
from tfpipe.backend.graphdef.weights import separate_weights

# Not "remap", "layout" or "arithmetic": they bring in ops that only this TensorFlow build has,
# and the runtime that loads the model applies them anyway, for its own hardware.
_OPTIMIZERS = ("dependency", "constfold", "loop", "common_subgraph_elimination", "dependency")
_NEVER_FOLDED = ("Placeholder", "Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond")


def fold_constants(model: Model) -> Model:
    model = _with_grappler(model)
    if model.weights and (folded := _fold_weights(model)).graph != model.graph:
        return _with_grappler(folded)
    return model


def _with_grappler(model: Model) -> Model:
    return model.with_graph(graph_defs.run_grappler(model.graph, model.io_nodes, _OPTIMIZERS))


def _fold_weights(model: Model) -> Model:
    graph = model.copy_of_graph()
    waits = {f"^{name}" for name in model.weights}
    for node in graph.node:
        graphs.keep_only(node.input, lambda reference: reference not in waits)
    fixed, body = _fixed_ops(model.with_graph(graph)), Body(graph.node)
    read = [r for node in graph.node if node.name not in fixed for r in graphs.operands(node)]
    ends = {node_name(body.origin(tensor)) for tensor in (*read, *model.outputs.values())}
    results = {}
    for name in sorted(ends & fixed.keys() - model.weights.keys()):
        if len(fixed[name].outputs) == 1 and fixed[name].inputs:
            part = graphs.ancestors(graph, [name], control=False)
            if (value := _folded(model, part, fixed[name].outputs[0])) is not None:
                results[name] = value
    folded = replace(model, graph=graph, weights={**model.weights, **results})
    return prune(separate_weights(folded))


def _fixed_ops(model: Model) -> dict[str, tf.Operation]:
    """Those that have the same value on every call."""
    fixed: dict[str, tf.Operation] = {}
    calls = {node.name for node in model.graph.node if any(graphs.callees(node))}
    for op in model.imported().get_operations():
        if op.name in model.weights or (
            all(tensor.op.name in fixed for tensor in op.inputs)
            and not (op.control_inputs or op.name in calls or op.op_def.is_stateful)
            and not (op.type.startswith(_NEVER_FOLDED) or graphs.RANDOM_OP.search(op.type))
        ):
            fixed[op.name] = op
    return fixed


def _folded(model: Model, part: list[NodeDef], result: tf.Tensor) -> np.ndarray | None:
    """As in Grappler, a result that is larger than the weights it comes from is not stored."""
    feeds = {f"{n.name}:0": model.weights[n.name] for n in part if n.name in model.weights}
    size = result.shape.num_elements()
    if not feeds or size is None or result.dtype in (tf.variant, tf.resource, tf.string):
        return None
    if size * result.dtype.size > sum(value.nbytes for value in feeds.values()):
        return None
    with tf.Graph().as_default(), cpu_session() as session:
        tf.import_graph_def(GraphDef(node=part, versions=model.graph.versions), name="")
        return np.asarray(session.run(result.name, feeds))

"""Splits a graph into subgraphs of one result each, which become the nodes of an import.

It is split at the outputs, at the tensors that several of those need, where a name scope with
weights ends, and after each TensorFlow 1 loop. Only the outputs' places affect a result.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import tensorflow as tf

from tfpipe.backend.graphdef import graphs
from tfpipe.backend.graphdef.graphs import GraphDef, NodeDef, node_name, placeholder, reachable
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.pretrained.imports.rewriting import replace_nodes
from tfpipe.backend.pretrained.imports.variables import Dataflow
from tfpipe.graph.graph import depth_first

_SENTINEL_ROWS = 10_007  # a batch size that stands out among the other sizes


@dataclass(frozen=True)
class Subgraph:
    graph: GraphDef
    operands: tuple[str, ...]  # its placeholders, named after the nodes that they stand for
    result: str  # a node
    dtype: tf.DType


def split(model: Model, weights: Collection[str], seeds: Collection[str]) -> list[Subgraph]:
    """Each comes after those that it reads."""
    flow, live = Dataflow(model.graph, model.inputs.values()), model.imported()
    outputs = [node_name(tensor) for tensor in model.outputs.values()]
    order = depth_first(outputs, lambda name: map(node_name, flow.nodes[name].input))
    fed = {*map(node_name, model.inputs.values()), *weights, *seeds}
    possible = {
        name
        for name in flow.of_data - _in_control_flow(flow, order) - fed
        if len(results := live.get_operation_by_name(name).outputs) == 1
        and results[0].dtype.is_floating
    }
    of_rows = possible & _with_a_row_each(model)
    ends = {*outputs, *_after_loops(flow, possible), *_ends_of_scopes(flow, of_rows, weights)}
    needed_by: dict[str, set[str]] = {}
    for name in reversed(order):
        users = {end for reader in flow.readers[name] for end in needed_by.get(reader, ())}
        if len(users) > 1 and name in of_rows:
            ends.add(name)
        needed_by[name] = {name} if name in ends else users
    return [_subgraph(name, ends | fed, model.graph, flow, live) for name in order if name in ends]


def _subgraph(
    result: str, bounds: set[str], whole: GraphDef, flow: Dataflow, live: tf.Graph
) -> Subgraph:
    def is_operand(name: str) -> bool:
        return name in bounds and name != result

    def inputs(name: str) -> list[str]:
        """Waiting for another subgraph would make this one depend on it for nothing."""
        every = [] if is_operand(name) else flow.nodes[name].input
        return [each for each in every if not (each[0] == "^" and is_operand(each[1:]))]

    graph, operands = GraphDef(versions=whole.versions), []
    for name in depth_first([result], lambda name: map(node_name, inputs(name))):
        if is_operand(name):
            dtype = live.get_tensor_by_name(f"{name}:0").dtype
            graph.node.append(placeholder(name, tf.TensorSpec(None, dtype)))
            operands.append(name)
        else:
            node = flow.nodes[name]
            graph.node.append(NodeDef(name=name, op=node.op, input=inputs(name), attr=node.attr))
    library = graphs.functions(whole)
    graph.library.function.extend(library[n] for n in sorted(graphs.called_by(graph.node, library)))
    return Subgraph(graph, tuple(operands), result, live.get_tensor_by_name(f"{result}:0").dtype)


def _with_a_row_each(model: Model) -> set[str]:
    """The nodes whose first axis is known to be the batch."""
    specs = {
        node_name(model.inputs[name]): tf.TensorSpec([_SENTINEL_ROWS, *spec.shape[1:]], spec.dtype)
        for name, spec in model.specs()[0].items()
        if spec.shape.rank and spec.shape[0] is None
    }
    with suppress(ValueError):  # the graph takes only some batch sizes
        ops = replace_nodes(model, specs).imported().get_operations()
        shapes = {op.name: op.outputs[0].shape for op in ops if op.outputs}
        return {name for name, shape in shapes.items() if shape.rank and shape[0] == _SENTINEL_ROWS}
    return set()


def _in_control_flow(flow: Dataflow, order: Iterable[str]) -> set[str]:
    """The nodes within a Switch and Merge loop or conditional, and a TensorArray's tokens."""
    depths: dict[str, int] = {}
    nested = [name for name in flow.nodes if flow.op(name) in ("Enter", "Switch")]
    waiting = list(order) if nested else []
    # Twice, as a walk from the outputs enters a loop in the middle.
    for name in waiting * 2:
        node = flow.nodes[name]
        before = max((depths.get(node_name(each), 0) for each in node.input), default=0)
        depths[name] = max(0, before + _nesting(name, flow))
    tokens = reachable(
        (flow.sources(name)[-1] for name in flow.nodes if flow.op(name).startswith("TensorArray")),
        lambda name: flow.sources(name) if flow.op(name) == "Identity" else (),
    )
    looping = reachable(
        (name for name in nested if flow.op(name) == "Enter"),
        lambda name: () if flow.op(name) == "Exit" else flow.readers[name],
    )
    inside = {name for name in looping if flow.op(name) != "Exit"}
    return {name for name, depth in depths.items() if depth} | inside | tokens


def _nesting(name: str, flow: Dataflow) -> int:
    """1 where a conditional begins, and -1 where it ends. A loop's ops count as neither."""
    before = {flow.op(source) for source in flow.sources(name)}
    if before & {"LoopCond", "NextIteration"}:
        return 0
    return {"Switch": 1, "Merge": -1}.get(flow.op(name), 0)


def _after_loops(flow: Dataflow, possible: Collection[str]) -> Iterator[str]:
    """Where each loop's result leaves the layer around it, so that this much can be held."""
    for end in (name for name in flow.nodes if flow.op(name) == "Exit"):
        scope = _parent(_parent(end)) or _parent(end)

        def is_last(name: str, scope: str = scope) -> bool:
            return name in possible and _leaves(name, scope, flow)

        def onward(name: str, scope: str = scope) -> list[str]:
            return [] if is_last(name, scope) else flow.readers[name]

        yield from filter(is_last, reachable([end], onward))


def _ends_of_scopes(flow: Dataflow, names: Iterable[str], weights: Iterable[str]) -> Iterator[str]:
    scopes = {_parent(weight) for weight in weights}
    for name in names:
        if (scope := innermost(name, scopes)) and _leaves(name, scope, flow):
            yield name


def innermost(name: str, scopes: Collection[str] | Mapping[str, str]) -> str:
    """The innermost of these name scopes around the node, or the empty one."""
    while (name := _parent(name)) and name not in scopes:
        continue
    return name


def _leaves(name: str, scope: str, flow: Dataflow) -> bool:
    return any(not reader.startswith(f"{scope}/") for reader in flow.readers[name])


def _parent(name: str) -> str:
    return name.rpartition("/")[0]

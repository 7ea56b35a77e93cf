"""Cuts the part that is needed out of a stored graph, and repairs what old TensorFlows left in it.

The rest of a training graph often does not import at all, so it is cut away first.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import tensorflow as tf

from tfpipe.backend.graphdef import graphs
from tfpipe.backend.graphdef.graphs import GraphDef, NodeDef, node_name
from tfpipe.backend.graphdef.passes.updates import NEW_VALUE, compute_without_writing
from tfpipe.backend.runtime.failures import cause_of
from tfpipe.errors import input_error

PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
VARIABLES = frozenset({"Variable", "VariableV2", "VarHandleOp"})
READERS = ("QueueDequeue", "IteratorGetNext", "ReaderRead", "Unstage")
_BY_REFERENCE = frozenset({"RefSwitch", "RefEnter", "RefIdentity", *NEW_VALUE})
_LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS = 21


def cut(graph: GraphDef, wanted: Iterable[str], fed: Collection[str] = ()) -> GraphDef:
    """A repaired copy of what `wanted` needs, without defaults that are `fed` or dequeued."""
    nodes = {node.name: node for node in graph.node}
    plain = {
        node.name: _without_default(node)
        for node in graph.node
        if node.op == "PlaceholderWithDefault" and (node.name in fed or _reads_data(node, nodes))
    }
    nodes |= plain
    needed = upstream(nodes, wanted)
    part = GraphDef(versions=graph.versions, node=[n for n in nodes.values() if n.name in needed])
    library = graphs.functions(graph)
    part.library.function.extend(library[n] for n in sorted(graphs.called_by(part.node, library)))
    repair(part)
    return part


def repair(graph: GraphDef) -> None:
    for node in graphs.all_nodes(graph):
        node.ClearField("device")
        node.attr.pop("_class", None)  # it may name a node that is gone
    for node in graph.node:
        _repair_shapes(node, graph.versions.producer)
    _repair_frozen_references(graph)


def upstream(
    nodes: Mapping[str, NodeDef], wanted: Iterable[str], stop: Collection[str] = ()
) -> set[str]:
    def inputs(name: str) -> Iterable[str]:
        if name not in nodes:
            raise input_error(
                None, f"the graph reads {name!r}, but has no such op", "The file is damaged."
            )
        return () if name in stop else map(node_name, nodes[name].input)

    return graphs.reachable(map(node_name, wanted), inputs)


def imported(graph: GraphDef) -> tf.Graph:
    try:
        with tf.Graph().as_default() as live:
            tf.import_graph_def(graph, name="")
    except (ValueError, TypeError, tf.errors.OpError) as error:
        raise input_error(
            None,
            f"the graph does not load in TensorFlow {tf.__version__}: {cause_of(error)}",
            "Export outputs that come before that op; `tfpipe inspect` lists the ops.",
        ) from error
    return live


def _reads_data(node: NodeDef, nodes: Mapping[str, NodeDef]) -> bool:
    before = graphs.reachable(
        [node.name], lambda name: (n for n in map(node_name, nodes[name].input) if n in nodes)
    )
    return any(nodes[name].op.startswith(READERS) for name in before)


def _without_default(node: NodeDef) -> NodeDef:
    attr = {key: node.attr[key] for key in ("dtype", "shape")}
    return NodeDef(name=node.name, op="Placeholder", attr=attr)


def _repair_frozen_references(graph: GraphDef) -> None:
    """Freezing made variables constants, but left the ops that take them by reference."""
    nodes = {node.name: node for node in graph.node}

    def is_frozen(node: NodeDef) -> bool:
        seen = set()
        while node.op in _BY_REFERENCE and node.name not in seen and node.input:
            seen.add(node.name)
            node = nodes.get(node_name(node.input[0]), node)
        return node.op in ("Const", "Switch", "Enter", "Placeholder")

    for node in [n for n in graph.node if n.op in _BY_REFERENCE and is_frozen(n)]:
        if node.op in NEW_VALUE:
            compute_without_writing(node)
        else:
            node.op = node.op.removeprefix("Ref")


def _repair_shapes(node: NodeDef, version: int) -> None:
    # Recorded shapes go stale, and the import trusts them. Only a call's cannot be inferred.
    if not node.op.endswith("PartitionedCall"):
        node.attr.pop("_output_shapes", None)
    if node.op == "Placeholder" and version <= _LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS:
        shape = node.attr["shape"].shape
        shape.unknown_rank = not shape.dim

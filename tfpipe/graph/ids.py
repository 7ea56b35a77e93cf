"""Finds the inputs that a graph treats as IDs, whose last digit counts as much as their first."""

from __future__ import annotations

from collections.abc import Iterator

from tfpipe.graph.graph import Graph, depth_first, live_parts
from tfpipe.graph.nodes import InputNode, LayerNode, Node, Ref
from tfpipe.spec.expressions import Call, Operation

_LOOKUPS = {"IntegerLookup", "Hashing", "HashedCrossing", "Embedding", "CategoryEncoding"}
_KEEP_VALUES = {"Identity", "Impute", "Reshape", "Flatten", "Concatenate"}
_OPERATORS = {"==", "!=", "%"}
_FUNCTIONS = {"equal", "not_equal", "mod", "one_hot", "isin"}


def id_inputs(graph: Graph) -> set[str]:
    """The inputs that are looked up, hashed or tested for equality, with no layer in between."""

    def sources(name: str) -> list[str]:
        node = graph.nodes[name]
        computes = isinstance(node, LayerNode) and node.config.type not in _KEEP_VALUES
        return [] if computes else graph.reads(name)

    used = (name for node in graph.nodes.values() for name in _read_as_ids(node))
    return {name for name in depth_first(used, sources) if isinstance(graph.nodes[name], InputNode)}


def _read_as_ids(node: Node) -> Iterator[str]:
    looks_up = isinstance(node, LayerNode) and node.config.type in _LOOKUPS
    for part in live_parts(node):
        if (
            looks_up
            or (isinstance(part, Operation) and part.operator in _OPERATORS)
            or (isinstance(part, Call) and part.function.text in _FUNCTIONS)
        ):
            yield from (inner.node for inner in part.walk() if isinstance(inner, Ref))

"""Helpers that query and edit a GraphDef."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfpipe.graph.graph import depth_first

GraphDef: TypeAlias = tf.compat.v1.GraphDef
NodeDef: TypeAlias = tf.compat.v1.NodeDef
FunctionDef: TypeAlias = Any

CONDITIONALS = frozenset({"If", "StatelessIf"})
LOOPS = frozenset({"While", "StatelessWhile"})
RANDOM_OP = re.compile(r"Random|TruncatedNormal|Multinomial|SampleDistorted|StatelessShuffle")
TABLE_FILLERS = ("InitializeTable", "LookupTableImport")  # and their V2 and FromTextFile forms


def node_name(reference: str) -> str:
    """The node behind `node`, `node:1`, `node:output:0` or `^node`."""
    return reference.lstrip("^").partition(":")[0]


def operands(node: NodeDef) -> list[str]:
    return [reference for reference in node.input if not reference.startswith("^")]


def controls(node: NodeDef) -> list[str]:
    return [reference for reference in node.input if reference.startswith("^")]


def renamed(reference: str, names: Mapping[str, str]) -> str:
    old = node_name(reference)
    return reference.replace(old, names.get(old, old), 1)


def unused_name(wanted: str, taken: Container[str]) -> str:
    numbered = (f"{wanted}_{number}" for number in itertools.count(1))
    return next(name for name in itertools.chain([wanted], numbered) if name not in taken)


def bodies(graph: GraphDef) -> list[Any]:
    """The graph's own list of nodes, then that of each function in its library."""
    return [graph.node, *(function.node_def for function in graph.library.function)]


def all_nodes(graph: GraphDef) -> Iterator[NodeDef]:
    return itertools.chain.from_iterable(bodies(graph))


def functions(graph: GraphDef) -> dict[str, FunctionDef]:
    return {function.signature.name: function for function in graph.library.function}


def callees(node: NodeDef) -> Iterator[Any]:
    """The node's attributes that name a function; setting `.name` on one edits the node."""
    for key in sorted(node.attr):
        if node.attr[key].HasField("func"):
            yield node.attr[key].func
        yield from node.attr[key].list.func


def called_by(nodes: Iterable[NodeDef], library: Mapping[str, FunctionDef]) -> set[str]:
    """The functions that these nodes call, however indirectly."""

    def direct(body: Iterable[NodeDef]) -> list[str]:
        names = (name for node in body for name in (node.op, *(f.name for f in callees(node))))
        return [name for name in names if name in library]

    return reachable(direct(nodes), lambda name: direct(library[name].node_def))


def with_callees(nodes: Sequence[NodeDef], library: Mapping[str, FunctionDef]) -> list[NodeDef]:
    """These nodes, and those of every function that they call."""
    called = sorted(called_by(nodes, library))
    return [*nodes, *(node for name in called for node in library[name].node_def)]


def ancestors(graph: GraphDef, tensors: Iterable[str], *, control: bool) -> list[NodeDef]:
    """The nodes of these tensors and all they read; with `control`, all they wait for too."""
    inputs = {node.name: node.input if control else operands(node) for node in graph.node}
    found = reachable(map(node_name, tensors), lambda name: map(node_name, inputs[name]))
    return [node for node in graph.node if node.name in found]


def reachable(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    return set(depth_first(starts, neighbours))


def keep_only(repeated: Any, wanted: Callable[[Any], bool]) -> None:
    """Filters a repeated protobuf field in place."""
    for index in reversed(range(len(repeated))):
        if not wanted(repeated[index]):
            del repeated[index]


def constant(name: str, value: np.ndarray) -> NodeDef:
    node = NodeDef(name=name, op="Const")
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
    node.attr["dtype"].type = node.attr["value"].tensor.dtype
    return node


def placeholder(name: str, spec: tf.TensorSpec) -> NodeDef:
    node = NodeDef(name=name, op="Placeholder")
    node.attr["dtype"].type = spec.dtype.as_datatype_enum
    node.attr["shape"].shape.CopyFrom(spec.shape.as_proto())
    return node


def decided_branches(graph: GraphDef) -> list[tuple[NodeDef, bool]]:
    """Each `If` whose condition is a constant, with that condition."""
    decided = []
    for body in bodies(graph):
        constants = {node.name: node for node in body if node.op == "Const"}
        for node in body:
            if node.op in CONDITIONALS and (known := constants.get(node_name(node.input[0]))):
                value = tf.make_ndarray(known.attr["value"].tensor)
                decided.append((node, bool(value.size if value.ndim else value)))
    return decided

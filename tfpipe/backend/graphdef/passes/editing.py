"""An editable view of a graph's nodes or a function's, for passes that match patterns of ops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.graphdef.graphs import (
    FunctionDef,
    NodeDef,
    constant,
    controls,
    node_name,
    operands,
    unused_name,
)
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.weights import is_large, placeholder_for

ADDS = frozenset({"Add", "AddV2"})
DIVIDES = frozenset({"Div", "RealDiv"})
COPIES = frozenset({"Identity", "Snapshot", "StopGradient", "PreventGradient"})

# In a function a tensor is named after its op's output argument, which is "output" but for these.
_OUTPUT_ARGUMENTS = {"LeakyRelu": "activations"}


def port(reference: str) -> int:
    """Which output of its node this is. For the graph itself, not for a function."""
    return int(reference.partition(":")[2] or 0)


def attr_value(node: NodeDef, key: str, field: str, default: Any) -> Any:
    """Reads an attribute; indexing `node.attr` would add one that is missing."""
    return getattr(node.attr[key], field) if key in node.attr else default


class Body:
    """Edits keep each node's name and value, so the nodes that read it need no change."""

    def __init__(
        self,
        nodes: Any,
        preserved: Iterable[str] = (),
        function: FunctionDef = None,
        imported: Callable[[], tf.Graph] | None = None,
        weights: dict[str, np.ndarray] | None = None,  # of a large model; edits add to them
    ) -> None:
        self._nodes = nodes
        self._weights = weights
        self.function = function
        self._imported = cache(imported) if imported else None
        self.named: dict[str, NodeDef] = {node.name: node for node in nodes}
        self.preserved = {*preserved, *map(node_name, function.ret.values() if function else ())}
        self._readers: dict[str, set[str]] = defaultdict(set)
        for node in nodes:
            self._note_reads(node)

    def with_ops(self, ops: Iterable[str]) -> list[NodeDef]:
        wanted = set(ops)
        return [node for node in self._nodes if node.op in wanted]

    def producer(self, reference: str) -> NodeDef:
        """An argument of a function is given as a node with no op."""
        name = node_name(reference)
        return self.named.get(name) or NodeDef(name=name)

    def consumers(self, node: NodeDef) -> list[NodeDef]:
        candidates = (self.named[name] for name in sorted(self._readers[node.name]))
        return [c for c in candidates if node.name in map(node_name, operands(c))]

    def origin(self, reference: str) -> str:
        """The tensor that this one is a copy of, through conditionals and into loops."""
        node = self.producer(reference)
        while (
            node.op in COPIES or node.op == "Switch" or attr_value(node, "is_constant", "b", False)
        ):
            reference = node.input[0]
            node = self.producer(reference)
        return reference if self.function else reference.removesuffix(":0")

    def source(self, reference: str) -> NodeDef:
        return self.producer(self.origin(reference))

    def value(self, reference: str) -> np.ndarray | None:
        node = self.source(reference)
        if self._weights and node.name in self._weights:
            return self._weights[node.name]
        return (
            np.asarray(tf.make_ndarray(node.attr["value"].tensor)) if node.op == "Const" else None
        )

    def shape(self, reference: str) -> list[int | None] | None:
        """What TensorFlow infers, which is nothing inside a function."""
        if not self._imported:
            return None
        shape = (
            self._imported()
            .get_operation_by_name(node_name(reference))
            .outputs[port(reference)]
            .shape
        )
        return None if shape.rank is None else list(shape)

    def add_constant(self, name: str, value: np.ndarray, beside: str) -> str:
        """A constant that the readers of `beside` can read: in a loop, it must be in the loop."""
        name = unused_name(name, self.named)
        if node_name(beside) in self.in_loops:
            node = constant(name, value)
            node.input.append(f"^{node_name(beside)}")
        elif self._weights is not None and is_large(value):
            node, self._weights[name] = placeholder_for(name, value), value
        else:
            node = constant(name, value)
        self._nodes.append(node)
        self.named[node.name] = self._nodes[-1]
        return self._output(node)

    def replace_op(self, node: NodeDef, op: str, inputs: Sequence[str], dtype: int = 0) -> None:
        """Makes the node another op, with one output and no attribute but its type."""
        dtype = dtype or node.attr["T"].type
        node.op = op
        node.input[:] = [*inputs, *controls(node)]
        node.ClearField("attr")
        node.attr["T"].type = dtype
        self._note_reads(node)
        if self.function:
            self.redirect(node.name, self._output(node))

    def redirect(self, name: str, tensor: str) -> None:
        """Whatever reads an output of `name` reads `tensor` instead."""

        def moved(reference: str) -> str:
            return tensor if reference.partition(":")[0] == name else reference

        for reader in [self.named[reader] for reader in self._readers[name]]:
            reader.input[:] = [moved(reference) for reference in reader.input]
            self._note_reads(reader)
        for result in list(self.function.ret) if self.function else ():
            self.function.ret[result] = moved(self.function.ret[result])

    def _output(self, node: NodeDef) -> str:
        argument = _OUTPUT_ARGUMENTS.get(node.op, "output")
        return f"{node.name}:{argument}:0" if self.function else node.name

    def _note_reads(self, node: NodeDef) -> None:
        for reference in node.input:
            self._readers[node_name(reference)].add(node.name)

    @cached_property
    def in_loops(self) -> set[str]:
        """The nodes whose results are inside a Switch and Merge loop."""
        depths: dict[str, int] = {}
        waiting = [(name, 0) for name, node in self.named.items() if not node.input]
        while waiting:
            name, depth = waiting.pop()
            if name not in depths:
                depths[name] = depth + {"Enter": 1, "Exit": -1}.get(self.named[name].op, 0)
                waiting.extend((reader, depths[name]) for reader in self._readers[name])
        return {name for name, depth in depths.items() if depth}


def bodies_of(model: Model, weights: dict[str, np.ndarray] | None = None) -> Iterator[Body]:
    yield Body(model.graph.node, model.io_nodes, imported=model.imported, weights=weights)
    for function in model.graph.library.function:
        yield Body(function.node_def, function=function)


def edited(model: Model, edit: Callable[[Body], None]) -> Model:
    """A copy of the model, with `edit` applied to its graph and to each of its functions."""
    weights = dict(model.weights)
    copy = replace(model, graph=model.copy_of_graph(), weights=weights)
    for body in bodies_of(copy, weights if model.is_large else None):
        edit(body)
    return copy

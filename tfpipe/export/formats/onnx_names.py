"""Orders and names the inside of an ONNX graph by its structure alone.

tf2onnx numbers what it makes from a counter that lasts as long as the process, and walks sets.
"""

from __future__ import annotations

import copy
from typing import Any

from tfpipe.backend.graphdef.graphs import unused_name
from tfpipe.graph.graph import depth_first


def make_canonical(graph: Any) -> None:
    public = {end.name for end in (*graph.input, *graph.output)}
    _Renamer(public).rewrite(graph)


def subgraphs(node: Any) -> list[Any]:
    by_name = sorted(node.attribute, key=lambda attribute: attribute.name)
    return [attribute.g for attribute in by_name if attribute.HasField("g")]


class _Renamer:
    def __init__(self, public: set[str]) -> None:
        self.public = public
        self.tensors = {name: name for name in ("", *public)}  # "" is an omitted operand
        self.axes: dict[str, str] = {}
        self.nodes = 0

    def tensor(self, old: str) -> str:
        if old not in self.tensors:
            self.tensors[old] = unused_name(f"t{len(self.tensors)}", self.public)
        return self.tensors[old]

    def rewrite(self, graph: Any) -> None:
        graph.name, graph.doc_string = "tfpipe", ""
        graph.ClearField("value_info")
        nodes = [copy.deepcopy(node) for node in _in_order_of_use(graph)]
        for end in (*graph.input, *graph.output):
            end.name = self.tensor(end.name)
            for axis in end.type.tensor_type.shape.dim:
                if axis.dim_param:
                    axis.dim_param = self.axes.setdefault(axis.dim_param, f"n{len(self.axes)}")
        for node in nodes:
            self.nodes += 1
            node.name = f"{node.op_type}_{self.nodes}"
            node.input[:] = map(self.tensor, list(node.input))
            node.output[:] = map(self.tensor, list(node.output))
            node.attribute.sort(key=lambda attribute: attribute.name)
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    attribute.t.ClearField("name")
            for body in subgraphs(node):
                self.rewrite(body)
        graph.ClearField("node")
        graph.node.extend(nodes)
        for index in reversed(range(len(graph.initializer))):
            if (weights := graph.initializer[index]).name in self.tensors:
                weights.name = self.tensors[weights.name]
            else:
                del graph.initializer[index]
        graph.initializer.sort(key=lambda weights: weights.name)


def _in_order_of_use(graph: Any) -> list[Any]:
    """Depth first from the outputs, each node after what it reads."""
    makers = {name: node for node in graph.node for name in node.output if name}

    def made_by(names: list[str]) -> list[Any]:
        return [makers[name] for name in names if name in makers]

    ends = made_by([output.name for output in graph.output])
    return depth_first(ends, lambda node: made_by(_reads(node)), id)


def _reads(node: Any) -> list[str]:
    """A loop's body also reads from the graph around it."""
    reads = list(node.input)
    for body in subgraphs(node):
        reads += [name for inner in _in_order_of_use(body) for name in _reads(inner)]
    return reads

"""Unrolls loops of a fixed length.

TFLite takes a recurrent layer's loop only at a fixed batch size. Unrolled, the batch stays free.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfpipe.backend.graphdef import graphs
from tfpipe.backend.graphdef.graphs import FunctionDef, NodeDef
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.passes.prune import prune
from tfpipe.export.formats.converting import UnsupportedGraph

MOST_STEPS = 2000

_COUNTING: Mapping[str, Callable[..., Any]] = {
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "LogicalAnd": operator.and_,
    "Maximum": max,
    "Minimum": min,
}


@dataclass(frozen=True)
class _List:
    """A TensorList: the items that were set, over the tensor that it was cut from, if any."""

    items: Mapping[int, str] = field(default_factory=dict)
    source: str | None = None


_Value: TypeAlias = str | _List


def unroll_loops(model: Model) -> Model:
    """A loop whose length is not fixed stays a loop, if it holds no list."""
    if not any(node.op in graphs.LOOPS for node in model.graph.node):
        return model
    unroller = _Unroller(model)
    unroller.body(model.graph.node, {}, scope="")
    return prune(model.with_graph(unroller.graph))


class _Unroller:
    def __init__(self, model: Model) -> None:
        self.library = graphs.functions(model.graph)
        self.definitions = tf.Graph()
        self.io_nodes = model.io_nodes
        self.graph = model.copy_of_graph()
        self.graph.ClearField("node")
        self.known: dict[_Value, Any] = {}  # counters and conditions

    def body(self, nodes: Iterable[NodeDef], values: dict[str, _Value], scope: str) -> None:
        by_name = {node.name: node for node in nodes}
        reads = {name: graphs.operands(node) for name, node in by_name.items()}
        order = {name: list(map(graphs.node_name, read)) for name, read in reads.items()}
        for name in TopologicalSorter(order).static_order():
            if node := by_name.get(name):
                inputs = [values[read] for read in reads[name]]
                results = self.node(node, scope + name, inputs)
                for index, (spelling, result) in enumerate(
                    zip(self.results(node), results, strict=True)
                ):
                    values[f"{name}:{spelling}"] = values[f"{name}:{index}"] = result
                    values.setdefault(name, result)

    def node(self, node: NodeDef, name: str, inputs: list[_Value]) -> Sequence[_Value]:
        if node.op == "Identity" and name not in self.io_nodes:
            return inputs
        if node.op in graphs.LOOPS and (results := self.loop(node, name, inputs)):
            return results
        if node.op.startswith("TensorList") and (item := self.list_op(node, name, inputs)):
            return [item]
        tensors = [value for value in inputs if isinstance(value, str)]
        if len(tensors) < len(inputs):
            raise UnsupportedGraph(
                "a loop whose number of steps is not fixed",
                [name],
                "Give the time axis a size in the input's `shape`, or use another format.",
            )
        if node.op in _COUNTING and all(value in self.known for value in inputs):
            return [self.number(name, _COUNTING[node.op](*map(self.known.get, inputs)))]
        if node.op == "Const" and _is_count(stored := node.attr["value"].tensor):
            return [self.number(name, tf.make_ndarray(stored)[()])]
        self.graph.node.add(name=name, op=node.op, input=tensors, attr=node.attr)
        return [f"{name}:{index}" for index, _ in enumerate(self.results(node))]

    def loop(self, node: NodeDef, name: str, state: list[_Value]) -> list[_Value] | None:
        condition, body = (self.library[node.attr[key].func.name] for key in ("cond", "body"))
        for step in range(MOST_STEPS + 1):
            [goes_on] = self.call(condition, state, f"{name}/before_{step}/")
            if goes_on not in self.known:
                return None
            if not self.known[goes_on]:
                return state
            state = self.call(body, state, f"{name}/step_{step}/")
        raise UnsupportedGraph(f"a loop of more than {MOST_STEPS} steps", [name])

    def call(self, function: FunctionDef, arguments: list[_Value], scope: str) -> list[_Value]:
        signature = function.signature
        values = dict(zip((each.name for each in signature.input_arg), arguments, strict=True))
        self.body(function.node_def, values, scope)
        return [values[function.ret[each.name]] for each in signature.output_arg]

    def list_op(self, node: NodeDef, name: str, inputs: list[_Value]) -> _Value | None:
        dtype = node.attr["element_dtype"]
        match node.op, inputs:
            case "TensorListReserve", _:
                return _List()
            case "TensorListFromTensor", [str(source), _]:
                return _List(source=source)
            case "TensorListSetItem", [_List(items, whole), at, str(item)] if at in self.known:
                return _List({**items, int(self.known[at]): item}, whole)
            case "TensorListGetItem", [_List(items), at, _] if self.known.get(at) in items:
                return items[self.known[at]]
            case "TensorListGetItem", [_List(items, str(source)), str(at), _] if not items:
                axis = self.number(f"{name}/axis", np.int32(0))
                added = self.graph.node.add(name=name, op="GatherV2", input=[source, at, axis])
                added.attr["Tparams"].CopyFrom(dtype)
                added.attr["Tindices"].type = added.attr["Taxis"].type = tf.int32.as_datatype_enum
                return f"{name}:0"
            case "TensorListStack", [_List(items, None), _] if items and max(items) < len(items):
                stacked = [items[index] for index in sorted(items)]
                added = self.graph.node.add(name=name, op="Pack", input=stacked, attr={"T": dtype})
                added.attr["N"].i = len(stacked)
                return f"{name}:0"
        return None

    def number(self, name: str, value: Any) -> str:
        self.graph.node.append(graphs.constant(name, np.asarray(value)))
        self.known[f"{name}:0"] = value
        return f"{name}:0"

    def results(self, node: NodeDef) -> Iterator[str]:
        """How a function's body spells each of the node's outputs: `ARGUMENT:INDEX`."""
        for result in self.definitions.op_def_for_type(node.op).output_arg:
            count = node.attr[result.number_attr].i if result.number_attr else 1
            if result.type_list_attr:
                count = len(node.attr[result.type_list_attr].list.type)
            yield from (f"{result.name}:{index}" for index in range(count))


def _is_count(tensor: Any) -> bool:
    return (
        tf.as_dtype(tensor.dtype) in (tf.int32, tf.int64, tf.bool) and not tensor.tensor_shape.dim
    )

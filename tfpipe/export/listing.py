"""The ops of a graph and the tensors that they produce, as plain values."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import tensorflow as tf

from tfpipe.backend.graphdef.graphs import (
    FunctionDef,
    GraphDef,
    NodeDef,
    callees,
    controls,
    functions,
    operands,
)
from tfpipe.backend.pretrained.sources import subgraph
from tfpipe.backend.pretrained.sources.files import OpenedGraph
from tfpipe.errors import InputError

MOST_VALUES = 8
MOST_CHARACTERS = 60

Json: TypeAlias = dict[str, Any]


def list_ops(opened: OpenedGraph) -> Json:
    lister = _Lister(opened)
    ops = lister.body(opened.graph.node, None)
    for _, function in sorted(lister.library.items()):
        ops += lister.body([*_arguments(function), *function.node_def], function)
    signatures = {
        name: {"inputs": _endpoints(each.inputs), "outputs": _endpoints(each.outputs)}
        for name, each in sorted(opened.signatures.items())
    }
    return {"format": opened.format, "signatures": signatures, "ops": ops, "notes": lister.notes}


class _Lister:
    def __init__(self, opened: OpenedGraph) -> None:
        self.library = functions(opened.graph)
        self.notes: list[str] = []
        self.imported = tf.Graph()
        self.shapes: dict[str, list[int | None] | None] = {}
        try:
            self.imported = _imported(opened.graph)
        except InputError as error:
            self.notes.append(f"only stored shapes are shown, as {error.diagnostics[0].message}")
        else:
            for op in self.imported.get_operations():
                self.shapes.update({t.name: _shape(t.shape.as_proto()) for t in op.outputs})

    def body(self, nodes: Iterable[NodeDef], function: FunctionDef | None) -> list[Json]:
        ops, spellings = [], {}
        for node in nodes:
            stored = node.attr["_output_shapes"].list.shape
            outputs = []
            for index, (spelling, dtype) in enumerate(self._results(node)):
                name = spellings[f"{node.name}:{spelling}"] = f"{node.name}:{index}"
                shape = _shape(stored[index]) if index < len(stored) else None
                shape = shape if function else self.shapes.get(name, shape)
                outputs.append({"name": name, "dtype": _dtype(dtype), "shape": shape})
            ops.append(_op(node, function, outputs))
        consumers = defaultdict(list)
        for op in ops:
            op["inputs"] = [spellings.get(n, n if ":" in n else f"{n}:0") for n in op["inputs"]]
            for name in dict.fromkeys(op["inputs"]):
                consumers[name].append(op["name"])
        for output in (output for op in ops for output in op["outputs"]):
            output["consumers"] = consumers[output["name"]]
        return ops

    def _results(self, node: NodeDef) -> Iterator[tuple[str, int]]:
        """Each output's type, and its name within a function, which is `ARGUMENT:INDEX`."""
        definition = self.library[node.op].signature if node.op in self.library else None
        with suppress(tf.errors.NotFoundError, RuntimeError):
            definition = definition or self.imported.op_def_for_type(node.op)
        if definition is None:
            count = len(node.attr["_output_shapes"].list.shape) or 1
            yield from ((str(index), 0) for index in range(count))
            return
        defaults = {attr.name: attr.default_value for attr in definition.attr}

        def attr_value(name: str) -> Any:
            return node.attr[name] if name in node.attr else defaults[name]

        for result in definition.output_arg:
            if result.type_list_attr:
                types = list(attr_value(result.type_list_attr).list.type)
            else:
                count = attr_value(result.number_attr).i if result.number_attr else 1
                types = [result.type or attr_value(result.type_attr).type] * count
            yield from ((f"{result.name}:{index}", dtype) for index, dtype in enumerate(types))


def _imported(graph: GraphDef) -> tf.Graph:
    """Repairing drops the stored shapes, which can tell more than inference does."""
    with suppress(InputError):
        return subgraph.imported(graph)
    repaired = copy.deepcopy(graph)
    subgraph.repair(repaired)
    return subgraph.imported(repaired)


def _op(node: NodeDef, function: FunctionDef | None, outputs: list[Json]) -> Json:
    return {
        "name": node.name,
        "op": node.op,
        "function": function.signature.name if function else None,
        "inputs": operands(node),
        "after": [name[1:] for name in controls(node)],
        "calls": [callee.name for callee in callees(node)],
        "outputs": outputs,
        "value": _value(node.attr["value"].tensor) if node.op == "Const" else None,
    }


def _arguments(function: FunctionDef) -> Iterator[NodeDef]:
    """A function's arguments, as the ops that TensorFlow makes of them."""
    for index, argument in enumerate(function.signature.input_arg):
        node = NodeDef(name=argument.name, op="_Arg")
        node.attr["T"].type = argument.type
        node.attr["_output_shapes"].CopyFrom(function.arg_attr[index].attr["_output_shapes"])
        yield node


def _value(tensor: Any) -> Json | None:
    """The first elements, in row order, and how many there are."""
    size = math.prod(axis.size for axis in tensor.tensor_shape.dim)
    if not tensor.tensor_content:
        # Its last value repeats to fill the shape, so a few bytes can stand for gigabytes.
        stored = sum(len(v) for field, v in tensor.ListFields() if field.name.endswith("_val"))
        tensor = copy.deepcopy(tensor)
        tensor.ClearField("tensor_shape")
        tensor.tensor_shape.dim.add(size=min(size, max(stored, MOST_VALUES)))
    try:
        first = tf.make_ndarray(tensor).flat[:MOST_VALUES]
    except (TypeError, ValueError, KeyError):  # a resource or a variant has no value to show
        return None
    return {"first": [_element(element) for element in first], "size": size}


def _element(element: Any) -> Any:
    if isinstance(element, bytes):
        text = element.decode(errors="backslashreplace")
        return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}..."
    plain = element.item()
    if isinstance(plain, float) and math.isfinite(plain):
        return float(str(element))  # 0.1 in float32 stays 0.1
    return plain if isinstance(plain, int) else str(element)


def _endpoints(infos: Any) -> Json:
    return {
        key: {"tensor": info.name, "dtype": _dtype(info.dtype), "shape": _shape(info.tensor_shape)}
        for key, info in sorted(infos.items())
    }


def _dtype(code: int) -> str | None:
    try:
        return tf.as_dtype(code).name
    except (TypeError, KeyError):
        return None


def _shape(shape: Any) -> list[int | None] | None:
    return None if shape.unknown_rank else [None if a.size < 0 else a.size for a in shape.dim]

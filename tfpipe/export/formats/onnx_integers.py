"""Converts the integer ops that tf2onnx gets wrong.

It rounds a quotient towards zero, compares and sorts integers as float32, and lets ONNX's OneHot
count a negative index from the end.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

# From the type of an ONNX op, its operands and its attributes to its result.
Emit = Callable[..., str]

_INT64 = 7  # onnx.TensorProto.INT64


def _floor_divide(op: Emit, a: str, b: str) -> str:
    """Mod takes the divisor's sign, so it differs from Div's remainder where Div rounds up."""
    quotient = op("Div", a, b)
    remainder = op("Sub", a, op("Mul", quotient, b))
    rounded_up = op("Not", op("Equal", op("Mod", a, b), remainder))
    return op("Sub", quotient, op("Cast", rounded_up, to=_INT64))


def _maximum(op: Emit, a: str, b: str) -> str:
    return op("Where", op("Greater", a, b), a, b)


def _minimum(op: Emit, a: str, b: str) -> str:
    return op("Where", op("Less", a, b), a, b)


_IN_INT64: Mapping[str, Callable[..., str]] = {
    "FloorDiv": _floor_divide,
    "FloorMod": lambda op, a, b: op("Mod", a, b),
    "Greater": lambda op, a, b: op("Greater", a, b),
    "Less": lambda op, a, b: op("Less", a, b),
    "Maximum": _maximum,
    "Minimum": _minimum,
    "ClipByValue": lambda op, x, low, high: _maximum(op, _minimum(op, x, high), low),
}


def rewrite(graph: Any, nodes: list[Any]) -> list[Any]:
    """A tf2onnx rewriter, which also sees the bodies of loops."""
    from tf2onnx.utils import map_onnx_to_numpy_type

    def op(kind: str, *operands: str, **attributes: Any) -> str:
        return graph.make_node(kind, list(operands), attr=attributes).output[0]

    def fits_int64(tensor: str) -> bool:
        return np.can_cast(map_onnx_to_numpy_type(graph.get_dtype(tensor)), np.int64)

    for node in [node for node in nodes if node.type in (*_IN_INT64, "OneHot", "TopKV2")]:
        if node.skip_conversion or not fits_int64(node.input[0]):
            continue
        if node.type == "OneHot":
            ids, depth = (op("Cast", operand, to=_INT64) for operand in node.input[:2])
            past_end = op("Where", op("Less", ids, op("Sub", depth, depth)), depth, ids)
            graph.set_dtype(past_end, _INT64)
            graph.copy_shape(node.input[0], past_end)
            graph.replace_input(node, node.input[0], past_end, 0)
            continue
        operands = [op("Cast", operand, to=_INT64) for operand in node.input]
        if node.type == "TopKV2":
            count = op("Reshape", operands[1], op("Constant", value_ints=[1]))
            results = graph.make_node("TopK", [operands[0], count], output_count=2).output
        else:
            results = [_IN_INT64[node.type](op, *operands)]
        _replace(graph, node, results)
    return graph.get_nodes()


def _replace(graph: Any, node: Any, results: list[str]) -> None:
    """Gives the results the names, types and shapes of the node's own."""
    outputs = list(zip(results, node.output, node.output_dtypes, node.output_shapes, strict=True))
    graph.remove_node(node.name)
    for result, name, dtype, shape in outputs:
        graph.make_node(
            "Cast", [result], {"to": dtype}, outputs=[name], dtypes=[dtype], shapes=[shape]
        )

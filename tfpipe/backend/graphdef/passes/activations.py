"""Writes `maximum(alpha * x, x)` as the one op that runtimes can fuse, `LeakyRelu`."""

from __future__ import annotations

import itertools

from tfpipe.backend.graphdef.graphs import NodeDef, operands
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.passes.editing import Body, edited


def join_leaky_relus(model: Model) -> Model:
    return edited(model, _join)


def _join(body: Body) -> None:
    for node in body.with_ops(["Maximum"]):
        for scaled, x in itertools.permutations(operands(node)):
            if (alpha := _slope(body, body.producer(scaled), x)) is not None:
                body.replace_op(node, "LeakyRelu", [x])
                node.attr["alpha"].f = alpha
                break


def _slope(body: Body, product: NodeDef, x: str) -> float | None:
    for factor, other in itertools.permutations(operands(product)) if product.op == "Mul" else ():
        alpha = body.value(factor)
        if alpha is not None and alpha.ndim == 0 and body.origin(other) == body.origin(x):
            # The op holds its slope as a float32. Above 1, the maximum takes the other side.
            return float(alpha) if alpha.dtype == "float32" and 0 < alpha <= 1 else None
    return None

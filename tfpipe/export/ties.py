"""Separates a prediction flipped by rounding from one that is wrong.

An argmax or a comparison may fall either way when its operands are within the tolerance.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tfpipe.backend.graphdef.graphs import NodeDef, node_name
from tfpipe.backend.graphdef.model import Arrays, Model
from tfpipe.export.formats import graph_def

MOST_TIED = 0.02  # the fraction of decisions that the passes alone may flip

_CHOICES = ("ArgMax", "ArgMin")
_COMPARISONS = ("Greater", "GreaterEqual", "Less", "LessEqual")


def producer(model: Model, output: str) -> NodeDef:
    """The op that computes an output, behind any change of name or type."""
    nodes = {node.name: node for node in model.graph.node}
    node = nodes[node_name(model.outputs[output])]
    while node.op in ("Identity", "Cast"):
        node = nodes[node_name(node.input[0])]
    return node


def is_decision(model: Model, output: str) -> bool:
    return producer(model, output).op in (*_CHOICES, *_COMPARISONS)


def widest_margin(
    model: Model, output: str, batch: Arrays, expected: np.ndarray, actual: np.ndarray
) -> float:
    """How far from a tie the clearest changed decision was, relative to its operands' scale."""
    if not (changed := expected != actual).any():
        return 0.0
    # The operands come from the optimized graph, and a wrong pass could make every one a tie.
    if np.sum(graph_def.runner(model)(batch)[output] != expected) > max(
        1, MOST_TIED * changed.size
    ):
        return np.inf
    node = producer(model, output)
    operands = {
        str(i): name if ":" in name else f"{name}:0" for i, name in enumerate(node.input[:2])
    }
    first, second = graph_def.runner(replace(model, outputs=operands))(batch).values()
    if first.dtype.kind in "iub":
        return np.inf
    first = first.astype(np.float64)
    scale = np.abs(first[np.isfinite(first)]).max(initial=0) or 1.0
    if node.op in _CHOICES:
        picks = np.stack([expected, actual], axis=-1).astype(np.int64)
        scores = np.moveaxis(first, int(second), -1)
        if picks.min() < 0 or picks.max() >= scores.shape[-1]:
            return np.inf
        first, second = np.moveaxis(np.take_along_axis(scores, picks, -1), -1, 0)
    margins = np.asarray(np.abs(first - second))[changed] / scale
    return float(margins.max()) if np.isfinite(margins).all() else np.inf

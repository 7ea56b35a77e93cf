"""After a missed proof, finds the first node at which a written file leaves the original.

A runtime shows only outputs, and a pass may change any value that is none. So each node that is
tried is exported as an output of its own, and the nodes are bisected.
"""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import tensorflow as tf

from tfpipe.backend.graphdef import graphs, passes
from tfpipe.backend.graphdef.graphs import NodeDef, node_name
from tfpipe.backend.graphdef.model import Arrays, Model, Runner
from tfpipe.backend.graphdef.passes.switches import remove_dead_switches
from tfpipe.errors import Position
from tfpipe.export.formats import graph_def
from tfpipe.export.formats.converting import UnsupportedGraph
from tfpipe.export.proof import Mismatch, relative_difference

_MOST_TRIES = 14
_MOST_FROM_QUANTIZATION = 0.25
_QUANTIZING = ("FakeQuant", "Quantize")
_ONLY_PASS_ON = frozenset({"Identity", "IdentityN", "NoOp", "Switch", "Enter", "Placeholder"})


# From the name of an op to the name and the place of what the user wrote.
Locate: TypeAlias = Callable[[str], tuple[str, Position] | None]


def explain(
    original: Model,
    miss: Mismatch,
    tolerance: float,
    export: Callable[[Model, Path], Runner],
    locate: Locate | None,
) -> str:
    """The end of the failure's message. `export` writes a model to a path, and loads it."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = (Path(scratch, str(number)) for number in itertools.count())
        node = _first_difference(
            original, miss.output, miss.batch, tolerance, lambda model: export(model, next(paths))
        )
    if node is None:
        return ""
    located = locate(node.name) if locate else None
    return f"; the first node that differs is {located[0] if located else node.name!r} ({node.op})"


def quantization_hint(original: Model, miss: Mismatch, at: Position | None) -> str | None:
    ops = (node.op for node in graphs.all_nodes(original.graph))
    op = next((op for op in ops if op.startswith(_QUANTIZING)), None)
    if op is None or not miss.difference < _MOST_FROM_QUANTIZATION:
        return None
    setting = "`tolerance: {:.1g}`" if at else "--tolerance {:.1g}"
    return (
        f"The graph has fake quantization ({op}), where rounding can move a value by a whole step. "
        f"If that is acceptable, add {setting.format(2 * miss.difference)}"
    )


def _first_difference(
    original: Model, output: str, batch: Arrays, tolerance: float, export: Callable[[Model], Runner]
) -> NodeDef | None:
    """A node that differs though its operands do not."""
    frozen = remove_dead_switches(passes.apply(passes.FREEZING, original))
    nodes = {node.name: node for node in frozen.graph.node}

    def upstream(name: str) -> set[str]:
        return graphs.reachable([name], lambda n: map(node_name, graphs.operands(nodes[n])))

    def differs(name: str) -> bool | None:
        probe = replace(frozen, outputs={"probe": f"{name}:0"})
        try:
            wanted = graph_def.runner(probe)(batch)["probe"]
            got = export(passes.optimize(probe))(batch)["probe"]
        except (tf.errors.OpError, ValueError, TypeError, RuntimeError, UnsupportedGraph):
            return None  # such as a node inside a loop
        return got.shape != wanted.shape or relative_difference(wanted, got) > tolerance

    suspects, first = _computed(frozen, upstream(node_name(frozen.outputs[output]))), None
    for _ in range(_MOST_TRIES):
        if not suspects:
            break
        name = suspects.pop(len(suspects) // 2)
        if (verdict := differs(name)) is not None:
            before = upstream(name)
            suspects = [each for each in suspects if (each in before) == verdict]
            first = nodes[name] if verdict else first
    return None if suspects else first


def _computed(model: Model, among: set[str]) -> list[str]:
    """The nodes that compute an array from the inputs, each after its operands."""
    fed, found = set(map(node_name, model.inputs.values())), []
    graph = model.imported()
    for op in graph.get_operations():
        if any(operand.op.name in fed for operand in op.inputs):
            fed.add(op.name)
            is_array = op.outputs and op.outputs[0].dtype not in (tf.resource, tf.variant)
            if op.name in among and is_array and op.type not in _ONLY_PASS_ON:
                found.append(op.name)
    return found

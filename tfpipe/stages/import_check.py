"""Before any stage, runs each imported graph beside the original, on sample rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfpipe.backend.compat import random_state
from tfpipe.backend.graphdef.model import Arrays, to_array, to_tensors
from tfpipe.backend.lowering.forward_pass import ForwardPass
from tfpipe.backend.pretrained.imports.graph_layers import GraphInputs, Original
from tfpipe.backend.runtime.devices import on_cpu
from tfpipe.backend.runtime.failures import cause_of, running
from tfpipe.backend.runtime.rng import BUILD
from tfpipe.errors import Diagnostic, listing, run_error
from tfpipe.events import Noted
from tfpipe.export.proof import TOLERANCES, relative_difference
from tfpipe.export.samples import seeded_samples
from tfpipe.graph.graph import ForwardMode
from tfpipe.graph.nodes import Node
from tfpipe.stages.context import Context
from tfpipe.wording import counted

ROWS = 8


@on_cpu()
def check_imports(context: Context) -> None:
    for name, layer in context.model.layers.items():
        if isinstance(layer, GraphInputs) and layer.original:
            entry = context.model.graph.nodes[name]
            context.listener(Noted(_compare(entry, layer.original, context)))


def _compare(entry: Node, original: Original, context: Context) -> Diagnostic:
    model, graph = context.model, context.model.graph
    signature = model.signature(graph.inputs_of([entry.name]))
    count = original.batch_size or ROWS
    real = _real_rows(list(signature), count, context)
    random: list[str] = []

    def compute(inputs: dict[str, tf.Tensor]) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
        forward = ForwardPass(model, ForwardMode(), BUILD, inputs)
        fed = tf.nest.flatten(forward.value(entry.name))
        results = {name: forward.value(name) for name in original.outputs}
        own = forward.random_nodes.difference(graph.ancestors([entry.name]))
        random.extend(name for name in results if own.intersection(graph.ancestors([name])))
        return fed, results

    function = tf.function(compute, autograph=False).get_concrete_function(signature)
    inputs = to_tensors(real or seeded_samples(signature, count), signature)
    with running(graph, entry.at):
        try:
            fed, results = function(inputs)
            feeds = dict(zip(original.inputs, map(to_array, fed), strict=True))
            expected = _run(original, feeds)
        except tf.errors.InvalidArgumentError as error:
            if real:
                raise
            message = f"{entry.scope!r} is not compared with the original: {cause_of(error)}"
            return Diagnostic(entry.at, message, "Give a stage `data` to run it on.", "warning")

    differences = [
        _difference(name, expected[original.outputs[name]], to_array(result), entry)
        for name, result in results.items()
        if name not in random
    ]
    if random:
        message = f"{listing(map(repr, random))} is random, and is not compared with the original"
        return Diagnostic(entry.at, message, "Switch dropout off with `constants`.", "warning")
    rows = counted(count, "row" if real else "made-up row")
    message = f"{entry.scope} matches the original on {rows}, within {max(differences):.1e}"
    return Diagnostic(None, message, severity="note")


def _run(original: Original, feeds: Arrays) -> Arrays:
    """Determinism refuses an unseeded random op, even one that the constants switch off."""
    was_on = random_state.is_op_determinism_enabled()
    random_state.disable_op_determinism()
    try:
        return original.source.run({**original.defaults, **feeds})
    finally:
        if was_on:
            tf.config.experimental.enable_op_determinism()


def _difference(name: str, expected: np.ndarray, actual: np.ndarray, entry: Node) -> float:
    if actual.shape == (1, *expected.shape):  # a model of one row at a time may drop that axis
        actual = actual[0]
    difference = relative_difference(expected, actual) if expected.shape == actual.shape else np.inf
    tolerance = TOLERANCES.get(expected.dtype.name, 0.0)
    if difference > tolerance:
        raise run_error(
            entry.at,
            f"{name!r} differs from the original by {difference:.1e} of its scale, "
            f"beyond the tolerance of {tolerance:g}",
            "Name earlier tensors under `outputs` to find the op, and cut after it with `in`.",
        )
    return difference


def _real_rows(names: Sequence[str], count: int, context: Context) -> Arrays | None:
    for rows in context.rows.values():
        if rows.inputs.keys() >= set(names):
            return rows.take(np.linspace(0, rows.count - 1, count).astype(int), names)
    return None

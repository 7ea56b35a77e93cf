"""A traced function over live variables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.graphdef.graphs import all_nodes
from tfpipe.backend.graphdef.model import (
    Arrays,
    CallRunner,
    Model,
    Runner,
    to_array,
    to_arrays,
    to_tensors,
)
from tfpipe.backend.graphdef.passes.updates import ANY_WRITE
from tfpipe.backend.graphdef.weights import separate_weights

_BUFFER_TYPES = (tf.float16, tf.float32, tf.float64)


def read(function: Any) -> Model:
    """`function` takes one dict of tensors and returns one."""
    graph = function.graph.as_graph_def()
    live = _variables(function)
    variables, constants, tables = {}, {}, {}
    for outer, inner in function.graph.captures:
        name = inner.op.name
        if name in live:
            variables[name] = _shared(live[name].read_value())
        elif outer.dtype != tf.resource:
            constants[name] = _shared(outer)
        elif entries := _table_entries(outer, inner):
            tables[name] = entries

    # TensorFlow flattens a dict in the order of its keys.
    inputs = zip(sorted(_input_specs(function)), function.inputs, strict=False)
    outputs = zip(sorted(function.structured_outputs), function.outputs, strict=False)
    model = Model(
        graph,
        {name: tensor.name for name, tensor in inputs},
        {name: tensor.name for name, tensor in outputs},
        variables,
        tables,
        {name: variable.name.removesuffix(":0") for name, variable in live.items()},
        constants,
    )
    return separate_weights(model)


def _shared(tensor: tf.Tensor) -> np.ndarray:
    """No copy. TensorFlow does not write a variable in place while its value is in use."""
    return np.asarray(tensor) if tensor.dtype in _BUFFER_TYPES else to_array(tensor)


def runner(function: Any) -> Runner:
    run = call_runner(function)
    return lambda feeds: run([feeds], ())[0][0]


def call_runner(function: Any) -> CallRunner:
    """Calls the function, and undoes what it writes, as batch norm does in training mode."""
    writes = any(ANY_WRITE.fullmatch(n.op) for n in all_nodes(function.graph.as_graph_def()))
    at_risk = function.variables if writes else ()
    specs, variables = _input_specs(function), _variables(function)

    def run(calls: Sequence[Arrays], watched: Sequence[str]) -> list[tuple[Arrays, Arrays]]:
        before = [variable.read_value() for variable in at_risk]
        reads = {name: variables[name] for name in watched}
        try:
            return [(to_arrays(function(to_tensors(c, specs))), to_arrays(reads)) for c in calls]
        finally:
            for variable, value in zip(at_risk, before, strict=True):
                variable.assign(value)

    return run


def _variables(function: Any) -> dict[str, tf.Variable]:
    """By the placeholder that each is captured as."""
    live = {id(variable.handle): variable for variable in function.variables}
    captures = function.graph.captures
    return {inner.op.name: live[id(outer)] for outer, inner in captures if id(outer) in live}


def _input_specs(function: Any) -> dict[str, tf.TensorSpec]:
    (specs,), _ = function.structured_input_signature
    return specs


def _table_entries(handle: tf.Tensor, inner: tf.Tensor) -> tuple[np.ndarray, np.ndarray] | None:
    """A handle does not tell its table's types; an op that looks something up in it does."""
    for op in inner.consumers():
        if op.type == "LookupTableFindV2":
            keys, values = tf.raw_ops.LookupTableExportV2(
                table_handle=handle, Tkeys=op.get_attr("Tin"), Tvalues=op.get_attr("Tout")
            )
            return to_array(keys), to_array(values)
    return None

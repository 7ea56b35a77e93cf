"""A traced function over live variables."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.graphdef.graphs import all_nodes, constant
from tfpipe.backend.graphdef.model import Arrays, Model, Runner, to_array, to_arrays, to_tensors
from tfpipe.backend.graphdef.passes.updates import WRITES


def read(function: Any) -> Model:
    """`function` takes one dict of tensors and returns one."""
    graph = function.graph.as_graph_def()
    nodes = {node.name: node for node in graph.node}
    live = {id(variable.handle): variable for variable in function.variables}
    variables, tables = {}, {}
    for outer, inner in function.graph.captures:
        name = inner.op.name
        if id(outer) in live:
            variables[name] = to_array(live[id(outer)])
        elif outer.dtype != tf.resource:
            nodes[name].CopyFrom(constant(name, to_array(outer)))
        elif entries := _table_entries(outer, inner):
            tables[name] = entries

    # TensorFlow flattens a dict in the order of its keys.
    inputs = zip(sorted(_input_specs(function)), function.inputs, strict=False)
    outputs = zip(sorted(function.structured_outputs), function.outputs, strict=False)
    return Model(
        graph,
        {name: tensor.name for name, tensor in inputs},
        {name: tensor.name for name, tensor in outputs},
        variables,
        tables,
    )


def runner(function: Any) -> Runner:
    """Calls the function, and undoes what it writes, as batch norm does in training mode."""
    writes = any(node.op in WRITES for node in all_nodes(function.graph.as_graph_def()))
    at_risk = function.variables if writes else ()
    specs = _input_specs(function)

    def run(feeds: Arrays) -> Arrays:
        before = [variable.numpy() for variable in at_risk]
        try:
            return to_arrays(function(to_tensors(feeds, specs)))
        finally:
            for variable, value in zip(at_risk, before, strict=True):
                variable.assign(value)

    return run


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

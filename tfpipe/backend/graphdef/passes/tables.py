"""Puts lookup tables into the graph, where each fills itself on first use."""

from __future__ import annotations

import hashlib
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfpipe.backend.compat.graph_defs import cpu_session
from tfpipe.backend.graphdef.graphs import (
    TABLE_FILLERS,
    GraphDef,
    NodeDef,
    ancestors,
    constant,
    node_name,
)
from tfpipe.backend.graphdef.model import Model

_FIRST_READERS = frozenset({"LookupTableFind", "LookupTableSize"})  # these take no resource


def embed_tables(model: Model) -> Model:
    tables = {**_filled_by_init_ops(model), **model.tables}
    graph = model.copy_of_graph()
    for node in list(graph.node):
        if node.op in _FIRST_READERS and node_name(node.input[0]) in tables:
            node.op += "V2"
        if node.name in tables:
            keys, values = tables[node.name]
            order = np.argsort(keys)  # a table lists its entries in no fixed order
            *parts, handle = _table(node.name, keys[order], values[order])
            node.CopyFrom(handle)
            graph.node.extend(parts)
    return replace(model, graph=graph, tables={})


def _filled_by_init_ops(model: Model) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The entries of each table that an op fills which the outputs do not wait for."""
    needed = {node.name: node for node in ancestors(model.graph, model.io_nodes, control=True)}
    found = {}
    for node in model.graph.node:
        if node.op.startswith(TABLE_FILLERS) and node.name not in needed:
            table = needed.get(node_name(node.input[0]))
            if table and "key_dtype" in table.attr and table.name not in model.tables:
                found[table.name] = _entries(model.graph, table, node)
    return found


def _entries(graph: GraphDef, table: NodeDef, fill: NodeDef) -> tuple[np.ndarray, np.ndarray]:
    part = GraphDef(node=ancestors(graph, [fill.name], control=True), versions=graph.versions)
    export = (
        tf.raw_ops.LookupTableExportV2 if table.op.endswith("V2") else tf.raw_ops.LookupTableExport
    )
    with tf.Graph().as_default(), cpu_session() as session:
        (handle,) = tf.import_graph_def(part, return_elements=[f"{table.name}:0"], name="")
        types = {"Tkeys": table.attr["key_dtype"].type, "Tvalues": table.attr["value_dtype"].type}
        session.run(fill.name)
        keys, values = session.run(export(table_handle=handle, **types))
    return keys, values


def _table(name: str, keys: np.ndarray, values: np.ndarray) -> list[NodeDef]:
    """The last node, called `name`, hands out the table once it is full."""
    entries = [constant(f"{name}/keys", keys), constant(f"{name}/values", values)]
    key_type, value_type = (node.attr["dtype"] for node in entries)
    # Tables are shared by name across a process, so only equal ones may have equal names.
    digest = hashlib.sha256(b"".join(n.attr["value"].SerializeToString() for n in entries))
    table = NodeDef(
        name=f"{name}/table",
        op="HashTableV2",
        attr={"key_dtype": key_type, "value_dtype": value_type},
    )
    table.attr["shared_name"].s = f"table_{digest.hexdigest()[:16]}".encode()
    fill = NodeDef(
        name=f"{name}/fill",
        op="LookupTableImportV2",
        input=[table.name, *(node.name for node in entries)],
        attr={"Tin": key_type, "Tout": value_type},
    )
    handle = NodeDef(name=name, op="Identity", input=[table.name, f"^{fill.name}"])
    handle.attr["T"].type = tf.resource.as_datatype_enum
    return [*entries, table, fill, handle]

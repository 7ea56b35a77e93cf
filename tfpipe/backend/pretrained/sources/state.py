"""Restores a stored graph's variables and initializes its tables in a session."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.compat import graph_defs
from tfpipe.backend.compat.graph_defs import OBJECT_GRAPH_KEY, TrackableObjectGraph, cpu_session
from tfpipe.backend.graphdef import graphs
from tfpipe.backend.graphdef.graphs import TABLE_FILLERS, GraphDef, NodeDef, node_name
from tfpipe.backend.graphdef.model import Arrays
from tfpipe.backend.pretrained.sources import subgraph
from tfpipe.backend.pretrained.sources.files import OpenedGraph
from tfpipe.backend.runtime.failures import cause_of
from tfpipe.errors import InputError, input_error, listing, suggest

_TABLES = frozenset({"HashTableV2", "MutableHashTableV2"})
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_INITIALIZER_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")


@dataclass(frozen=True)
class State:
    """What the graph's ops do not hold, by the node that stands for it."""

    variables: Arrays
    tables: Mapping[str, tuple[np.ndarray, np.ndarray]]

    def loader(self, graph: tf.Graph) -> tuple[list[Any], dict[Any, np.ndarray]]:
        """Adds ops to the graph that put this state into a session; gives them and their feeds."""
        ops, feeds = [], {}

        def fed(value: np.ndarray) -> tf.Tensor:
            placeholder = tf.compat.v1.placeholder(tf.as_dtype(value.dtype), value.shape)
            feeds[placeholder] = value
            return placeholder

        with graph.as_default():
            for name, value in self.variables.items():
                ops.append(_assign(graph.get_tensor_by_name(f"{name}:0"), fed(value)))
            for name, (keys, values) in self.tables.items():
                table = graph.get_tensor_by_name(f"{name}:0")
                ops.append(
                    tf.raw_ops.LookupTableImportV2(
                        table_handle=table, keys=fed(keys), values=fed(values)
                    )
                )
        return ops, feeds


def with_tables_hoisted(opened: OpenedGraph) -> OpenedGraph:
    """A call that only creates a table, as a restored module leaves, becomes that table."""
    library, tables = graphs.functions(opened.graph), {}
    for node in opened.graph.node:
        if node.op in _CALLS and not node.input and len(node.attr["Tout"].list.type) == 1:
            inner = graphs.with_callees([node], library)
            work = [n for n in inner if n.op not in (*_CALLS, "Identity", "NoOp")]
            if len(work) == 1 and work[0].op in _TABLES:
                tables[node.name] = NodeDef(name=node.name, op=work[0].op, attr=work[0].attr)
    if not tables:
        return opened
    nodes = [tables.get(node.name, node) for node in opened.graph.node]
    graph = GraphDef(node=nodes, library=opened.graph.library, versions=opened.graph.versions)
    return replace(opened, graph=graph)


def state_updates(graph: GraphDef, outputs: Iterable[str]) -> list[str]:
    """Assigns that a caller runs beside the outputs, as for a stateful RNN of TensorFlow 1.

    Each stores a value that the outputs compute anyway, from that same variable. An optimizer's
    step or a moving average needs ops of its own.
    """
    nodes = {node.name: node for node in graph.node}
    reached, found = subgraph.upstream(nodes, outputs), []
    for node in graph.node:
        if node.op in ("Assign", "AssignVariableOp") and node.name not in reached:
            variable, value = map(node_name, node.input[:2])
            while (
                value not in reached and value in nodes and nodes[value].op in ("Identity", "Exit")
            ):
                value = node_name(nodes[value].input[0])
            if value in reached and variable in subgraph.upstream(nodes, [value]):
                extra = subgraph.upstream(nodes, [node.name]) - reached - {node.name}
                if all(nodes[name].op in ("Identity", "Exit") for name in extra):
                    found.append(node.name)
    return found


def read_state(opened: OpenedGraph, needed: Sequence[NodeDef], checkpoint: Path | None) -> State:
    variables = [node for node in needed if node.op in subgraph.VARIABLES]
    tables = [node for node in needed if node.op in _TABLES]
    if variables and not checkpoint:
        raise input_error(
            None,
            f"the graph has variables, such as {variables[0].name!r}, and no values for them",
            "Name their checkpoint with --checkpoint PREFIX.",
        )
    if not variables and not tables:
        return State({}, {})
    if checkpoint and opened.meta.saver_def.restore_op_name:
        # The graph's own saver knows best, but it fails for want of any variable, needed or not.
        with suppress(InputError):
            return _run_loaders(opened, variables, tables, checkpoint)
    values = _read_checkpoint(opened.graph, variables, checkpoint) if checkpoint else {}
    entries = _run_loaders(opened, [], tables, None).tables if tables else {}
    for table in tables:
        if table.op == "MutableHashTableV2" and not len(entries[table.name][0]):
            raise input_error(
                None,
                f"nothing fills the table {table.name!r}, so every lookup would give its default",
                "If a checkpoint has its entries, name the .meta of that checkpoint as the model.",
            )
    return State(values, entries)


def _run_loaders(
    opened: OpenedGraph, variables: list[NodeDef], tables: list[NodeDef], checkpoint: Path | None
) -> State:
    saver, assets = opened.meta.saver_def, _assets(opened)
    steps = [[saver.restore_op_name]] if checkpoint else []
    if tables or opened.format == "SavedModel":
        steps.append(_initializers(opened, tables))
    paths = assets | ({saver.filename_tensor_name: str(checkpoint)} if checkpoint else {})
    wanted = [*(op for step in steps for op in step), *(n.name for n in (*variables, *tables))]
    graph = subgraph.imported(subgraph.cut(opened.graph, [*wanted, *paths]))
    feeds = {f"{node_name(name)}:0": os.fsencode(path) for name, path in paths.items()}
    with graph.as_default():
        reads = {node.name: value_of(graph, node) for node in (*variables, *tables)}
    try:
        with cpu_session(graph) as session:
            for step in steps:
                session.run([graph.get_operation_by_name(node_name(op)) for op in step], feeds)
            found = session.run(reads)
    except tf.errors.OpError as error:
        raise input_error(
            None,
            f"the model's variables or tables cannot be loaded: {cause_of(error)}",
            "Check that its files are whole, and that its vocabulary files are in place.",
        ) from error
    return State(
        {node.name: _array(found[node.name]) for node in variables},
        {node.name: (found[node.name][0], found[node.name][1]) for node in tables},
    )


def _initializers(opened: OpenedGraph, tables: list[NodeDef]) -> list[str]:
    meta = opened.meta
    if "__saved_model_init_op" in meta.signature_def:
        return [info.name for info in meta.signature_def["__saved_model_init_op"].outputs.values()]
    for key in _INITIALIZER_COLLECTIONS:
        if key in meta.collection_def:
            return list(meta.collection_def[key].node_list.value)
    names = {table.name for table in tables}
    return [
        node.name
        for node in opened.graph.node
        if node.op.startswith(TABLE_FILLERS)
        and node_name(node.input[0]) in names
        and not any("Restore" in reference for reference in node.input)
    ]


def _assets(opened: OpenedGraph) -> dict[str, str]:
    """Each tensor that holds the path of a file, and where that file is now."""
    assets = list(opened.meta.asset_file_def)
    if not assets and "saved_model_assets" in opened.meta.collection_def:
        packed = opened.meta.collection_def["saved_model_assets"].any_list.value
        assets = [graph_defs.AssetFileDef.FromString(each.value) for each in packed]
    folder = opened.file.parent / "assets"
    return {asset.tensor_info.name: str(folder / asset.filename) for asset in assets}


def value_of(graph: tf.Graph, node: NodeDef) -> Any:
    handle = graph.get_tensor_by_name(f"{node.name}:0")
    if node.op in _TABLES:
        keys, values = (tf.as_dtype(node.attr[key].type) for key in ("key_dtype", "value_dtype"))
        return list(tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=keys, Tvalues=values))
    if node.op == "VarHandleOp":
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=node.attr["dtype"].type)
    return handle


def _assign(variable: tf.Tensor, value: tf.Tensor) -> Any:
    if variable.dtype == tf.resource:
        return tf.raw_ops.AssignVariableOp(resource=variable, value=value)
    return tf.raw_ops.Assign(ref=variable, value=value, validate_shape=False).op


def _array(value: Any) -> np.ndarray:
    return np.asarray(value, object if isinstance(value, bytes) else None)


def _read_checkpoint(graph: GraphDef, variables: list[NodeDef], prefix: Path) -> Arrays:
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        stored = reader.get_variable_to_shape_map()
        aliases = {
            n: key for n, key in (*_saver_keys(graph), *_object_keys(reader)) if key in stored
        }
        keys = {node.name: aliases.get(node.name, node.name) for node in variables}
        if missing := [name for name, key in keys.items() if key not in stored]:
            raise input_error(
                None,
                f"the checkpoint {prefix} has no value for {listing(map(repr, missing), 3)}",
                f"Is it this graph's checkpoint? {suggest(missing[0], stored, 'names in it')}",
            )
        values = {name: _array(reader.get_tensor(key)) for name, key in keys.items()}
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
        message = f"the checkpoint {prefix} cannot be read: {cause_of(error)}"
        raise input_error(None, message, "Check that its files are whole.") from error
    for node in variables:
        _check_compatible(node, values[node.name], prefix)
    return values


def _check_compatible(variable: NodeDef, value: np.ndarray, prefix: Path) -> None:
    shape = tf.TensorShape(variable.attr["shape"].shape)
    dtype, stored = tf.as_dtype(variable.attr["dtype"].type), tf.as_dtype(value.dtype)
    if dtype != stored or (shape.rank and not shape.is_compatible_with(value.shape)):
        raise input_error(
            None,
            f"{variable.name!r} is {dtype.name} {shape} in the graph, "
            f"but {stored.name} {value.shape} in the checkpoint {prefix}",
            "Is it this graph's checkpoint?",
        )


def _saver_keys(graph: GraphDef) -> Iterator[tuple[str, str]]:
    """A saver may store a variable under another name, which its restore op then holds."""
    nodes = {node.name: node for node in graph.node}
    for node in graph.node:
        if node.op in ("Assign", "AssignVariableOp"):
            with suppress(KeyError, IndexError):
                source = node.input[1]
                while nodes[node_name(source)].op == "Identity":
                    source = nodes[node_name(source)].input[0]
                if (restore := nodes[node_name(source)]).op == "RestoreV2":
                    names = nodes[node_name(restore.input[1])].attr["value"].tensor.string_val
                    index = int(source.partition(":")[2] or 0)
                    yield node_name(node.input[0]), names[index].decode()


def _object_keys(reader: Any) -> Iterator[tuple[str, str]]:
    """`tf.train.Checkpoint` stores by a path of attributes, and notes each variable's name."""
    if reader.has_tensor(OBJECT_GRAPH_KEY):
        content = reader.get_tensor(OBJECT_GRAPH_KEY)
        for node in TrackableObjectGraph.FromString(content).nodes:
            yield from ((each.full_name, each.checkpoint_key) for each in node.attributes)

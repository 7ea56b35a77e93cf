"""A graph from a file: a GraphDef, a checkpoint's .meta or a SavedModel."""

from __future__ import annotations

import copy
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.compat.graph_defs import cpu_session
from tfpipe.backend.graphdef.graphs import GraphDef, NodeDef, node_name, operands
from tfpipe.backend.graphdef.model import Arrays, CallRunner, Model
from tfpipe.backend.graphdef.passes.inject import inject_constants
from tfpipe.backend.pretrained.sources import names, subgraph, values
from tfpipe.backend.pretrained.sources.files import OpenedGraph
from tfpipe.backend.pretrained.sources.inputs import with_placeholders
from tfpipe.backend.pretrained.sources.modes import Mode, find_modes
from tfpipe.backend.pretrained.sources.source import Source, unreached, unused_input
from tfpipe.backend.pretrained.sources.state import (
    State,
    read_state,
    state_updates,
    value_of,
    with_tables_hoisted,
)
from tfpipe.errors import Diagnostic, input_error


def read(
    opened: OpenedGraph,
    outputs: Sequence[str],
    constants: Sequence[tuple[str, str]],
    checkpoint: Path | None,
    inputs: Sequence[str] = (),
) -> Source:
    if not outputs:
        raise names.no_outputs(names.candidates(opened))
    ends = [names.find_output(opened, name) for name in outputs]
    signature = next((end.signature for end in ends if end.signature), None)
    whole = with_tables_hoisted(opened)
    opened, placeholders = _fed_at(whole, inputs, signature)
    fetched = {
        name: f"{placeholders[tensor]}:0" if tensor in placeholders else tensor
        for name, tensor in _by_name(ends).items()
    }
    given = _given(opened, constants, signature)
    updates = state_updates(opened.graph, fetched.values())
    graph = subgraph.cut(opened.graph, [*fetched.values(), *updates], given)
    reached = subgraph.upstream({node.name: node for node in graph.node}, fetched.values(), given)
    needed = [node for node in graph.node if node.name in reached and node.name not in given]
    _check_no_reader(needed)
    live = subgraph.imported(graph)
    for tensor in fetched.values():
        _tensor(live, tensor)
    fixed = {
        node: values.constant_for(name, text, _constant_spec(live, node))
        for node, (name, text) in given.items()
        if node in reached
    }
    state = read_state(whole, needed, checkpoint or opened.checkpoint)
    keys = names.input_keys(opened, signature)
    fed = [node.name for node in needed if _is_input(node, graph)]
    typed = {node: names.plain(tensor) for tensor, node in placeholders.items()}
    own = {node: name for node, name in typed.items() if ":" not in name}
    public = {node: (signature and keys.get(node)) or own.get(node, node) for node in fed}
    feeds = {name: f"{node}:0" for node, name in public.items()}
    model = inject_constants(Model(graph, feeds, fetched, state.variables, state.tables), fixed)
    modes = find_modes(graph)
    unset = {node: mode for node, mode in modes.items() if node in public}
    dtypes = {node: live.get_tensor_by_name(f"{node}:0").dtype for node in unset}
    usual = {public[n]: np.array(unset[n].inference, dtypes[n].as_numpy_dtype) for n in unset}
    diagnostics = [unreached(name) for node, (name, _) in given.items() if node not in reached]
    diagnostics += [_unset(public[node], mode, dtypes[node]) for node, mode in unset.items()]
    diagnostics += [
        _drops_all(given[node][0], mode)
        for node, mode in modes.items()
        if node in fixed and not mode.is_switch and np.all(fixed[node] == 1 - mode.inference)
    ]
    diagnostics += [
        unused_input(name)
        for name in inputs
        if placeholders[names.find_input(whole, name, signature).tensor] not in reached
    ]
    if checkpoint and not (state.variables or state.tables):
        diagnostics.append(_unread(checkpoint))
    return Source(
        model=_without_unused_placeholders(model, updates),
        run_calls=_runner(live, model, state, fixed, updates),
        files=_files(opened, checkpoint or opened.checkpoint),
        aliases={
            alias: name
            for node, name in public.items()
            for alias in (keys.get(node, node), typed.get(node, node), node)
        },
        defaults={**_defaults(graph, public), **usual},
        diagnostics=diagnostics,
    )


def _fed_at(
    opened: OpenedGraph, cuts: Sequence[str], signature: str | None
) -> tuple[OpenedGraph, dict[str, str]]:
    """With placeholders at `cuts`, and at the signature's inputs that do not follow from those."""
    tensors = [names.find_input(opened, name, signature).tensor for name in cuts]
    nodes, chosen = {node.name: node for node in opened.graph.node}, set(map(node_name, tensors))
    for end in names.signature_inputs(opened, signature):
        before = subgraph.upstream(nodes, [end.tensor]) - {node_name(end.tensor)}
        if nodes[node_name(end.tensor)].op not in subgraph.PLACEHOLDERS and not before & chosen:
            tensors.append(end.tensor)
    if not tensors:
        return opened, {}
    graph, placeholders = with_placeholders(opened.graph, tensors)
    signatures = copy.deepcopy(dict(opened.signatures))
    for info in (info for each in signatures.values() for info in each.inputs.values()):
        if node := placeholders.get(info.name if ":" in info.name else f"{info.name}:0"):
            info.name = f"{node}:0"
    return replace(opened, graph=graph, signatures=signatures), placeholders


def _unread(checkpoint: Path) -> Diagnostic:
    message = f"the outputs read no variable, so nothing is taken from {checkpoint}"
    hint = "A frozen graph keeps its own weights. To use these, name the checkpoint's .meta."
    return Diagnostic(None, message, hint, "warning")


def _drops_all(name: str, mode: Mode) -> Diagnostic:
    message = f"{name!r} is {mode.role}, so {1 - mode.inference} drops every value"
    return Diagnostic(
        None, message, f"For inference: --constant {name}={mode.inference}", "warning"
    )


def _by_name(ends: Sequence[names.Endpoint]) -> dict[str, str]:
    tensors: dict[str, str] = {}
    for end in ends:
        if tensors.setdefault(end.name, end.tensor) != end.tensor:
            raise input_error(None, f"two outputs are called {end.name!r}", "Export one at a time.")
    return tensors


def _given(
    opened: OpenedGraph, constants: Sequence[tuple[str, str]], signature: str | None
) -> dict[str, tuple[str, str]]:
    """Each constant's name and text, by node."""
    given: dict[str, tuple[str, str]] = {}
    for name, text in constants:
        node, _, index = names.find_constant(opened, name, signature).tensor.partition(":")
        if index != "0":
            raise input_error(None, f"{name!r} cannot be a constant", "Name a placeholder.")
        if given.setdefault(node, (name, text))[1] != text:
            raise input_error(None, f"the constant {name!r} is given two values", "Keep one.")
    return given


def _unset(name: str, mode: Mode, dtype: tf.DType) -> Diagnostic:
    value = str(bool(mode.inference)).lower() if dtype.is_bool else mode.inference
    return Diagnostic(
        None,
        f"{name!r} is {mode.role}, and has no constant",
        f"For inference, add --constant {shlex.quote(f'{name}={value}')}",
        "warning",
    )


def _check_no_reader(needed: Sequence[NodeDef]) -> None:
    for node in needed:
        if node.op.startswith(subgraph.READERS):
            read = {r for each in needed for r in operands(each) if node_name(r) == node.name}
            tensors = sorted({names.plain(reference) for reference in read}) or [node.name]
            raise input_error(
                None,
                f"the outputs read their data from {node.name!r} ({node.op}), not a placeholder",
                f"Cut the graph there, or at a later tensor: --input {shlex.join(tensors)}",
            )


def _tensor(graph: tf.Graph, name: str) -> tf.Tensor:
    op = graph.get_operation_by_name(node_name(name))
    index = int(name.partition(":")[2])
    if index >= len(op.outputs):
        has = ", ".join(tensor.name for tensor in op.outputs) or "no tensor"
        message = f"there is no tensor {name!r}: that op ({op.type}) gives {has}"
        raise input_error(None, message, "Leave out --output to see the candidates.")
    if op.outputs[index].dtype in (tf.resource, tf.variant):
        message = f"{name!r} is a handle ({op.type}), not an array"
        raise input_error(None, message, "Name an op that reads it.")
    return op.outputs[index]


def _constant_spec(graph: tf.Graph, node: str) -> tf.TensorSpec:
    tensor = _tensor(graph, f"{node}:0")
    if len(tensor.op.outputs) > 1:
        message = f"{node!r} ({tensor.op.type}) has several results, so it cannot be a constant"
        raise input_error(None, message, "Name a placeholder.")
    return tf.TensorSpec(tensor.shape, tensor.dtype.base_dtype)


def _is_input(node: NodeDef, graph: GraphDef) -> bool:
    """A default that is worked out from inputs or variables is part of the model, not an input."""
    if node.op != "PlaceholderWithDefault":
        return node.op in subgraph.PLACEHOLDERS
    nodes = {each.name: each for each in graph.node}
    before = {nodes[name].op for name in subgraph.upstream(nodes, node.input)}
    return not before & (subgraph.PLACEHOLDERS | subgraph.VARIABLES)


def _defaults(graph: GraphDef, public: Mapping[str, str]) -> Arrays:
    nodes = [n.name for n in graph.node if n.op == "PlaceholderWithDefault" and n.name in public]
    if not nodes:
        return {}
    with cpu_session(subgraph.imported(subgraph.cut(graph, nodes))) as session:
        return {public[node]: np.asarray(session.run(f"{node}:0")) for node in nodes}


def _without_unused_placeholders(model: Model, updates: Sequence[str]) -> Model:
    """Without what only the constants read, and with no placeholder but the inputs."""
    graph = subgraph.cut(model.graph, [*model.io_nodes, *updates])
    for node in graph.node:
        if node.op == "PlaceholderWithDefault" and f"{node.name}:0" not in model.inputs.values():
            attr = {"T": node.attr["dtype"]}
            node.CopyFrom(NodeDef(name=node.name, op="Identity", input=node.input, attr=attr))
    return replace(model, graph=graph)


def _runner(
    graph: tf.Graph, model: Model, state: State, constants: Arrays, updates: Sequence[str]
) -> CallRunner:
    load, stored = state.loader(graph)
    fetches = {name: graph.get_tensor_by_name(tensor) for name, tensor in model.outputs.items()}
    fixed = {f"{node}:0": value for node, value in constants.items()}

    def run(calls: Sequence[Arrays], watched: Sequence[str]) -> list[tuple[Arrays, Arrays]]:
        with graph.as_default():
            reads = {n: value_of(graph, graph.get_operation_by_name(n).node_def) for n in watched}
        results: list[tuple[Arrays, Arrays]] = []
        # A new session each time, as a run may write to variables or move a random op on.
        with cpu_session(graph) as session:
            session.run(load, stored)

            def arrays(tensors: Mapping[str, tf.Tensor], feeds: Arrays, *targets: Any) -> Arrays:
                found, _ = session.run((tensors, targets), feeds)
                # Copies, as a result may share its memory with a variable.
                return {n: np.array(found[n], t.dtype.as_numpy_dtype) for n, t in tensors.items()}

            for feeds in calls:
                fed = fixed | {tensor: feeds[name] for name, tensor in model.inputs.items()}
                outputs = arrays(fetches, fed, *(updates if watched else ()))
                results.append((outputs, arrays(reads, {})))
        return results

    return run


def _files(opened: OpenedGraph, checkpoint: Path | None) -> list[Path]:
    own = opened.file.parent if opened.format == "SavedModel" else opened.file
    return [own, *([Path(f"{checkpoint}.index")] if checkpoint else [])]

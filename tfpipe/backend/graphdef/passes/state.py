"""Finds the state that a model keeps between calls, and makes it extra inputs and outputs.

State is a variable that a call writes, and whose value can reach an output of the next call.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from tfpipe.backend.compat.graph_defs import cpu_session
from tfpipe.backend.graphdef import graphs
from tfpipe.backend.graphdef.graphs import FunctionDef, GraphDef, NodeDef, node_name, operands
from tfpipe.backend.graphdef.model import Model, Pass
from tfpipe.backend.graphdef.passes.arguments import pass_constants_in
from tfpipe.backend.graphdef.passes.branches import remove_dead_branches
from tfpipe.backend.graphdef.passes.editing import Body, attr_value
from tfpipe.backend.graphdef.passes.inline import inline_calls
from tfpipe.backend.graphdef.passes.portable import drop_placement
from tfpipe.backend.graphdef.passes.seeds import randomize_advancing_seeds
from tfpipe.backend.graphdef.passes.switches import remove_dead_switches
from tfpipe.backend.graphdef.passes.updates import (
    ANY_WRITE,
    NEW_VALUE,
    WRITES,
    compute_without_writing,
)
from tfpipe.backend.graphdef.weights import placeholder_for

_HANDLE_COPIES = frozenset({"Identity", "Switch", "Enter", "RefSwitch", "RefEnter", "RefIdentity"})
_MOST_NESTED_BRANCHES = 8


@dataclass(frozen=True)
class StateVariable:
    node: str
    name: str  # as its model calls it
    input: str  # what an export with explicit state calls it before a call
    output: str  # and after


class UnsupportedState(Exception):
    """Its text says which variable cannot become an input and an output, and why."""


def find_state(model: Model) -> list[StateVariable]:
    if not any(ANY_WRITE.fullmatch(node.op) for node in graphs.all_nodes(model.graph)):
        return []
    try:
        flat = _flattened(model)
    except (ValueError, tf.errors.OpError):  # the export reports why; this can only find too much
        flat = model
    nodes = {node.name: node for node in flat.graph.node}
    writers: dict[str, list[str]] = {}
    for variable, writer in _writes(nodes, graphs.functions(flat.graph)):
        writers.setdefault(variable, []).append(writer)

    def sources(name: str) -> list[str]:
        return [*map(node_name, _values_read(nodes[name])), *writers.get(name, ())]

    felt = graphs.reachable(map(node_name, flat.outputs.values()), sources)
    held = {*model.variables, *model.tables}
    found: list[StateVariable] = []
    taken = {*model.inputs, *model.outputs, *nodes}
    for node in sorted(felt & held & set(writers)):
        name = graphs.unused_name(model.variable_names.get(node, node), [v.name for v in found])
        word = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        before = graphs.unused_name(f"state_{word}", taken)
        after = graphs.unused_name(f"next_{before}", taken)
        taken |= {before, after}
        found.append(StateVariable(node, name, before, after))
    return found


def make_state_explicit(model: Model, state: Sequence[StateVariable]) -> Model:
    flat = _flattened(model)
    graph = flat.copy_of_graph()
    inputs, outputs = dict(model.inputs), dict(model.outputs)
    for variable in state:
        if variable.node not in model.variables:
            raise UnsupportedState(f"{variable.name!r} is a table")
        outputs[variable.output] = f"{_thread(graph, variable, model.variables[variable.node])}:0"
        inputs[variable.input] = f"{variable.node}:0"
    rest = {n: v for n, v in model.variables.items() if all(n != each.node for each in state)}
    return replace(flat, graph=graph, inputs=inputs, outputs=outputs, variables=rest)


def _thread(graph: GraphDef, variable: StateVariable, value: np.ndarray) -> str:
    """Has each use of the variable take the value last written, and returns the last write."""
    nodes = {node.name: node for node in graph.node}
    dtype = tf.as_dtype(value.dtype).as_datatype_enum
    is_reference = nodes[variable.node].op in ("Variable", "VariableV2")
    uses = [n for n in graph.node if any(_handle(nodes, r) == variable.node for r in operands(n))]
    writes = [n for n in uses if ANY_WRITE.fullmatch(n.op)]
    writes = [n for n in writes if _handle(nodes, n.input[0]) == variable.node]
    for use in uses:
        is_read = use.op in ("Identity", "ReadVariableOp") or (
            is_reference and use not in writes and use.op not in _HANDLE_COPIES
        )
        if not (is_read or use.op in (*WRITES, *NEW_VALUE)) or (
            use in writes and _is_gated(nodes, use)
        ):
            raise UnsupportedState(
                f"{variable.name!r} is used inside a loop or a conditional, or a slice at a time "
                f"({use.name!r}, {use.op})"
            )
    waits = {n.name: _waits_for(nodes, n) for n in uses}
    writes.sort(key=lambda write: len(waits[write.name]))
    if any(a.name not in waits[b.name] for a, b in itertools.pairwise(writes)):
        raise UnsupportedState(f"{variable.name!r} is written several times, in no fixed order")

    handles = {r for use in uses for r in operands(use) if _handle(nodes, r) == variable.node}
    for use in uses:
        earlier = [write.name for write in writes if write.name in waits[use.name]]
        current = earlier[-1] if earlier else variable.node
        use.input[:] = [current if r in handles else r for r in use.input]
        if use in writes:
            use.op = use.op.removesuffix("VariableOp")
            compute_without_writing(use)
        elif use.op in ("Identity", "ReadVariableOp"):
            use.op = "Identity"
            use.ClearField("attr")
        else:
            continue
        use.attr["T"].type = dtype
    nodes[variable.node].CopyFrom(placeholder_for(variable.node, value))
    return writes[-1].name


def _waits_for(nodes: Mapping[str, NodeDef], node: NodeDef) -> set[str]:
    return graphs.reachable(map(node_name, node.input), lambda n: map(node_name, nodes[n].input))


def _is_gated(nodes: Mapping[str, NodeDef], node: NodeDef) -> bool:
    """Whether the node lies in a Switch and Merge conditional or loop, and not merely after one."""

    def inside(name: str) -> Iterable[str]:
        return () if nodes[name].op in ("Merge", "Exit") else map(node_name, nodes[name].input)

    return any(nodes[n].op in ("Switch", "Enter") for n in graphs.reachable([node.name], inside))


def _handle(nodes: Mapping[str, NodeDef], reference: str) -> str:
    """The variable, or the argument of a function, behind any copies of its handle."""
    name = node_name(reference)
    while name in nodes and nodes[name].op in _HANDLE_COPIES:
        name = node_name(nodes[name].input[0])
    return name


def _writes(
    nodes: Mapping[str, NodeDef], library: Mapping[str, FunctionDef]
) -> Iterator[tuple[str, str]]:
    """Each handle that is written, with the op that writes it or that calls what does."""
    for node in nodes.values():
        if ANY_WRITE.fullmatch(node.op):
            variable = _handle(nodes, node.input[0])
            while variable in nodes and nodes[variable].op in NEW_VALUE:  # they return their handle
                variable = _handle(nodes, nodes[variable].input[0])
            yield variable, node.name
        for name in (node.op, *(callee.name for callee in graphs.callees(node))):
            if name in library:
                body = {inner.name: inner for inner in library[name].node_def}
                written = {handle for handle, _ in _writes(body, library)}
                # From the end, as a conditional's first operand is no argument of its branches.
                arguments = reversed(library[name].signature.input_arg)
                for argument, operand in zip(arguments, reversed(operands(node)), strict=False):
                    if argument.name in written:
                        yield _handle(nodes, operand), node.name


def _values_read(node: NodeDef) -> list[str]:
    """Batch norm in training mode is handed its moving averages only to update them."""
    is_training = node.op.startswith("FusedBatchNorm") and attr_value(
        node, "is_training", "b", True
    )
    return operands(node)[:3] if is_training else operands(node)


def _flattened(model: Model) -> Model:
    """With calls inlined, and without the branches that the constants switch off."""
    model = drop_placement(model)
    for _ in range(_MOST_NESTED_BRANCHES):
        before = model.graph
        model = _with_conditions_folded(_keeping_writes(inline_calls, model))
        model = _keeping_writes(remove_dead_branches, pass_constants_in(model))
        model = remove_dead_switches(model)
        if model.graph == before:
            break
    return randomize_advancing_seeds(model)


def _keeping_writes(rewrite: Pass, model: Model) -> Model:
    """Grappler drops a write that no output waits for."""
    writes = {f"^{n.name}": n.name for n in model.graph.node if ANY_WRITE.fullmatch(n.op)}
    return model.with_graph(rewrite(replace(model, outputs={**model.outputs, **writes})).graph)


def _with_conditions_folded(model: Model) -> Model:
    """Grappler's folding would also drop the writes that no output waits for."""
    graph = model.copy_of_graph()
    body = Body(graph.node)
    for node in graph.node:
        node.op = "Switch" if node.op == "RefSwitch" else node.op
    conditions = {
        body.origin(node.input[1 if node.op == "Switch" else 0])
        for node in body.with_ops(["Switch", *graphs.CONDITIONALS])
    }
    for name in sorted(c for c in conditions if ":" not in c and body.named[c].op != "Const"):
        part = graphs.ancestors(graph, [name], control=True)
        if all(_is_foldable(node) for node in part):
            with tf.Graph().as_default(), cpu_session() as session:
                tf.import_graph_def(GraphDef(node=part, versions=graph.versions), name="")
                body.named[name].CopyFrom(graphs.constant(name, session.run(f"{name}:0")))
    return model.with_graph(graph)


def _is_foldable(node: NodeDef) -> bool:
    return node.op.startswith(
        ("Const", "Identity", "Cast", "Logical", "Equal", "NotEqual", "Less", "Greater", "Squeeze")
    )

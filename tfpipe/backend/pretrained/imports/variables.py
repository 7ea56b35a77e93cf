"""Finds a stored graph's weights, among its variables or its constants, and which may train."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfpipe.backend.compat import graph_defs
from tfpipe.backend.graphdef.graphs import (
    GraphDef,
    NodeDef,
    ancestors,
    node_name,
    operands,
    reachable,
)
from tfpipe.backend.graphdef.model import Arrays, Model, to_array
from tfpipe.backend.graphdef.passes.editing import ADDS, COPIES, DIVIDES
from tfpipe.backend.pretrained.sources.files import OpenedGraph
from tfpipe.backend.pretrained.sources.state import read_state

_PRODUCTS = ("Conv", "DepthwiseConv", "MatMul", "BatchMatMul", "Einsum", "Gather", "BlockLSTM")
_AFFINE = ("Add", "BiasAdd", "Sub", "Mul", "FusedBatchNorm", "BatchNorm")
_SAME_VALUES = COPIES | {"Reshape", "ExpandDims", "Squeeze", "Cast", "Enter", "Switch"}
# The operands that are the mean and the variance.
_FUSED_STATISTICS = {"FusedBatchNorm": slice(3, 5), "BatchNormWithGlobal": slice(1, 3)}


class Dataflow:
    """Which op reads which, and which are computed from the `inputs`."""

    def __init__(self, graph: GraphDef, inputs: Iterable[str]) -> None:
        self.nodes: dict[str, NodeDef] = {node.name: node for node in graph.node}
        self.readers: dict[str, list[str]] = defaultdict(list)
        for name in self.nodes:
            for source in self.sources(name):
                self.readers[source].append(name)
        self.of_data = self.after(map(node_name, inputs))

    def op(self, name: str) -> str:
        return str(self.nodes[name].op)

    def sources(self, name: str) -> list[str]:
        return [node_name(reference) for reference in operands(self.nodes[name])]

    def after(self, names: Iterable[str]) -> set[str]:
        return reachable(names, self.readers.__getitem__)


def stored_weights(model: Model, opened: OpenedGraph) -> Arrays:
    """By node: the float variables or, in a frozen graph, the constants that are weights."""
    if model.variables:
        return {name: value for name, value in model.variables.items() if _is_float(value)}
    flow, stored = Dataflow(model.graph, model.inputs.values()), Dataflow(opened.graph, ())
    own = {name for name, node in stored.nodes.items() if node.op == "Const"}  # not `constants`
    constants = {
        name: np.asarray(tf.make_ndarray(node.attr["value"].tensor))
        for name, node in flow.nodes.items()
        if name in own and node.op == "Const" and tf.as_dtype(node.attr["dtype"].type).is_floating
    }
    found = {name for name, value in constants.items() if _was_variable(name, value, stored)}
    if not any(constants[name].ndim > 1 for name in found):  # an optimizer has removed the reads
        found.update(_used_as_weights(constants, flow))
    return {name: constants[name] for name in sorted(found)}


def feedable(model: Model) -> Arrays:
    """The variables of any type, but for those that decide a TensorFlow 1 conditional.

    They are baked in, since only a conditional that is decided can be differentiated.
    """
    predicates = [node.input[1] for node in model.graph.node if node.op.endswith("Switch")]
    deciding = {node.name for node in ancestors(model.graph, predicates, control=False)}
    return {name: value for name, value in model.variables.items() if name not in deciding}


def unread(model: Model, opened: OpenedGraph, checkpoint: Path | None) -> Arrays:
    """The other resource variables of a TensorFlow 1 graph, such as its global step."""
    if opened.meta.HasField("object_graph_def") or not checkpoint:
        return {}
    nodes = [
        n for n in opened.graph.node if n.op == "VarHandleOp" and n.name not in model.variables
    ]
    local = _collection(opened, "local_variables")  # a metric's totals, which are never saved
    saved = read_state(opened, [node for node in nodes if node.name not in local], checkpoint)
    return {**saved.variables, **{node.name: _zeros(node) for node in nodes if node.name in local}}


def _zeros(variable: NodeDef) -> np.ndarray:
    shape = [max(axis.size, 0) for axis in variable.attr["shape"].shape.dim]
    return to_array(tf.zeros(shape, tf.as_dtype(variable.attr["dtype"].type)))


def _collection(opened: OpenedGraph, key: str) -> set[str]:
    """The nodes of the variables in it."""
    collections = opened.meta.collection_def
    listed = collections[key].bytes_list.value if key in collections else ()
    return {node_name(graph_defs.VariableDef.FromString(each).variable_name) for each in listed}


def _is_float(value: np.ndarray) -> bool:
    return value.dtype != object and bool(tf.as_dtype(value.dtype).is_floating)


def _was_variable(name: str, value: np.ndarray, flow: Dataflow) -> bool:
    """Freezing leaves each read of a variable behind, as an Identity."""
    readers = flow.readers[name]
    if not readers or any(flow.op(reader) != "Identity" for reader in readers):
        return False
    return value.size > 1 or any("read" in each.rpartition("/")[2].lower() for each in readers)


def _used_as_weights(constants: Arrays, flow: Dataflow) -> Iterator[str]:
    """Kernels, and what scales or shifts a tensor after one. Inputs' scaling comes before."""
    products = {name for name in flow.of_data if flow.op(name).startswith(_PRODUCTS)}
    affine = {name for name in flow.after(products) if flow.op(name).startswith(_AFFINE)}
    biases = {
        name
        for name in affine
        if "Add" in flow.op(name) and not products.isdisjoint(flow.sources(name))
    }
    for name, value in constants.items():
        met = reachable([name], lambda each: () if each in flow.of_data else flow.readers[each])
        if value.ndim and met & (products | (affine if value.size > 1 else biases)):
            yield name


def running_statistics(flow: Dataflow, weights: Collection[str]) -> set[str]:
    """The means, variances and epsilons of batch normalization, fused or written out."""

    def origins(names: Iterable[str], through: Collection[str] = _SAME_VALUES) -> set[str]:
        def copied(name: str) -> list[str]:
            sources = flow.sources(name) if flow.op(name) in through else []
            return sources if flow.op(name) in ADDS else sources[:1]

        return {name for name in reachable(names, copied) if name in weights}

    found: set[str] = set()
    roots = set()
    for name in flow.nodes:
        for op, places in _FUSED_STATISTICS.items():
            if flow.op(name).startswith(op):
                found |= origins(flow.sources(name)[places])
        if flow.op(name) in ("Rsqrt", "Sqrt") and name not in flow.of_data:
            variances = origins(flow.sources(name), _SAME_VALUES | ADDS)
            found |= variances
            roots.update([name] if variances else [])

    scales = flow.after(roots) - flow.of_data
    for name in (name for name in flow.nodes if flow.op(name) == "Sub"):
        subtracted = flow.sources(name)[1]
        if subtracted in scales and flow.op(subtracted) == "Mul":  # beta - mean * scale
            found |= origins(set(flow.sources(subtracted)) - scales)
        elif any(  # (x - mean) * scale
            flow.op(reader) in {"Mul", *DIVIDES} and not scales.isdisjoint(flow.sources(reader))
            for reader in flow.readers[name]
        ):
            found |= origins([subtracted])
    return found


def saved_variables(opened: OpenedGraph) -> Mapping[str, tuple[str, bool]]:
    """By node, the name that the file has for a variable, and whether it was made trainable."""
    meta = opened.meta
    if "trainable_variables" in meta.collection_def:
        trained = _collection(opened, "trainable_variables")
        variables = (node.name for node in opened.graph.node if node.op.startswith("Var"))
        return {name: (name, name in trained) for name in variables}
    objects, found = meta.object_graph_def, {}
    for call in (node for node in opened.graph.node if node.op.endswith("PartitionedCall")):
        if (function := call.attr["f"].func.name) in objects.concrete_functions:
            captured = objects.concrete_functions[function].bound_inputs
            for index, reference in zip(captured[::-1], operands(call)[::-1], strict=False):
                if objects.nodes[index].HasField("variable"):
                    variable, node = objects.nodes[index].variable, node_name(reference)
                    found[node] = (variable.name or node, variable.trainable)
    return found

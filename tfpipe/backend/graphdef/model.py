"""The value that sources make, passes rewrite and formats write."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfpipe.backend.graphdef.graphs import GraphDef, node_name

Arrays: TypeAlias = Mapping[str, np.ndarray]
Runner: TypeAlias = Callable[[Arrays], Arrays]
# Runs calls in a row. Gives the outputs of each, and the named variables' values after it.
CallRunner: TypeAlias = Callable[[Sequence[Arrays], Sequence[str]], list[tuple[Arrays, Arrays]]]


@dataclass(frozen=True, eq=False)
class Model:
    """A graph and its named inputs and outputs. A pass edits a copy of the graph."""

    graph: GraphDef = field(repr=False)
    inputs: Mapping[str, str]  # public name to tensor, as in `x:0`
    outputs: Mapping[str, str]
    # State that is not in the graph yet, by the node that stands for it.
    variables: Arrays = field(default_factory=dict, repr=False)
    tables: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, repr=False)
    variable_names: Mapping[str, str] = field(default_factory=dict)  # where not their nodes' names
    # A large model's large constants, by the placeholder that stands for each.
    weights: Arrays = field(default_factory=dict, repr=False)
    is_large: bool = False  # whether the passes put such constants there

    @property
    def bytes(self) -> int:
        entries = (array for pair in self.tables.values() for array in pair)
        arrays = (*self.variables.values(), *self.weights.values(), *entries)
        return int(self.graph.ByteSize()) + sum(array.nbytes for array in arrays)

    @property
    def io_nodes(self) -> list[str]:
        """The nodes of the inputs and outputs, which every pass must keep."""
        return sorted({node_name(t) for t in (*self.inputs.values(), *self.outputs.values())})

    def copy_of_graph(self) -> GraphDef:
        graph = GraphDef()
        graph.CopyFrom(self.graph)
        return graph

    def with_graph(self, graph: GraphDef) -> Model:
        return replace(self, graph=graph)

    def imported(self) -> tf.Graph:
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(self.graph, name="")
        return graph

    def specs(self) -> tuple[dict[str, tf.TensorSpec], dict[str, tf.TensorSpec]]:
        """The types and shapes of the inputs and of the outputs."""
        graph = self.imported()

        def of(named: Mapping[str, str]) -> dict[str, tf.TensorSpec]:
            tensors = {name: graph.get_tensor_by_name(tensor) for name, tensor in named.items()}
            return {name: tf.TensorSpec(t.shape, t.dtype) for name, t in tensors.items()}

        return of(self.inputs), of(self.outputs)

    def signature_def(self) -> Any:
        signature = tf.compat.v1.MetaGraphDef().signature_def["new"]  # its class is not public
        ends = (signature.inputs, self.inputs), (signature.outputs, self.outputs)
        for (infos, tensors), specs in zip(ends, self.specs(), strict=True):
            for name, spec in specs.items():
                infos[name].name, infos[name].dtype = tensors[name], spec.dtype.as_datatype_enum
                infos[name].tensor_shape.CopyFrom(spec.shape.as_proto())
        return signature


Pass: TypeAlias = Callable[[Model], Model]


def to_tensors(arrays: Arrays, specs: Mapping[str, tf.TensorSpec]) -> dict[str, tf.Tensor]:
    return {name: tf.constant(arrays[name], spec.dtype) for name, spec in specs.items()}


def to_arrays(tensors: Mapping[str, Any]) -> Arrays:
    return {name: to_array(tensor) for name, tensor in tensors.items()}


def to_array(tensor: Any) -> np.ndarray:
    return np.asarray(tensor.numpy(), tensor.dtype.as_numpy_dtype)

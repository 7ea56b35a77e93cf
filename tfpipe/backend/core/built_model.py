"""A built graph: its Keras layers and metrics, and the one set of variables that stages share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfpipe.errors import Diagnostic
from tfpipe.graph.class_order import ClassOrder
from tfpipe.graph.graph import Graph
from tfpipe.graph.nodes import InputNode, Node, PlaceholderNode, VariableNode
from tfpipe.graph.variables import VariableInfo
from tfpipe.runs.artifacts.npz import Arrays
from tfpipe.spec.types import Runtime, Scalar, shape_of


@dataclass
class BuiltModel:
    graph: Graph
    seed: int
    runtime: Runtime
    layers: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, Any] = field(default_factory=dict)
    info: dict[str, VariableInfo] = field(default_factory=dict)
    adapters: dict[str, Any] = field(default_factory=dict)  # of LoRA, by the name of the kernel
    specs: dict[str, Any] = field(default_factory=dict)  # each node's TensorSpec, or a list of them
    state: dict[str, npt.NDArray[Any]] = field(default_factory=dict)  # fixed, such as vocabularies
    classes: Mapping[str, tuple[Scalar, ...]] = field(default_factory=dict)  # by input
    class_orders: dict[str, ClassOrder] = field(default_factory=dict)  # of the weights in force
    ops: Any = None  # the whole graph in inference mode, as a GraphDef
    warnings: list[Diagnostic] = field(default_factory=list)

    def snapshot(self) -> Arrays:
        values = {
            name: np.array(variable.value.numpy()) for name, variable in self.variables.items()
        }
        return values | self.state

    def parameters(self, names: Iterable[str]) -> int:
        return sum(math.prod(self.variables[name].shape) for name in names)

    def signature(self, names: Iterable[str]) -> dict[str, tf.TensorSpec]:
        """The types of these inputs and placeholders."""
        return {name: _spec(self.graph.nodes[name]) for name in names}

    def has_bounds(self, name: str) -> bool:
        node = self.graph.nodes.get(name)
        return isinstance(node, VariableNode) and node.decl.bounds is not None

    def bounded(self, name: str, value: tf.Tensor) -> tf.Tensor:
        """The value, clipped to the variable's bounds if it has any."""
        node = self.graph.nodes.get(name)
        if not (isinstance(node, VariableNode) and node.decl.bounds):
            return value
        return tf.clip_by_value(value, *_inward(*node.decl.bounds.value, value.dtype))


def _spec(node: Node) -> tf.TensorSpec:
    if isinstance(node, InputNode):
        return tf.TensorSpec([None, *node.decl.shape], node.decl.dtype)
    assert isinstance(node, PlaceholderNode)
    return tf.TensorSpec(shape_of(node.default), node.dtype)


def _inward(low: float, high: float, dtype: tf.DType) -> tuple[Any, Any]:
    """The bounds in this type, rounded inward: float32's 0.1 lies above 0.1."""
    cast = dtype.as_numpy_dtype
    if dtype.is_integer:
        return cast(math.ceil(max(low, dtype.min))), cast(math.floor(min(high, dtype.max)))
    lowest, highest = cast(low), cast(high)
    return (
        lowest if float(lowest) >= low else np.nextafter(lowest, cast(math.inf)),
        highest if float(highest) <= high else np.nextafter(highest, cast(-math.inf)),
    )

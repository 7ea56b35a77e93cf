"""The layers that Keras 2 made of TensorFlow calls, such as `x / 127.5 - 1`.

The file names the function, so only those that compute on tensors and do nothing else are allowed.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import keras
import tensorflow as tf
from google.protobuf import json_format

from tfpipe.backend.pretrained.keras2.configs import Config

CLASSES = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")

_FUNCTIONS = re.compile(
    r"(compat\.v1\.)?("
    r"(math|nn|linalg|image|signal|bitwise|strings|__operators__)"
    r"\.(?!.*(random|dropout|sample))[a-z]\w*"
    r"|argsort|batch_to_space|boolean_mask|broadcast_to|cast|clip_by_norm|clip_by_value|concat"
    r"|convert_to_tensor|einsum|ensure_shape|expand_dims|eye|fill|gather|gather_nd|identity"
    r"|linspace|meshgrid|norm|one_hot|ones|ones_like|pad|range|rank|repeat|reshape|reverse"
    r"|reverse_sequence|roll|scatter_nd|searchsorted|sequence_mask|shape|size|slice|sort"
    r"|space_to_batch|space_to_batch_nd|space_to_depth|depth_to_space|split|squeeze|stack"
    r"|stop_gradient|strided_slice|tensordot|tile|transpose|unstack|where|zeros|zeros_like)"
)
_OPS = re.compile(
    r"Abs|Add|AddN|AddV2|ArgMax|BatchMatMul(V2)?|BiasAdd|Cast|ConcatV2|Cos|DepthToSpace|Elu|Equal"
    r"|Erf|Exp|ExpandDims|Fill|Floor|GatherV2|Greater(Equal)?|Identity|LeakyRelu|Less(Equal)?|Log"
    r"|MatMul|Max|Maximum|Mean|Min|Minimum|MirrorPad|Mul|Neg|NotEqual|Pack|Pad|PadV2|Pow|Prod"
    r"|RealDiv|Relu6?|Reshape|Resize(Bilinear|NearestNeighbor)|ReverseV2|Rsqrt|Select(V2)?|Shape"
    r"|Sigmoid|Sin|Slice|Softmax|Softplus|SpaceToDepth|SplitV?|Sqrt|Square|SquaredDifference"
    r"|Squeeze|StopGradient|StridedSlice|Sub|Sum|Tanh|Tile|Transpose|Unpack"
)


class TFOpLambda(keras.layers.Layer):
    """One call of a TensorFlow function. It takes the tensors, and holds the other arguments."""

    def __init__(self, function: Callable[..., Any], first: Any, named: Config, name: str) -> None:
        super().__init__(name=name, autocast=False)
        leaves = tf.nest.flatten((first, named))
        places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, keras.KerasTensor)]

        def run(tensors: list[Any]) -> Any:
            given = dict(zip(places, tensors, strict=True))
            filled = [given.get(at, leaf) for at, leaf in enumerate(leaves)]
            argument, keywords = tf.nest.pack_sequence_as((first, named), filled)
            return function(argument, **keywords)

        self.run = run

    def call(self, inputs: Any) -> Any:
        return self.run(tf.nest.flatten(inputs))


def applied(kind: str, config: Config, name: str, first: Any, named: Config) -> Any:
    function = _op(config) if kind == "TensorFlowOpLayer" else _function(config["function"])
    if kind == "SlicingOpLambda":
        function = _with_slices(function)
    tensors = [t for t in tf.nest.flatten((first, named)) if isinstance(t, keras.KerasTensor)]
    return TFOpLambda(function, first, named, name)(tensors if len(tensors) > 1 else tensors[0])


def _function(name: str) -> Any:
    if not _FUNCTIONS.fullmatch(name):
        raise ValueError(f"it calls tf.{name}, which tfpipe does not run from a file")
    return reduce(getattr, name.split("."), tf)


def _with_slices(function: Callable[..., Any]) -> Callable[..., Any]:
    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return slice(value["start"], value["stop"], value["step"])
        return tuple(map(restored, value)) if isinstance(value, list | tuple) else value

    return lambda tensor, **named: function(tensor, **{k: restored(v) for k, v in named.items()})


def _op(config: Config) -> Callable[..., Any]:
    """Up to TensorFlow 2.3, the layer holds a NodeDef, and its constant inputs by position."""
    node = json_format.ParseDict(config["node_def"], tf.compat.v1.NodeDef())
    if not _OPS.fullmatch(node.op):
        raise ValueError(f"it holds the op {node.op}, which tfpipe does not run from a file")
    op = getattr(tf.raw_ops, node.op)
    parameters = list(inspect.signature(op).parameters)
    attributes = {key: _attribute(node.attr[key]) for key in parameters if key in node.attr}
    constants = sorted((int(at), value) for at, value in (config.get("constants") or {}).items())

    def run(tensors: Any) -> Any:
        inputs = tf.nest.flatten(tensors)
        for at, value in constants:
            inputs.insert(at, value)
        if "N" in node.attr:  # its first input is a list
            count = node.attr["N"].i
            inputs = [inputs[:count], *inputs[count:]]
        return op(**dict(zip(parameters, inputs, strict=False)), **attributes)

    return run


def _attribute(value: Any) -> Any:
    field = value.WhichOneof("value")
    if field == "list":
        return list(value.list.i)
    return tf.as_dtype(value.type) if field == "type" else getattr(value, field)

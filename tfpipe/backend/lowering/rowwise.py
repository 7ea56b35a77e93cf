"""Tells whether an operation treats each example alone, so that it can be run in batches.

Evaluation, prediction, the cache and replicas all take their answer from here. In doubt it is no.
That costs memory, as the rest is then computed over all rows at once, while a wrong yes would make
a result depend on the batch size, or on the number of replicas.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.core.values import Value, is_batched, tensors_in
from tfpipe.backend.lowering import functions
from tfpipe.graph.graph import depth_first

_SUMS = (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2)
_MIX_EXAMPLES = ("MixUp", "CutMix", "Mosaic")  # in training mode
_ALONG_THE_LAST_AXIS = ("softmax", "log_softmax", "sparsemax", "glu")  # activations
_SAME_IN_BOTH_MODES = (keras.layers.Resizing, keras.layers.CenterCrop)  # yet they take `training`
_AXIS_INPUT = {"Cumsum": 1, "Cumprod": 1, "ReverseV2": 1, "Roll": 2}  # of ops that keep the shape

_ADD_AN_AXIS = {"expand_dims", "stack", "one_hot"}
_ALSO_ELEMENTWISE = {
    *("where", "cast", "saturate_cast", "threshold", "binary_crossentropy", "full_like"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"),
    *("left_shift", "right_shift"),
}
_ACROSS_ROWS = {
    *("transpose", "tril", "triu", "diag", "diagflat", "ravel", "nonzero", "argwhere", "unique"),
    *("flipud", "rot90", "vstack", "hstack", "corrcoef", "cov", "vander", "diagonal", "trace"),
    *("cholesky", "inv", "qr", "svd", "eig", "eigh", "lu_factor", "pinv", "ediff1d"),
    *("fft", "fft2", "ifft2", "rfft", "irfft", "histogram", "bincount", "unstack"),
    *("cholesky_inverse", "circle", "cdist"),
}
_WITHIN_A_ROW = {"fliplr", "view", "view_as_real", "view_as_complex", "dstack", "column_stack"}


def keeps_rows(operands: Sequence[Value], result: Value) -> bool:
    """Whether the result has a batch axis exactly when an operand has, as row-wise ops must."""
    batched = any(map(is_batched, tensors_in(list(operands))))
    return all(t.shape.rank is not None and is_batched(t) == batched for t in _shaped(result))


def layer(layer: Any, operands: Sequence[Value], result: Value, *, training: bool) -> bool:
    """`result` holds tensors or, before the call, their specs.

    The caller handles a layer's random ops, the moments of batch normalization, and padding.
    """
    if (combines := getattr(layer, "combines_examples", None)) is not None:
        return not combines  # an imported graph has been tried on rows
    given, results = tensors_in(list(operands)), _shaped(result)
    if not keeps_rows(operands, result):
        return False
    if not any(map(is_batched, given)) or pads_to_longest(layer):
        return True
    if _dynamic_axes(results) > _dynamic_axes(given):  # a size that may follow from the other rows
        return False
    ranks = {each.shape.rank for each in results}
    return not any(_combines(inner, ranks, training) for inner in keras_layers.all_layers(layer))


def _combines(layer: Any, ranks: set[int], training: bool) -> bool:
    """`ranks` are those of the results."""
    axes = tf.nest.flatten(getattr(layer, "axis", None))
    if getattr(getattr(layer, "activation", None), "__name__", "") in _ALONG_THE_LAST_AXIS:
        axes.append(-1)
    # These take three axes for a single image, whose height is then the batch.
    of_images = ".image_preprocessing." in type(layer).__module__
    return (
        not {0, *(-rank for rank in ranks)}.isdisjoint(axes)
        or (of_images and 3 in ranks)
        or (training and type(layer).__name__ in _MIX_EXAMPLES)
        # It clips at a distance from the loudest value of the batch.
        or (isinstance(layer, keras.layers.MelSpectrogram) and layer.power_to_db)
        or pads_to_longest(layer)
    )


def pads_to_longest(layer: Any) -> bool:
    """Whether it fills each row with zeros, up to the longest of the batch."""
    if not isinstance(layer, keras.layers.TextVectorization):
        return False
    config = layer.get_config()
    dynamic = config["output_mode"] == "int" and not config["output_sequence_length"]
    return dynamic and not config["ragged"]


def uses_training_mode(layer: Any) -> bool:
    """Whether training mode may change what it computes."""
    return any(
        "training" in inspect.signature(inner.call).parameters
        and not isinstance(inner, _SAME_IN_BOTH_MODES)
        for inner in keras_layers.all_layers(layer)
    )


def has_batch_regularizer(layer: Any) -> bool:
    """Whether an activity regularizer in it may be more than a sum over the examples."""
    penalties = (inner.activity_regularizer for inner in keras_layers.all_layers(layer))
    return any(penalty is not None and type(penalty) not in _SUMS for penalty in penalties)


def runs_user_code(layer: Any) -> bool:
    """Whether it runs the user's code, of which only the traced ops tell anything."""
    return any(
        type(inner).__module__.partition(".")[0] not in ("keras", "keras_hub", "tfpipe")
        or isinstance(inner, keras.layers.Lambda)
        for inner in keras_layers.all_layers(layer)
    )


def traced_between(operands: Value, results: Value) -> list[tf.Tensor]:
    """The results, and what they are computed from, back to the operands."""
    given = set(map(id, tensors_in(operands)))

    def traced(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        return [each for each in tensors if id(each) not in given and tf.is_symbolic_tensor(each)]

    return depth_first(traced(tensors_in(results)), lambda each: traced(each.op.inputs), id)


def mixes_rows(tensor: tf.Tensor) -> bool:
    """Whether its op works along the batch axis, reduces it, or multiplies the batch by itself."""
    op, rank = tensor.op, tensor.shape.rank
    of_rows = any(each.dtype.is_floating and is_batched(each) for each in op.inputs)
    if not (of_rows and tensor.dtype.is_floating and rank is not None):
        return False
    if op.type in _AXIS_INPUT:
        axes = tf.get_static_value(op.inputs[_AXIS_INPUT[op.type]])
        return axes is None or not (axes % rank).all()
    dynamic = _dynamic_axes([tensor])
    softmax = rank == 1 and op.type.endswith("Softmax")
    return not dynamic or (dynamic > 1 and op.type == "MatMul") or softmax


def elementwise(operands: Sequence[Value], result: Value) -> bool:
    rank = result.shape.rank if tf.is_tensor(result) else None
    batched = [tensor for tensor in tensors_in(list(operands)) if is_batched(tensor)]
    stacked = any(isinstance(operand, list) and tensors_in(operand) for operand in operands)
    aligned = all(tensor.shape.rank == rank for tensor in batched) and not (batched and stacked)
    return aligned and keeps_rows(operands, result)


def matmul(left: Value, right: Value, result: Value) -> bool:
    contracts_batch = tf.is_tensor(right) and is_batched(right) and right.shape.rank < 3
    return not contracts_batch and keeps_rows([left, right], result)


def index(value: Value, items: Sequence[Value], result: Value) -> bool:
    if isinstance(value, list | tuple):
        return len(items) == 1 and not tensors_in(list(items))
    picks = [tensor for tensor in tensors_in(list(items)) if is_batched(tensor)]
    if not (tf.is_tensor(value) and is_batched(value)):
        return not any(pick.dtype.is_bool for pick in picks) and keeps_rows(items, result)
    named_axes = sum(item is not None and item is not ... for item in items)
    spares_rows = (isinstance(items[0], slice) and items[0] == slice(None)) or (
        items[0] is ... and named_axes < value.shape.rank
    )
    return spares_rows and not picks


def function(name: str, bound: inspect.BoundArguments, result: Value) -> bool:
    operands = list(bound.arguments.values())
    batched = [tensor for tensor in tensors_in(operands) if is_batched(tensor)]
    short = name.rpartition(".")[2]
    if name == "ndim":
        return True
    if not keeps_rows(operands, result):
        return False
    if not batched:
        return True
    if short in _ACROSS_ROWS or _dynamic_axes(tensors_in(result)) > _dynamic_axes(batched):
        return False
    rank = max(tensor.shape.rank for tensor in batched)
    if (axes := axes_of(name, bound)) is not None:
        rank += short in _ADD_AN_AXIS
        picks_rows = name == "take" and len(batched) > 1
        return not picks_rows and all(isinstance(a, int) and a % rank != 0 for a in axes)
    if "y_pred" in bound.signature.parameters:
        return rank > 1
    if is_elementwise(name, bound):
        return elementwise(operands, result)
    if name == "matmul":
        return matmul(operands[0], operands[1], result)
    if name == "reshape":
        size = batched[0].shape[1:].num_elements()
        fixed = size is not None and not tensors_in(operands[1:])
        return fixed and size == result.shape[1:].num_elements()
    of_images = name.startswith("image.") and (rank == 4 or "rgb" in name)
    return _takes_one_tensor(bound) and (of_images or name in _WITHIN_A_ROW)


def axes_of(name: str, bound: inspect.BoundArguments) -> list[Any] | None:
    """The axes that a function works along, if it takes any. `[None]` stands for all."""
    parameter = bound.signature.parameters.get("axis")
    if parameter is None or name in _ACROSS_ROWS:
        return None
    axis = bound.arguments.get("axis", parameter.default)
    return [-1] if axis is None and name.endswith("_normalization") else tf.nest.flatten(axis)


def is_elementwise(name: str, bound: inspect.BoundArguments) -> bool:
    """Whether each value of the result comes from the values in the same place."""
    short = name.rpartition(".")[2]
    if short in _ACROSS_ROWS or short in _WITHIN_A_ROW or name.startswith("image."):
        return False
    if "y_pred" in bound.signature.parameters or axes_of(name, bound) is not None:
        return False
    several = functions.broadcasts(name, bound) or short in _ALSO_ELEMENTWISE
    return several or _takes_one_tensor(bound)


def _takes_one_tensor(bound: inspect.BoundArguments) -> bool:
    return sum(p.default is p.empty for p in bound.signature.parameters.values()) == 1


def _shaped(value: Value) -> list[Any]:
    leaves = tf.nest.flatten(value)
    return [leaf for leaf in leaves if tf.is_tensor(leaf) or isinstance(leaf, tf.TensorSpec)]


def _dynamic_axes(tensors: Iterable[Any]) -> int:
    """The most axes of unknown length that one of them has."""
    return max((each.shape.as_list().count(None) for each in tensors if each.shape.rank), default=0)

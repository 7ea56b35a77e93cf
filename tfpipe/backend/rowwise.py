"""Tells whether an operation treats each example alone, so that it can be run in batches.

In doubt the answer is no. That costs memory, as the rest is then computed over all rows at once,
while a wrong yes would make a result depend on the batch size, or on the number of replicas.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.functions import is_elementwise
from tfpipe.backend.values import Value, is_batched, tensors_in

_SUMS = (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2)
_ADD_AN_AXIS = {"expand_dims", "stack", "one_hot"}
_ONE_ARGUMENT_ACROSS_ROWS = {
    *("transpose", "tril", "triu", "diag", "diagflat", "ravel", "nonzero", "argwhere", "unique"),
    *("flipud", "rot90", "vstack", "hstack", "corrcoef", "cov", "vander", "diagonal", "trace"),
    *("cholesky", "inv", "qr", "svd", "eig", "eigh", "lu_factor", "pinv", "ediff1d"),
    *("fft", "fft2", "ifft2", "rfft", "irfft", "histogram", "bincount", "unstack"),
}


def keeps_rows(operands: Sequence[Value], result: Value) -> bool:
    """The least that any row-wise operation does: it has a batch axis just if an operand has."""
    batched = any(map(is_batched, tensors_in(list(operands))))
    results = tensors_in(result)
    return all(t.shape.rank is not None and is_batched(t) == batched for t in results)


def along_the_batch(layers: Sequence[Any], results: Sequence[Any]) -> bool:
    """Whether the `axis` of one of the layers is the first. `results` are tensors or specs."""
    first = {0, *(-result.shape.rank for result in results if result.shape.rank)}
    return not first.isdisjoint(tf.nest.flatten([getattr(x, "axis", None) for x in layers]))


def penalizes_the_batch(layer: Any) -> bool:
    """Whether its activity regularizer may be more than a sum over the examples."""
    penalty = layer.activity_regularizer
    return penalty is not None and type(penalty) not in _SUMS


def is_unknown(layer: Any) -> bool:
    """Nothing tells whether such a layer treats each example alone."""
    package = type(layer).__module__.partition(".")[0]
    return package not in ("keras", "keras_hub", "tfpipe") or isinstance(layer, keras.layers.Lambda)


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
    if name == "ndim":
        return True
    if not keeps_rows(operands, result):
        return False
    if not batched:
        return True
    if is_elementwise(name, bound):
        return elementwise(operands, result)
    parameters = bound.signature.parameters
    rank = max(tensor.shape.rank for tensor in batched)
    if "y_pred" in parameters:
        return rank > 1
    if "axis" in parameters:
        axis = bound.arguments.get("axis", parameters["axis"].default)
        axes = tf.nest.flatten(axis)
        rank += name in _ADD_AN_AXIS
        picks_rows = name == "take" and len(batched) > 1
        return not picks_rows and all(isinstance(a, int) and a % rank != 0 for a in axes)
    if name == "reshape":
        size = batched[0].shape[1:].num_elements()
        fixed = size is not None and not tensors_in(operands[1:])
        return fixed and size == result.shape[1:].num_elements()
    required = [p for p in parameters.values() if p.default is p.empty]
    one_argument = len(required) == 1 and name.rpartition(".")[2] not in _ONE_ARGUMENT_ACROSS_ROWS
    return one_argument or name in ("cast", "binary_crossentropy")

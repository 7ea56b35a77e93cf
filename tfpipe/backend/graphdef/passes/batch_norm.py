"""Folds batch norm into the convolution or matrix product before it.

At inference, batch norm in any spelling scales and shifts each channel, and so does a bias. A run
of such ops is one scale, which goes into the kernel, and one shift, which is written as `BiasAdd`:
that is the form that runtimes fuse with the product and the activation.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tfpipe.backend.graphdef.graphs import NodeDef
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.passes.channels import (
    UNCHANGED,
    Affine,
    Channels,
    as_affine,
    channels_first,
    moved,
)
from tfpipe.backend.graphdef.passes.editing import Body, attr_value, edited

# The axes of the kernel, always the second operand, that make up the output's channels.
_CONVOLUTIONS = {
    "Conv2D": (3,),
    "Conv3D": (4,),
    "DepthwiseConv2dNative": (2, 3),
    "Conv2DBackpropInput": (2,),
    "Conv3DBackpropInputV2": (3,),
}
# The attribute that transposes the kernel.
_MATRIX_PRODUCTS = {"MatMul": "transpose_b", "BatchMatMul": "adj_y", "BatchMatMulV2": "adj_y"}
_MOST_COPIES = 2  # of a shared kernel, which needs a copy for each different scale


class _Step(NamedTuple):
    node: NodeDef
    place: int  # of the operand that comes from the product
    channels: Channels


class _Fold(NamedTuple):
    product: NodeDef
    steps: list[_Step]
    kernel: np.ndarray
    shift: np.ndarray
    scaled: bool


def fold_batch_norms(model: Model) -> Model:
    with np.errstate(all="ignore"):  # a fold that is not finite is dropped
        return edited(model, _fold_all)


def _fold_all(body: Body) -> None:
    by_kernel = defaultdict(list)
    for product in body.with_ops([*_CONVOLUTIONS, *_MATRIX_PRODUCTS]):
        by_kernel[body.origin(product.input[1])].append(_plan(body, product))
    for folds in by_kernel.values():
        copies = {_digest(f.kernel) if f and f.scaled else None for f in folds}
        for fold in folds:
            if fold and (len(copies) <= _MOST_COPIES or not fold.scaled):
                _apply(body, fold)


def _digest(kernel: np.ndarray) -> bytes:
    return hashlib.sha256(kernel.ravel().view(np.uint8).data).digest()


def _plan(body: Body, product: NodeDef) -> _Fold | None:
    kernel = body.value(product.input[1])
    if kernel is None or kernel.dtype.kind not in "fV":  # V is bfloat16
        return None
    if product.op in _CONVOLUTIONS:
        axes, rank = _CONVOLUTIONS[product.op], kernel.ndim
    elif kernel.ndim == 2:
        axes = (0,) if attr_value(product, _MATRIX_PRODUCTS[product.op], "b", False) else (1,)
        rank = 2 if product.op == "MatMul" else len(body.shape(product.name) or ())
    else:
        return None
    shape = [size if axis in axes else 1 for axis, size in enumerate(kernel.shape)]
    size = int(np.prod(shape))
    channels = Channels(size, 1 - rank if channels_first(product) else -1, rank or None)
    steps, total = _run_after(body, product, channels)
    if [step.node.op for step in steps] in ([], ["BiasAdd"]):
        return None
    scale, shift = (np.broadcast_to(part, size) for part in total)
    folded, shift, scaled = kernel, shift.astype(kernel.dtype), bool((scale != 1).any())
    if scaled:  # with `out`, there is no float64 copy of the whole kernel
        folded = np.empty(kernel.shape, kernel.dtype)
        np.multiply(kernel, scale.reshape(shape), out=folded, casting="unsafe")
    if not (np.isfinite(folded).all() and np.isfinite(shift).all()):
        return None
    return _Fold(product, steps, folded, shift, scaled)


def _run_after(body: Body, node: NodeDef, channels: Channels) -> tuple[list[_Step], Affine]:
    """The ops that scale and shift, for as long as nothing else can see the values between them."""
    steps, total = [], UNCHANGED
    while node.name not in body.preserved:
        consumers = [reader for reader in body.consumers(node) if reader.op != "Shape"]
        uses = [
            (r, i) for r in consumers for i, t in enumerate(r.input) if t.split(":")[0] == node.name
        ]
        if len(uses) != 1:
            break
        ((node, place),) = uses
        if place == 0 and (after := moved(body, node, channels)):
            channels = after
        elif _takes_bias(channels) and (affine := as_affine(body, node, place, channels)):
            steps.append(_Step(node, place, channels))
            total = total.then(affine)
        else:
            break
    return steps, total


def _takes_bias(channels: Channels) -> bool:
    _, axis, rank = channels
    return rank != 1 and axis in (-1, 1 - (rank or 2))


def _apply(body: Body, fold: _Fold) -> None:
    product = fold.product
    if fold.scaled:
        data = product.input[2 if "Backprop" in product.op else 0]
        product.input[1] = body.add_constant(f"{product.name}/kernel", fold.kernel, data)
    for node, place, _ in fold.steps:
        body.replace_op(node, "Identity", [node.input[place]])
    if fold.shift.any():
        last, _, channels = fold.steps[-1]
        bias = body.add_constant(f"{last.name}/bias", fold.shift, product.name)
        body.replace_op(last, "BiasAdd", [last.input[0], bias])
        last.attr["data_format"].s = b"NHWC" if channels.axis == -1 else b"NCHW"

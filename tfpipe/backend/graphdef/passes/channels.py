"""What single ops do to the channels of a tensor: scale and shift them, or only move them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tfpipe.backend.graphdef.graphs import NodeDef, node_name, operands
from tfpipe.backend.graphdef.passes.editing import ADDS, DIVIDES, Body, attr_value

FUSED_NORMS = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"})
_GLOBAL_NORM = "BatchNormWithGlobalNormalization"


class Channels(NamedTuple):
    size: int
    axis: int  # negative: counted from the end, as broadcasting does
    rank: int | None  # None is two or more


class Affine(NamedTuple):
    """`x * scale + shift`, each a scalar or one number a channel, in float64."""

    scale: np.ndarray
    shift: np.ndarray

    def then(self, other: Affine) -> Affine:
        return Affine(self.scale * other.scale, self.shift * other.scale + other.shift)


_ONE, _ZERO = np.ones(()), np.zeros(())
UNCHANGED = Affine(_ONE, _ZERO)


def channels_first(node: NodeDef) -> bool:
    return bool(attr_value(node, "data_format", "s", b"").startswith(b"NC"))


def as_affine(body: Body, node: NodeDef, place: int, channels: Channels) -> Affine | None:
    """What the node does to its operand at `place`, if that is to scale and shift each channel."""
    others = [body.value(r) for index, r in enumerate(operands(node)) if index != place]
    values = [v.astype(np.float64) for v in others if v is not None and v.dtype.kind in "fV"]
    if not values or len(values) < len(others):
        return None
    if node.op in {*ADDS, *DIVIDES, "Sub", "Mul"}:
        vector = _per_channel(values[0], channels)
        return None if vector is None else _arithmetic(node.op, place, vector)
    axis = 1 - (channels.rank or 1) if channels_first(node) else -1
    if place or axis != channels.axis or any(v.shape != (channels.size,) for v in values):
        return None
    if node.op in ("BiasAdd", "BiasAddV1"):
        return Affine(_ONE, values[0])
    return _batch_norm(body, node, values)


def moved(body: Body, node: NodeDef, channels: Channels) -> Channels | None:
    """Where the channels are after an op that only rearranges its first operand."""
    size, axis, rank = channels
    if node.op == "Identity":
        return channels
    if node.op == "Reshape":
        return _reshaped(body, node.input[1], size) if axis == -1 else None
    if rank is None:
        return None
    if node.op == "Squeeze":
        gone = {d % rank - rank for d in node.attr["squeeze_dims"].list.i}
        after = sum(d > axis for d in gone)
        return Channels(size, axis + after, rank - len(gone)) if gone and axis not in gone else None
    if node.op not in ("ExpandDims", "Transpose", "BatchToSpaceND"):
        return None
    if (argument := body.value(node.input[1])) is None:
        return None
    if node.op == "ExpandDims":
        return Channels(size, axis - (argument.item() % (rank + 1) > axis + rank), rank + 1)
    if node.op == "Transpose":
        return Channels(size, list(argument % rank).index(axis + rank) - rank, rank)
    block = axis + rank - 1
    crops = body.value(node.input[2])
    whole = block >= argument.size or (
        argument[block] == 1 and crops is not None and not crops[block].any()
    )
    return channels if block >= 0 and whole else None


def _reshaped(body: Body, shape: str, size: int) -> Channels | None:
    """A reshape keeps the last axis if the new shape ends in its size."""
    node = body.source(shape)
    last: np.ndarray | None
    rank: int | None
    if (value := body.value(shape)) is not None:
        last, rank = value[-1:], value.size
    elif node.op == "Pack":
        last, rank = body.value(operands(node)[-1]), len(operands(node))
    elif node.op == "ConcatV2" and any(_has_entries(body, r) for r in operands(node)[:-2]):
        last, rank = body.value(operands(node)[-2]), None
    else:
        return None
    keeps = last is not None and last.ravel()[-1:].tolist() == [size] and rank != 1
    return Channels(size, -1, rank) if keeps else None


def _has_entries(body: Body, vector: str) -> bool:
    shape = body.shape(vector)
    return bool(shape and shape[0])


def _per_channel(value: np.ndarray, channels: Channels) -> np.ndarray | None:
    """The constant as a vector, unless it varies along another axis or would enlarge the tensor."""
    sizes = {axis: size for axis, size in enumerate(value.shape, start=-value.ndim) if size != 1}
    if value.ndim > (channels.rank or 2) or sizes not in ({}, {channels.axis: channels.size}):
        return None
    return value.ravel()


def _arithmetic(op: str, place: int, vector: np.ndarray) -> Affine | None:
    if op in ADDS:
        return Affine(_ONE, vector)
    if op == "Sub":
        return Affine(-_ONE, vector) if place else Affine(_ONE, -vector)
    if op == "Mul":
        return Affine(vector, _ZERO)
    return None if place else Affine(1 / vector, _ZERO)


def _batch_norm(body: Body, node: NodeDef, values: list[np.ndarray]) -> Affine | None:
    if node.op == _GLOBAL_NORM:
        mean, variance, beta, gamma = values
        epsilon = node.attr["variance_epsilon"].f
        gamma = gamma if node.attr["scale_after_normalization"].b else _ONE
    elif node.op in FUSED_NORMS and not attr_value(node, "is_training", "b", True):
        if _gives_statistics(body, node):
            return None
        gamma, beta, mean, variance = values
        epsilon = attr_value(node, "epsilon", "f", 1e-4)
    else:
        return None
    scale = gamma / np.sqrt(variance + epsilon)
    return Affine(scale, beta - mean * scale)


def _gives_statistics(body: Body, norm: NodeDef) -> bool:
    read = [reference for reader in body.consumers(norm) for reference in operands(reader)]
    read += body.function.ret.values() if body.function else ()
    outputs = {r.removeprefix(norm.name) for r in read if node_name(r) == norm.name}
    return not outputs <= {"", ":0", ":y:0"}

"""Removes ops that hand on an operand unchanged: `x * 1`, `x + 0`, `where(true, x, y)`.

Grappler does so only when it knows the shapes. Dropout's mask has a shape that is computed from
`x`, and reading that computation shows that the mask cannot broadcast `x` to anything larger.
"""

from __future__ import annotations

from typing import Any

from tfpipe.backend.graphdef.graphs import NodeDef, operands
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.passes.editing import ADDS, COPIES, DIVIDES, Body, attr_value, edited

# The operand that changes nothing, and the places where it may stand.
_NEUTRAL = {
    "Mul": (1, (0, 1)),
    "Sub": (0, (1,)),
    **dict.fromkeys(ADDS, (0, (0, 1))),
    **dict.fromkeys(DIVIDES, (1, (1,))),
}


def remove_neutral_ops(model: Model) -> Model:
    return edited(model, _remove)


def _remove(body: Body) -> None:
    for node in body.with_ops(COPIES - {"Identity"}):
        body.replace_op(node, "Identity", operands(node))
    for node in body.with_ops([*_NEUTRAL, "Select", "SelectV2"]):
        kept = _unchanged(body, node) if node.op in _NEUTRAL else _selected(body, node)
        if kept:
            body.replace_op(node, "Identity", [kept])


def _unchanged(body: Body, node: NodeDef) -> str | None:
    neutral, places = _NEUTRAL[node.op]
    for place in places:
        operand, other = node.input[place], node.input[1 - place]
        if _only_value(body, operand) == neutral and _broadcasts_into(body, operand, other):
            return str(other)
    return None


def _selected(body: Body, node: NodeDef) -> str | None:
    condition, if_true, if_false = operands(node)
    if (flag := _only_value(body, condition)) is None:
        return None
    chosen, other = (if_true, if_false) if flag else (if_false, if_true)
    broadcasts = node.op == "SelectV2"
    if broadcasts and not (
        _broadcasts_into(body, condition, chosen) and _broadcasts_into(body, other, chosen)
    ):
        return None
    return chosen


def _only_value(body: Body, tensor: str) -> Any:
    node = body.source(tensor)
    values = body.value(node.input[1] if node.op == "Fill" else tensor)
    if values is None or not values.size or (values != values.flat[0]).any():
        return None
    return values.flat[0]


def _broadcasts_into(body: Body, tensor: str, target: str) -> bool:
    """Whether broadcasting against `tensor` is sure to leave `target` its shape."""
    like, node = _shaped_like(body, target), body.source(tensor)
    if _is_scalar(body, tensor) or _shaped_like(body, tensor) == like:
        return True
    if (value := body.value(tensor)) is not None:
        return _is_within(list(value.shape), body.shape(target))
    if node.op != "Fill":
        return False
    if (sizes := body.value(node.input[0])) is not None:
        return _is_within(sizes.tolist(), body.shape(target))
    shape = body.source(node.input[0])
    return _is_shape_of(body, shape, like) or _is_noise_shape(body, shape, target)


def _is_within(sizes: list[int], known: list[int | None] | None) -> bool:
    if known is None or len(sizes) > len(known):
        return False
    return all(size in (1, own) for size, own in zip(sizes[::-1], known[::-1], strict=False))


def _is_noise_shape(body: Body, shape: NodeDef, target: str) -> bool:
    """Each axis is 1 or the target's own, as in `[tf.shape(x)[0], 1, 64]`."""
    known = body.shape(target)
    sizes = operands(shape) if shape.op == "Pack" else []
    if known is None or not 0 < len(sizes) <= len(known):
        return False
    like = _shaped_like(body, target)
    for axis, size in enumerate(sizes, start=len(known) - len(sizes)):
        value, node = body.value(size), body.source(size)
        if value is not None and int(value) in (1, known[axis]):
            continue
        if not (
            _picked_axis(body, node) in (axis, axis - len(known))
            and _is_shape_of(body, body.source(node.input[0]), like)
        ):
            return False
    return True


def _picked_axis(body: Body, node: NodeDef) -> int | None:
    """The `i` of `vector[i]`."""
    if node.op != "StridedSlice" or attr_value(node, "shrink_axis_mask", "i", 0) != 1:
        return None
    begin = body.value(node.input[1])
    return None if begin is None or begin.size != 1 else int(begin.item())


def _is_shape_of(body: Body, node: NodeDef, like: str) -> bool:
    return node.op == "Shape" and _shaped_like(body, node.input[0]) == like


def _shaped_like(body: Body, tensor: str) -> str:
    """The earliest tensor that is known to have this one's shape."""
    while True:
        node = body.source(tensor)
        shaping = [r for r in operands(node) if not _is_scalar(body, r)]
        if node.op not in {*_NEUTRAL, "ZerosLike"} or len(shaping) != 1:
            return body.origin(tensor)
        tensor = shaping[0]


def _is_scalar(body: Body, tensor: str) -> bool:
    node = body.source(tensor)
    return node.op == "Const" and not node.attr["value"].tensor.tensor_shape.dim

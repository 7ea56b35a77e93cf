"""Checks a value given in `feed` or `constants` against the node that it is for."""

from __future__ import annotations

from collections.abc import Iterator

from tfpipe.errors import input_error
from tfpipe.graph.nodes import InputNode, PlaceholderNode
from tfpipe.spec.dtypes import can_hold, values_of
from tfpipe.spec.schema.messages import describe, written_shape
from tfpipe.spec.types import Constant, Located, Scalar, Shape
from tfpipe.spec.yaml.tree import Leaf


def shape_of(value: Constant) -> tuple[int, ...] | None:
    """None for a list whose rows differ in length."""
    if not isinstance(value, tuple):
        return ()
    inner = {shape_of(item) for item in value} or {()}
    only = inner.pop()
    return None if inner or only is None else (len(value), *only)


def _scalars(value: Constant) -> Iterator[Scalar]:
    if isinstance(value, tuple):
        for item in value:
            yield from _scalars(item)
    else:
        yield value


def check_constant(given: Located[Constant], node: InputNode | PlaceholderNode) -> None:
    is_input = isinstance(node, InputNode)
    dtype = node.decl.dtype if isinstance(node, InputNode) else node.dtype
    for value in _scalars(given.value):
        if not can_hold(dtype, value):
            message = f"{node.name!r} is {dtype}, but got {describe(Leaf(value, given.at))}"
            raise input_error(given.at, message, f"Give {values_of(dtype)}.")

    shape = shape_of(given.value)
    wanted = node.decl.shape if isinstance(node, InputNode) else shape_of(node.default) or ()
    fills_the_input = is_input and shape == () and None not in wanted
    if not (fills_the_input or _has_shape(shape, wanted)):
        got = "rows of different lengths" if shape is None else f"the shape {list(shape)}"
        raise input_error(
            given.at,
            f"{node.name!r} has the shape {written_shape(wanted)}, but got {got}",
            "Give the value of one example." if is_input else "Give the shape of its default.",
        )


def _has_shape(shape: tuple[int, ...] | None, wanted: Shape) -> bool:
    if shape is None or len(shape) != len(wanted):
        return False
    return all(want in (None, size) for want, size in zip(wanted, shape, strict=True))

"""The `graph` section: its inputs and placeholders, and the names that they share with nodes."""

from __future__ import annotations

from typing import TypeVar

from tfpipe.errors import Position, Problems
from tfpipe.spec.dtypes import can_hold, values_of
from tfpipe.spec.parser.nodes import NodeParser
from tfpipe.spec.parser.values import Fields, check_tensor, constant, is_valid, kind_of, leaves
from tfpipe.spec.schema.messages import describe
from tfpipe.spec.types import GraphSpec, InputDecl, InvalidDecl, PlaceholderDecl, Positioned
from tfpipe.spec.yaml.tree import Broken, Map, Tree

D = TypeVar("D", bound=Positioned)


def parse_graph(spec: Fields) -> GraphSpec:
    if (fields := spec.section("graph")) is None:
        return GraphSpec()
    problems, dtype = fields.problems, fields.get("dtype", GraphSpec.dtype)
    parser = NodeParser(dtype, problems)
    inputs = {
        name: _input(at, tree, dtype, problems) for name, at, tree in parser.named(fields, "inputs")
    }
    placeholders = {
        name: _placeholder(name, at, tree, dtype, problems)
        for name, at, tree in parser.named(fields, "placeholders")
    }
    nodes = parser.nodes(fields)
    unread = any(fields.is_broken(key) for key in fields.tree.entries if key != "dtype")
    taken = {"is_training": "built in"}
    return GraphSpec(
        dtype=dtype,
        inputs=_claim(inputs, "an input", taken, problems),
        placeholders=_claim(placeholders, "a placeholder", taken, problems),
        nodes=_claim(nodes, "a node", taken, problems),
        valid=parser.valid and not unread,
    )


def _claim(
    declared: dict[str, D], noun: str, taken: dict[str, str], problems: Problems
) -> dict[str, D]:
    """The declarations with free names. Inputs, placeholders and nodes share one set of names."""
    free = {}
    for name, decl in declared.items():
        if name in taken:
            hint = "Give this one another name, or remove it."
            problems.error(decl.at, f"{name!r} is already {taken[name]}", hint)
        else:
            taken[name], free[name] = noun, decl
    return free


def _input(at: Position, tree: Tree, dtype: str, problems: Problems) -> InputDecl | InvalidDecl:
    if not (isinstance(tree, Map) and is_valid(tree)):
        return InvalidDecl(at=at)
    fields = Fields(tree, problems)
    return InputDecl(shape=fields.get("shape", ()), dtype=fields.get("dtype", dtype), at=at)


def _placeholder(
    name: str, at: Position, tree: Tree, float_dtype: str, problems: Problems
) -> PlaceholderDecl | InvalidDecl:
    value = tree.entries.get("value", Broken(at)) if isinstance(tree, Map) else tree
    if not (check_tensor(value, name, problems) and is_valid(tree)):
        return InvalidDecl(at=at)
    kind = next(map(kind_of, leaves(value)), "number")
    dtype = float_dtype if kind == "number" else kind
    if isinstance(tree, Map):
        dtype = Fields(tree, problems).get("dtype", dtype)
    if wrong := next((leaf for leaf in leaves(value) if not can_hold(dtype, leaf.value)), None):
        message = f"{name!r} is {dtype}, but its default holds {describe(wrong)}"
        problems.error(wrong.at, message, f"Give {values_of(dtype)}, or another `dtype`.")
        return InvalidDecl(at=at)
    return PlaceholderDecl(default=constant(value), dtype=dtype, at=at)

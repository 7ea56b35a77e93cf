"""How nodes and tensors are put into words, in a drawing and in a terminal alike."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

Json: TypeAlias = Mapping[str, Any]


def shape_text(shape: Iterable[int | None] | None) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def tensors_text(tensors: Iterable[Json]) -> str:
    return ", ".join(f"{each['dtype'] or '?'} {shape_text(each['shape'])}" for each in tensors)


def short_name(node: Json) -> str:
    return node["name"].removeprefix(f"{node['scope']}.")


def kind_text(node: Json) -> str:
    if node["reuses"] and (node["variables"] or node["kind"] == "scope"):
        return f"reuses {node['reuses']}"
    if node["kind"] == "variable":
        return f"Variable = {node['expression']}" if node["expression"] else "Variable"
    return node["type"] or node["expression"] or node["kind"]

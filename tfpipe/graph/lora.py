"""Which scope's `lora` a node falls under, and which of the scope's layers get adapters."""

from __future__ import annotations

from collections.abc import Collection

from tfpipe.errors import input_error, suggest
from tfpipe.graph.graph import Graph, live_parts
from tfpipe.graph.nodes import Node, ScopeNode, Weight
from tfpipe.graph.variables import Variables
from tfpipe.spec.types import Selector

ADAPTER_PREFIX = "lora_"
# As Keras and keras-hub name attention's projections.
_QUERY_AND_VALUE = ("query", "value", "query_dense", "value_dense")


def lora_scopes(graph: Graph) -> dict[str, ScopeNode]:
    """For each declared node beneath a `lora`, the nearest scope that has one."""
    found = {}
    for name, node in graph.named.items():
        around = () if node.copy_of else graph.enclosing(name)
        if scope := next((s for s in around if isinstance(s, ScopeNode) and s.lora), None):
            found[name] = scope
    return found


def adapters_by_scope(variables: Variables) -> dict[str, set[str]]:
    """The adapters' variables beneath each outermost `lora`."""
    found: dict[str, set[str]] = {}
    for name, info in variables.info.items():
        if info.is_adapter:
            around = variables.graph.enclosing(info.node)
            *_, outermost = (s.name for s in around if isinstance(s, ScopeNode) and s.lora)
            found.setdefault(outermost, set()).add(name)
    return found


def reads_adapter(node: Node) -> bool:
    weights = (part.variable for part in live_parts(node) if isinstance(part, Weight))
    return any(name.rpartition(".")[2].startswith(ADAPTER_PREFIX) for name in weights)


def targets(scope: ScopeNode, kernels: Collection[str], embeddings: Collection[str]) -> list[str]:
    """The variables that get adapters, among those of the scope that can take one."""
    assert scope.lora
    if scope.lora.layers:
        every = [*kernels, *embeddings]
        return sorted({n for each in scope.lora.layers for n in _selected(each, scope.name, every)})
    if not kernels:
        raise input_error(
            scope.lora.at,
            f"{scope.name!r} has no dense layer or convolution of its own to add adapters to",
            "Name an embedding in `layers`, or remove `lora`. "
            "An imported graph has ops and no layers: train it with `only`.",
        )
    attention = [name for name in kernels if name.split(".")[-2] in _QUERY_AND_VALUE]
    return sorted(attention or kernels)


def _selected(selector: Selector, scope: str, variables: Collection[str]) -> list[str]:
    """A selector starts inside the scope or, failing that, at the top of the graph."""
    inside = {name: name.removeprefix(f"{scope}.") for name in variables}
    found = [name for name in variables if selector.covers(inside[name])]
    if found := found or list(filter(selector.covers, variables)):
        return found
    layers = sorted({name.rpartition(".")[0] for name in inside.values()})
    raise input_error(
        selector.at,
        f"the selector {selector.value!r} matches no dense layer, convolution or embedding "
        f"of {scope!r}",
        suggest(selector.value.removeprefix(f"{scope}."), layers, "layers that can take adapters"),
    )

"""Turns the spec's nested declarations into a flat `Graph`, with no cycles."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tfpipe.errors import Position, Problems
from tfpipe.graph.flatten.calls import check_layer_call, check_metric_call
from tfpipe.graph.flatten.cycles import break_cycles
from tfpipe.graph.flatten.names import Namespace
from tfpipe.graph.flatten.reuse import Reuse, ReuseExpander
from tfpipe.graph.graph import Graph
from tfpipe.graph.nodes import (
    IS_TRAINING,
    ExpressionNode,
    ImportedNodes,
    ImportNode,
    InputNode,
    InvalidNode,
    LayerNode,
    MetricNode,
    Node,
    PlaceholderNode,
    Ref,
    ScopeNode,
    VariableNode,
    join,
)
from tfpipe.spec import types as spec
from tfpipe.spec.expressions import Invalid
from tfpipe.spec.types.imports import IMPORT, ImportDecl


def flatten(
    declared: spec.GraphSpec,
    builtin_at: Position,
    problems: Problems,
    opened: Mapping[str, ImportedNodes] | None = None,
) -> Graph:
    """`builtin_at` is the position given to `is_training`, which no line declares."""
    flat = _Flattener(opened or {})
    flat.nodes[IS_TRAINING] = PlaceholderNode(
        name=IS_TRAINING, at=builtin_at, default=False, dtype="bool"
    )
    for name, leaf in (*declared.inputs.items(), *declared.placeholders.items()):
        flat.nodes[name] = _leaf(name, leaf)
    for name, decl in declared.nodes.items():
        flat.declare(name, "", decl)

    # A name may point into a reuse, so the copies get their names before anything is looked up,
    # and their contents after.
    nodes = flat.nodes
    expander = ReuseExpander(nodes, flat.reuses, problems, declared.valid)
    expander.name_copies()
    names = Namespace(nodes, problems, declared.valid)
    for name, scope in flat.lookup_scope.items():
        nodes[name] = nodes[name].rewrite(partial(names.resolve, scope=scope))
    expander.fill_copies(names)

    for node in nodes.values():
        if isinstance(node, LayerNode):
            check_layer_call(node, problems)
        elif isinstance(node, MetricNode):
            check_metric_call(node, problems)
    break_cycles(nodes, problems)
    graph = Graph(nodes, declared.dtype, declared.valid)
    _check_initial_values(graph, problems)
    return graph


def _leaf(name: str, decl: spec.InputDecl | spec.PlaceholderDecl | spec.InvalidDecl) -> Node:
    match decl:
        case spec.InputDecl():
            return InputNode(name=name, at=decl.at, decl=decl)
        case spec.PlaceholderDecl():
            return PlaceholderNode(name=name, at=decl.at, default=decl.default, dtype=decl.dtype)
    return InvalidNode(name=name, at=decl.at)


class _Flattener:
    def __init__(self, opened: Mapping[str, ImportedNodes]) -> None:
        self._opened = opened
        self.nodes: dict[str, Node] = {}
        self.lookup_scope: dict[str, str] = {}  # the scope in which each node's names are looked up
        self.reuses: dict[str, Reuse] = {}

    def declare(
        self, name: str, scope: str, decl: spec.Decl, piped: tuple[spec.Wiring, str] | None = None
    ) -> None:
        """`piped` is the input that a chain passes to this entry, and the scope of its names."""
        own_wiring = getattr(decl, "wiring", None)
        wiring, wiring_scope = piped if piped and own_wiring is None else (own_wiring, scope)
        if wiring is None:
            wiring = Invalid(at=decl.at)
        common: dict[str, Any] = {
            "name": name,
            "scope": scope,
            "at": decl.at,
            "training": decl.training,
            "seed": decl.seed,
        }
        self.nodes[name] = InvalidNode(**common)
        self.lookup_scope[name] = wiring_scope
        match decl:
            case spec.ExpressionDecl():
                self.nodes[name] = ExpressionNode(**common, expression=decl.expression)
            case spec.LayerDecl():
                layer = LayerNode(**common, config=decl.config, vectors=decl.vectors)
                self.nodes[name] = layer.wired(wiring)
            case spec.MetricDecl():
                self.nodes[name] = MetricNode(**common, config=decl.config).wired(wiring)
            case spec.VariableDecl():
                self.nodes[name] = VariableNode(**common, decl=decl, initial=decl.value)
            case spec.ScopeDecl():
                self.nodes[name] = ScopeNode(**common, output=decl.output, lora=decl.lora)
                self.lookup_scope[name] = name
                for child, inner in decl.nodes.items():
                    self.declare(join(name, child), name, inner)
            case spec.ChainDecl() if decl.layers:
                chain = ScopeNode(**common, output=None, lora=decl.lora)
                self._chain(chain, decl.layers, (wiring, wiring_scope))
            case ImportDecl() if contents := self._opened.get(name):
                entry = contents.entry
                self.nodes[name] = ScopeNode(
                    **common, output=contents.output, first=entry.name, lora=decl.lora
                )
                self.nodes[entry.name] = entry.wired(wiring)
                self.lookup_scope[entry.name] = wiring_scope
                self.nodes.update((node.name, node) for node in contents.others)
            case ImportDecl():
                config = spec.ObjectConfig(IMPORT, at=decl.at)
                self.nodes[name] = ImportNode(**common, config=config, decl=decl).wired(wiring)
            case spec.ReuseDecl():
                self.reuses[name] = Reuse(self.nodes[name], decl.target, wiring, wiring_scope)
                del self.lookup_scope[name]

    def _chain(
        self, chain: ScopeNode, layers: Mapping[str, spec.Decl], piped: tuple[spec.Wiring, str]
    ) -> None:
        names = [join(chain.name, child) for child in layers]
        self.nodes[chain.name] = replace(chain, output=Ref(names[-1], at=chain.at), first=names[0])
        for name, decl in zip(names, layers.values(), strict=True):
            self.declare(name, chain.name, decl, piped)
            piped = (Ref(name, at=decl.at), chain.name)


def _check_initial_values(graph: Graph, problems: Problems) -> None:
    for node in graph.nodes.values():
        if not (isinstance(node, VariableNode) and node.initial):
            continue
        for part in node.initial.walk():
            if isinstance(part, Ref) and (inputs := graph.inputs_of([part.node])):
                problems.error(
                    part.at,
                    f"the initial value of {node.name!r} depends on the input {inputs[0]!r}",
                    "An initial value may read constants and other variables, but no data.",
                )

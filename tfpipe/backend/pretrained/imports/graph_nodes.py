"""Names the inputs, weights and subgraphs of an imported graph, and makes them nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.pretrained.imports.graph_layers import GraphInputs
from tfpipe.backend.pretrained.imports.unfolding import Names
from tfpipe.errors import Position
from tfpipe.graph.nodes import (
    ExpressionNode,
    ImportedConfig,
    ImportedNodes,
    LayerNode,
    Node,
    Ref,
    ScopeNode,
    StoredValue,
    VariableNode,
)
from tfpipe.spec.expressions import Expression, Index, Items, Literal
from tfpipe.spec.types import VariableDecl


class GraphNodes:
    """Serves one import. A `path` is a name in the graph, whose slashes become scopes."""

    def __init__(self, scope: str, at: Position, kept: Iterable[str] = ()) -> None:
        self._at = at
        self.nodes: dict[str, Node] = {}
        self.scopes = {"": scope}  # the node of each path that is a scope
        self._names = {"": Names(scope, kept)}

    def name(self, path: str, *, own: bool = False) -> str:
        """A free name, in the scopes that the path gives. `own` asks for one that was `kept`."""
        parent, _, last = path.rpartition("/")
        if parent not in self.scopes:
            scope = self.scopes[parent] = self.name(parent, own=True)
            self._names[parent] = Names(scope)
            self.nodes[scope] = ScopeNode(**self._place(scope), output=None)
        return self._names[parent].take(last, own=own)

    def variable(self, name: str, value: np.ndarray, trainable: bool) -> None:
        decl = VariableDecl(
            at=self._at,
            value=None,
            initializer=StoredValue("Stored", value=value, at=self._at),
            shape=value.shape,
            dtype=tf.as_dtype(value.dtype).name,
            trainable=trainable,
        )
        self.nodes[name] = VariableNode(**self._place(name), decl=decl, initial=None)

    def layer(self, name: str, type: str, layer: Any, reads: Sequence[str] | None) -> LayerNode:
        config = ImportedConfig(type, layer=layer, at=self._at)
        argument = None if reads is None else Items(tuple(map(self.ref, reads)), at=self._at)
        node = self.nodes[name] = LayerNode(**self._place(name), config=config, argument=argument)
        return node

    def input_names(self, labels: Sequence[str]) -> tuple[str, list[str]]:
        """That of the node which takes the import's `in`, and that of each input."""
        names = [self.name(label.removesuffix(":0").replace("/", "_")) for label in labels]
        return names[0] if len(names) == 1 else self.name("inputs"), names

    def inputs(self, entry: str, names: Sequence[str], layer: GraphInputs) -> None:
        self.layer(entry, "Input", layer, None)
        if len(names) > 1:
            self.results(entry, names)

    def results(self, whole: str, names: Sequence[str]) -> None:
        """A node for each result of another."""
        for index, name in enumerate(names):
            picked = Index((self.ref(whole), Literal(index, at=self._at)), at=self._at)
            value = picked if len(names) > 1 else self.ref(whole)
            self.nodes[name] = ExpressionNode(**self._place(name), expression=value)

    def set_outputs(self, outputs: Mapping[str, Sequence[str]]) -> None:
        """The nodes that are the value of each of these scopes."""
        for scope, names in outputs.items():
            node = self.nodes[scope]
            assert isinstance(node, ScopeNode)
            self.nodes[scope] = replace(node, output=self._one_or_list(names))

    def finished(self, entry: str, outputs: Sequence[str]) -> ImportedNodes:
        first = self.nodes.pop(entry)
        assert isinstance(first, LayerNode)
        return ImportedNodes(first, tuple(self.nodes.values()), self._one_or_list(outputs))

    def ref(self, name: str) -> Expression:
        return Ref(name, at=self._at)

    def _one_or_list(self, names: Sequence[str]) -> Expression:
        refs = tuple(map(self.ref, names))
        return refs[0] if len(refs) == 1 else Items(refs, at=self._at)

    def _place(self, name: str) -> dict[str, Any]:
        return {"name": name, "scope": name.rpartition(".")[0], "at": self._at}

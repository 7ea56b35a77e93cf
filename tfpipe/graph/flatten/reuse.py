"""Expands each `reuse` into copies of its target's nodes, which share the target's variables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tfpipe.errors import Problems, input_error, listing, suggest
from tfpipe.graph.flatten.names import Namespace
from tfpipe.graph.graph import depth_first, live_parts
from tfpipe.graph.nodes import (
    CallNode,
    ExpressionNode,
    ImportNode,
    InvalidNode,
    LayerNode,
    Node,
    Ref,
    ScopeNode,
    VariableNode,
    is_under,
    join,
    lineage,
)
from tfpipe.spec.expressions import Expression, Invalid, Name
from tfpipe.spec.types import Located

MOST_COPIES = 50_000
DEEPEST_REUSE = 100


@dataclass(frozen=True)
class Reuse:
    node: Node  # its name, position, forced mode and seed
    target: Located[str]
    wiring: Expression | Mapping[str, Expression]
    wiring_scope: str


class ReuseExpander:
    def __init__(
        self, nodes: dict[str, Node], reuses: Mapping[str, Reuse], problems: Problems, valid: bool
    ) -> None:
        self._nodes = nodes
        self._reuses = reuses
        self._problems = problems
        self._valid = valid
        self._children: dict[str, list[str]] = defaultdict(list)
        for name, node in nodes.items():
            self._children[node.scope].append(name)
        self._visited: set[str] = set()
        self._originals: dict[str, list[str]] = {}  # by reuse, the target first; in a safe order
        self._copies = 0

    def name_copies(self) -> None:
        for name in self._reuses:
            self._name_copies(name, ())

    def _name_copies(self, name: str, waiting: tuple[str, ...]) -> None:
        reuse = self._reuses[name]
        if name in waiting or len(waiting) > DEEPEST_REUSE:
            path = " -> ".join([*waiting[waiting.index(name) :], name]) if name in waiting else ""
            cause = f"cycle of reuse: {path}" if path else f"reuse is over {DEEPEST_REUSE} deep"
            self._problems.error(
                reuse.target.at, cause, "Reuse the declared layer or scope itself."
            )
        if name in self._visited or len(waiting) > DEEPEST_REUSE:
            return
        self._visited.add(name)
        if (target := self._find_target(reuse, (*waiting, name))) is None:
            return
        for inner in self._beneath(target):
            if inner in self._reuses:
                self._name_copies(inner, (*waiting, name))
        if is_under(name, target):
            return

        originals = self._beneath(target)
        self._copies += len(originals)
        if self._copies > MOST_COPIES:
            raise input_error(
                reuse.target.at,
                f"reuse makes more than {MOST_COPIES:,} nodes",
                "Nest fewer reuses inside one another.",
            )
        self._originals[name] = originals
        for original in originals:
            copy = self._copy(self._nodes[original], reuse, target)
            if copy.name != name:
                self._children[copy.scope].append(copy.name)
            self._nodes[copy.name] = copy

    def _find_target(self, reuse: Reuse, waiting: tuple[str, ...]) -> str | None:
        text, at = reuse.target.value, reuse.target.at
        for scope in ("", *lineage(reuse.node.scope)):
            for prefix in reversed(lineage(join(scope, text))):
                if prefix in self._reuses and prefix != reuse.node.name:
                    self._name_copies(prefix, waiting)
        names = Namespace(self._nodes, self._problems, self._valid)
        found = names.find(Name(text, at=at), reuse.node.scope)
        node = self._nodes[found.node] if isinstance(found, Ref) else None
        if isinstance(node, LayerNode | ScopeNode | ImportNode) or node is reuse.node:
            return node.name
        if not (isinstance(found, Invalid) or isinstance(node, InvalidNode)):
            self._problems.error(
                at,
                f"{text!r} cannot be reused: it is not a layer, a chain or a scope",
                "To use its value again, write its name in an expression.",
            )
        return None

    def _beneath(self, scope: str) -> list[str]:
        """The scope, then all in it, each after its own scope."""
        return depth_first([scope], lambda name: reversed(self._children[name]))[::-1]

    def _copy(self, node: Node, reuse: Reuse, target: str) -> Node:
        def moved(name: str) -> str:
            return reuse.node.name + name[len(target) :]

        if isinstance(node, VariableNode):
            alias = Ref(node.name, at=node.at)
            node = ExpressionNode(name=node.name, scope=node.scope, at=node.at, expression=alias)
        elif isinstance(node, ScopeNode) and node.first:
            node = replace(node, first=moved(node.first))
        copy = replace(node, name=moved(node.name), scope=moved(node.scope), copy_of=node.origin)
        if node.name != target:
            return copy
        if isinstance(copy, ImportNode):
            copy = replace(copy, reused_as=reuse.target.value)
        own = reuse.node
        return replace(
            copy,
            scope=own.scope,
            at=own.at,
            training=node.training if own.training is None else own.training,
            seed=node.seed if own.seed is None else own.seed,
        )

    def fill_copies(self, names: Namespace) -> None:
        """Copies again, now that the originals' names are resolved, and connects each `in`."""
        for name, reuse in self._reuses.items():
            if name not in self._originals:
                self._resolve_wiring(reuse, names)
        for name, originals in self._originals.items():
            self._fill(self._reuses[name], originals, names)

    def _resolve_wiring(
        self, reuse: Reuse, names: Namespace
    ) -> Expression | Mapping[str, Expression]:
        if isinstance(reuse.wiring, Expression):
            return names.resolve(reuse.wiring, reuse.wiring_scope)
        return {key: names.resolve(v, reuse.wiring_scope) for key, v in reuse.wiring.items()}

    def _fill(self, reuse: Reuse, originals: list[str], names: Namespace) -> None:
        target = originals[0]
        wiring = self._resolve_wiring(reuse, names)
        entry = self._nodes[target]
        while isinstance(entry, ScopeNode) and entry.first:
            entry = self._nodes[entry.first]
        swaps: Mapping[str, Expression] = {}
        if isinstance(entry, CallNode):
            self._warn_of_old_input(reuse, entry, originals)
        elif not isinstance(entry, InvalidNode):  # it has no `in`, and reads outer names itself
            scope = entry if isinstance(entry, ScopeNode) else self._nodes[entry.scope]
            swaps = self._swaps(reuse, scope, wiring)

        def redirect(part: Expression) -> Expression:
            if not isinstance(part, Ref):
                return part.map(redirect)
            if part.node in swaps:
                return swaps[part.node]
            if is_under(part.node, target):
                return Ref(reuse.node.name + part.node[len(target) :], at=part.at)
            return part

        for original in originals:
            node = self._nodes[original]
            shares_variable = isinstance(self._nodes[node.origin], VariableNode)
            node = node if shares_variable else node.rewrite(redirect)
            if original == entry.name and isinstance(node, CallNode):
                node = node.wired(wiring)
            copy = self._copy(node, reuse, target)
            self._nodes[copy.name] = copy

    def _warn_of_old_input(self, reuse: Reuse, entry: CallNode, originals: list[str]) -> None:
        """`in` replaces the input of a chain's first entry, and no later mention of it."""
        if not isinstance(old := entry.argument, Ref):
            return
        later = (self._nodes[name] for name in originals if name != entry.name)
        if reader := next((node for node in later if old in live_parts(node)), None):
            self._problems.warn(
                reuse.target.at,
                f"{reader.name!r} reads {old.node!r} by name, so it still does in this reuse",
                "To have it follow `in`, start the chain with {name: input, type: Identity}, "
                "and read `input` there.",
            )

    def _swaps(
        self, reuse: Reuse, scope: Node, wiring: Expression | Mapping[str, Expression]
    ) -> Mapping[str, Expression]:
        """The replacement for each outer node that a reused scope reads."""
        parts = [p for name in self._beneath(scope.name) for p in live_parts(self._nodes[name])]
        if any(isinstance(part, Invalid) for part in parts):
            return {}
        outer = sorted(
            {p.node for p in parts if isinstance(p, Ref) and not is_under(p.node, scope.name)}
        )
        if isinstance(wiring, Expression):
            if len(outer) == 1:
                return {outer[0]: wiring}
            self._problems.error(
                wiring.at,
                f"the scope {scope.name!r} reads {listing(outer) or 'nothing'} from outside",
                "Say which of them to replace: `in: {NAME: OTHER}`.",
            )
            return {}
        swaps = {}
        for key, value in wiring.items():
            candidates = (join(home, key) for home in (*lineage(scope.scope), ""))
            if (found := next((name for name in candidates if name in outer), None)) is not None:
                swaps[found] = value
            else:
                self._problems.error(
                    value.at,
                    f"the scope {scope.name!r} does not read {key!r} from outside",
                    suggest(key, outer, "outer names that it reads"),
                )
        return swaps

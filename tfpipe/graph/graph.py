"""The graph, its traversals, and the mode of a forward pass over it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from tfpipe.graph.nodes import (
    IS_TRAINING,
    Classes,
    ExpressionNode,
    InputNode,
    InvalidNode,
    Node,
    Ref,
    ScopeNode,
    VariableNode,
    Vocabulary,
    Weight,
    is_under,
)
from tfpipe.spec.expressions import Call, Conditional, Expression, Invalid, Operation
from tfpipe.spec.types import Constant

T = TypeVar("T")


@dataclass(frozen=True)
class ForwardMode:
    """The training modes, constants and stopped gradients of one stage's forward pass."""

    training: frozenset[str] = frozenset()  # nodes in training mode; they see `is_training` true
    constants: Mapping[str, Constant] = field(default_factory=dict)  # by placeholder or input
    stopped: frozenset[str] = frozenset()  # nodes that pass no gradient

    def static_value(self, condition: Expression, node: str) -> bool | None:
        """The value of a condition that the mode alone decides, as `node` sees it; else None."""
        match condition:
            case Ref(node=name) if name == IS_TRAINING:
                return node in self.training
            case Ref(node=name) if isinstance(value := self.constants.get(name), bool):
                return value
            case Operation(operator="not", operands=(inner,)):
                decided = self.static_value(inner, node)
                return None if decided is None else not decided
        return None


def live_parts(node: Node, mode: ForwardMode | None = None) -> Iterator[Expression]:
    """Every part of a node's expressions, but for the branches that `mode` rules out."""
    pending = list(reversed(node.expressions))
    while pending:
        part = pending.pop()
        if mode and isinstance(part, Conditional):
            condition, if_true, if_false = part.operands
            if (decided := mode.static_value(condition, node.name)) is not None:
                pending.append(if_true if decided else if_false)
                continue
        yield part
        pending.extend(reversed(part.children()))


def grad_calls(node: Node, mode: ForwardMode | None = None) -> list[Call]:
    parts = live_parts(node, mode)
    return [part for part in parts if isinstance(part, Call) and part.function.text == "grad"]


def prerequisites(node: Node) -> list[str]:
    """The nodes that must be built before this one can be."""
    initial = node.initial.walk() if isinstance(node, VariableNode) and node.initial else ()
    return [
        part.node if isinstance(part, Ref) else part.layer
        for part in (*live_parts(node), *initial)
        if isinstance(part, Ref | Weight | Vocabulary)
    ]


def depth_first(
    roots: Iterable[T],
    following: Callable[[T], Iterable[T]],
    key: Callable[[T], Hashable] | None = None,
) -> list[T]:
    """The nodes reachable from the roots, in post-order. It serves any kind of graph."""
    # A loop and not recursion: a chain may be thousands of nodes long.
    seen: set[object] = set()
    order: list[T] = []
    stack: list[tuple[list[T], Iterator[T]]] = [([], iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if (identity := key(node) if key else node) not in seen:
                seen.add(identity)
                stack.append(([node], iter(following(node))))
                break
        else:
            order += stack.pop()[0]
    return order


@dataclass(frozen=True)
class Graph:
    nodes: Mapping[str, Node]
    dtype: str
    valid: bool = True  # False: a section was unreadable, so any name may exist

    @cached_property
    def named(self) -> Mapping[str, Node]:
        """The nodes that users can refer to."""
        return {
            name: node
            for name, node in self.nodes.items()
            if not (isinstance(node, ExpressionNode) and node.inline)
        }

    def has_grad(self, roots: Iterable[str]) -> bool:
        return any(grad_calls(self.nodes[name]) for name in self.ancestors(roots))

    @cached_property
    def build_order(self) -> list[str]:
        declared_first = sorted(self.nodes, key=lambda name: (bool(self.nodes[name].copy_of), name))
        return depth_first(declared_first, lambda name: prerequisites(self.nodes[name]))

    @cached_property
    def inputs_named_by_classes(self) -> frozenset[str]:
        parts = (part for node in self.nodes.values() for part in live_parts(node))
        return frozenset(part.input for part in parts if isinstance(part, Classes))

    def reads(self, name: str, mode: ForwardMode | None = None) -> list[str]:
        parts = live_parts(self.nodes[name], mode)
        return [part.node for part in parts if isinstance(part, Ref)]

    def ancestors(
        self, roots: Iterable[str], mode: ForwardMode | None = None, cut: Collection[str] = ()
    ) -> list[str]:
        """The roots and all that they are computed from, in an order that can be run.

        The order follows the expressions and not the file, so moving or adding another node cannot
        reorder a sum of gradients. Nodes in `cut` are listed, but not what lies behind them.
        """
        return depth_first(roots, lambda name: () if name in cut else self.reads(name, mode))

    def tensors_of(self, names: Collection[str]) -> list[str]:
        """These nodes; a scope with no output stands for all that is in it."""
        found = set(names)
        for name in names:
            if isinstance(node := self.nodes[name], ScopeNode) and node.output is None:
                found.update(inner for inner in self.named if is_under(inner, name))
        return sorted(found)

    def inputs_of(self, roots: Iterable[str], mode: ForwardMode | None = None) -> tuple[str, ...]:
        found = self.ancestors(roots, mode)
        return tuple(sorted(name for name in found if isinstance(self.nodes[name], InputNode)))

    def is_valid(self, roots: Iterable[str]) -> bool:
        """Whether no reported mistake lies upstream of the roots."""
        return self.valid and not any(
            isinstance(node, InvalidNode) or any(isinstance(p, Invalid) for p in live_parts(node))
            for node in (self.nodes[name] for name in self.ancestors(roots))
        )

    def enclosing(self, name: str) -> Iterator[Node]:
        """A node, then each scope around it, outward."""
        while name:
            yield (node := self.nodes[name])
            name = node.scope

    def seed_of(self, name: str, root: int) -> int:
        return next((node.seed for node in self.enclosing(name) if node.seed is not None), root)

    def in_training_mode(self, is_training: bool) -> frozenset[str]:
        """The nodes in training mode by their `training` keys, before anything is frozen."""

        def mode(name: str) -> bool:
            forced = (node.training for node in self.enclosing(name))
            return next((each for each in forced if each is not None), is_training)

        return frozenset(filter(mode, self.nodes))

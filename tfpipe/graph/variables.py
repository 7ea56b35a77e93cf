"""The graph's variables and their slices, and which of them a selector picks."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from tfpipe.errors import input_error, suggest
from tfpipe.graph.graph import ForwardMode, Graph, live_parts
from tfpipe.graph.nodes import InvalidNode, LayerNode, VariableNode, Weight, lineage
from tfpipe.spec.types.selectors import Box, Selector

UNBUILT = "?"


@dataclass(frozen=True)
class VariableInfo:
    node: str
    # A layer moves its own `state` in training mode; only `updates` moves a `constant`.
    kind: Literal["trainable", "state", "constant"]
    is_adapter: bool = False


@dataclass(frozen=True)
class Slice:
    """A rectangular slice of one variable."""

    variable: str
    shape: tuple[int, ...]  # of the whole variable
    box: Box
    written: str = field(default="", compare=False)  # the index, if the spec gave it

    @classmethod
    def whole(cls, variable: str, shape: tuple[int, ...]) -> Slice:
        return cls(variable, shape, tuple(map(range, shape)))

    def __str__(self) -> str:
        axes = [
            f"{span.start or ''}:{span.stop if span.stop < size else ''}"
            for span, size in zip(self.box, self.shape, strict=True)
        ]
        while axes[1:] and axes[-1] == ":":
            axes.pop()
        return f"{self.variable}[{self.written or ', '.join(axes)}]"

    @property
    def index(self) -> tuple[slice, ...]:
        return tuple(slice(span.start, span.stop) for span in self.box)

    def overlap(self, other: Slice) -> Slice | None:
        pairs = zip(self.box, other.box, strict=True)
        box = tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
        if not all(box):
            return None
        return self if box == self.box else replace(self, box=box, written="")

    def without(self, others: Iterable[Slice]) -> list[Slice]:
        """What remains after removing the others, as slices that do not overlap."""
        left = [self]
        for other in others:
            left = [rest for block in left for rest in block._around(other)]
        return left

    def _around(self, other: Slice) -> Iterator[Slice]:
        if other.variable != self.variable or not (hole := self.overlap(other)):
            yield self
            return
        for axis, (span, cut) in enumerate(zip(self.box, hole.box, strict=True)):
            for side in filter(None, [range(span.start, cut.start), range(cut.stop, span.stop)]):
                yield replace(self, box=(*hole.box[:axis], side, *self.box[axis + 1 :]), written="")


def elements(slices: Iterable[Slice], beyond: Iterable[Slice] = ()) -> int:
    """How many elements the slices have, each counted once, that `beyond` does not have."""
    count, seen = 0, list(beyond)
    for block in slices:
        count += sum(math.prod(map(len, rest.box)) for rest in block.without(seen))
        seen.append(block)
    return count


@dataclass(frozen=True)
class Selection:
    nodes: frozenset[str]
    variables: frozenset[str]
    certain: bool  # False: it may also pick variables of layers that are not built yet


@dataclass(frozen=True)
class Variables:
    graph: Graph
    info: Mapping[str, VariableInfo]
    built: bool = True
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # once built

    @classmethod
    def declared(cls, graph: Graph) -> Variables:
        """The variables before the build: `LAYER.?` stands for all those of a layer."""
        info = {}
        for name, node in graph.nodes.items():
            if isinstance(node, VariableNode):
                trains = node.decl.trainable and "float" in node.decl.dtype
                info[name] = VariableInfo(name, "trainable" if trains else "constant")
            elif isinstance(node, LayerNode) and not node.copy_of:
                info[f"{name}.{UNBUILT}"] = VariableInfo(name, "trainable")
        return cls(graph, info, built=False)

    @cached_property
    def owned(self) -> Mapping[str, list[str]]:
        """The variables of each declared node; empty for any other."""
        owned = defaultdict(list)
        for name, info in self.info.items():
            owned[info.node].append(name)
        return owned

    def read_by(self, nodes: Iterable[str], mode: ForwardMode | None = None) -> set[str]:
        """The variables that these nodes use directly."""
        found: set[str] = set()
        for node in (self.graph.nodes[name] for name in nodes):
            found.update(self.owned[node.origin])
            for part in live_parts(node, mode):
                if isinstance(part, Weight):
                    found.update([part.variable] if self.built else self.owned[part.layer])
        return found

    def _aliases(self) -> Iterator[tuple[str, str]]:
        """Each variable under each of its names: a reuse gives it another."""
        for name, node in self.graph.named.items():
            for variable in self.owned[node.origin]:
                if not variable.endswith(UNBUILT):
                    yield name + variable[len(node.origin) :], variable

    def select(self, selector: Selector, *, beneath: bool = True) -> Selection:
        """What a selector names and, with `beneath`, everything under that too."""
        if selector.mistakes:
            return Selection(frozenset(), frozenset(), certain=False)
        picks = selector.covers if beneath else selector.matches
        named = self.graph.named
        nodes = frozenset(filter(picks, named))
        variables = {variable for alias, variable in self._aliases() if picks(alias)}
        if beneath:
            variables.update(v for name in nodes for v in self.owned[named[name].origin])
        unknown = (InvalidNode,) if self.built else (InvalidNode, LayerNode)
        certain = self.graph.valid and not any(
            isinstance(node, unknown) and selector.may_match_beneath(name)
            for name, node in named.items()
        )
        if certain and not nodes and not variables:
            known = [*named, *(alias for alias, _ in self._aliases())]
            pattern = ".".join(selector.segments)
            raise input_error(
                selector.at,
                f"the selector {pattern!r} matches nothing",
                suggest(pattern, known),
            )
        return Selection(nodes, frozenset(variables), certain)

    def select_slices(self, indexed: Selector) -> tuple[Selection, list[Slice]]:
        """The variables that it names and, once their shapes are known, the part of each."""
        selection = self.select(indexed, beneath=False)
        for name in sorted(selection.nodes):
            if not isinstance(self.graph.nodes[name], VariableNode | InvalidNode):
                raise input_error(
                    indexed.at,
                    f"{name!r} is not a variable, so it takes no index",
                    "Name one of a layer's variables, as in fc.kernel[:, :2]. "
                    "`tfpipe plan` lists them.",
                )
        shapes = {n: self.shapes[n] for n in sorted(selection.variables)} if self.built else {}
        return selection, [Slice(n, s, indexed.box(n, s), indexed.index) for n, s in shapes.items()]


def covering_scopes(chosen: Collection[str], every: Iterable[str]) -> tuple[str, ...]:
    """The fewest names that cover the chosen variables and no others."""
    total = Counter(scope for name in every for scope in lineage(name))
    picked = Counter(scope for name in chosen for scope in lineage(name))
    widest = (next(s for s in reversed(lineage(n)) if picked[s] == total[s]) for n in chosen)
    return tuple(sorted(set(widest)))

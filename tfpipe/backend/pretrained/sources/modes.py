"""Finds the placeholders that choose between training and inference, by what they are used for."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfpipe.backend.graphdef import graphs
from tfpipe.backend.graphdef.graphs import FunctionDef, GraphDef, NodeDef, node_name
from tfpipe.backend.pretrained.sources.subgraph import PLACEHOLDERS

_RANDOM_OPS = re.compile(r"Random|TruncatedNormal")
_TRAINING_OPS = re.compile(r"Random|TruncatedNormal|^Assign|^SquaredDifference$")
_TRAINING_NAME = re.compile(r"train|phase", re.IGNORECASE)
_SWITCHES = frozenset({"Switch", "RefSwitch"})
_SAME_VALUE = frozenset(
    {"Identity", "Cast", "Squeeze", "Reshape", "Enter", "Switch", "PlaceholderWithDefault"}
)
_SAME_TRUTH = frozenset({"LogicalAnd", "LogicalOr"})
# Dropout's mask is `floor(keep + uniform)`, `uniform < keep` or `uniform >= rate`.
_KEEPS_ALL = {"Add": 1, "AddV2": 1, "Less": 1, "LessEqual": 1, "Greater": 0, "GreaterEqual": 0}


@dataclass(frozen=True)
class Mode:
    is_switch: bool  # or else a probability
    inference: int  # 0 or 1

    @property
    def role(self) -> str:
        if self.is_switch:
            return "a training switch"
        return "dropout's keep probability" if self.inference else "a dropout rate"


def find_modes(graph: GraphDef) -> dict[str, Mode]:
    """By placeholder."""
    body = _Body(graph.node, graphs.functions(graph))
    modes = {}
    for node in graph.node:
        if node.op in PLACEHOLDERS and all(a.size == 1 for a in _axes(node)):
            is_bool = node.attr["dtype"].type == tf.bool.as_datatype_enum
            if found := next(body.uses(node.name), None):
                modes[node.name] = found
            elif is_bool and _TRAINING_NAME.search(node.name):
                modes[node.name] = Mode(is_switch=True, inference=0)
    return modes


def _axes(node: NodeDef) -> Iterable[Any]:
    return node.attr["shape"].shape.dim if "shape" in node.attr else ()


def _trains(node: NodeDef) -> bool:
    batch_statistics = "is_training" in node.attr and node.attr["is_training"].b
    return batch_statistics or bool(_TRAINING_OPS.search(node.op))


class _Body:
    """The nodes of a graph or of one function."""

    def __init__(self, nodes: Iterable[NodeDef], library: Mapping[str, FunctionDef]) -> None:
        self.library = library
        self.nodes = {node.name: node for node in nodes}
        self.consumers: dict[str, list[tuple[NodeDef, int]]] = defaultdict(list)
        for node in self.nodes.values():
            for place, reference in enumerate(node.input):
                self.consumers[node_name(reference)].append((node, place))

    def uses(self, start: str, flipped: bool = False) -> Iterator[Mode]:
        """Follows a value through copies, `not x` and `1 - x` to where it decides something."""
        waiting, seen = [(start, flipped)], {start}
        while waiting:
            name, flipped = waiting.pop()
            for node, place in self.consumers[name]:
                if node.input[place].startswith("^"):
                    continue
                if found := self._decides(node, place):
                    yield Mode(found.is_switch, found.inference ^ flipped)
                yield from self._uses_within(node, place, flipped)
                flips = node.op == "LogicalNot" or (place == 1 and self._is_complement(node))
                copies = node.op in _SAME_TRUTH or (place == 0 and node.op in _SAME_VALUE)
                if (flips or copies) and node.name not in seen:
                    seen.add(node.name)
                    waiting.append((node.name, flipped ^ flips))

    def _decides(self, node: NodeDef, place: int) -> Mode | None:
        if node.op in _KEEPS_ALL and self._is_uniform(node.input[1 - place]):
            if node.op.startswith("Add"):
                floored = any(reader.op == "Floor" for reader, _ in self.consumers[node.name])
                return Mode(is_switch=False, inference=1) if floored else None
            return Mode(is_switch=False, inference=_KEEPS_ALL[node.op] ^ (place == 0))
        if node.op in _SWITCHES and place == 1:
            sides = [self._branch(node, port) for port in (0, 1)]
        elif node.op in graphs.CONDITIONALS and place == 0:
            sides = [self._called(node.attr[key].func) for key in ("else_branch", "then_branch")]
        elif node.op in ("Select", "SelectV2") and place == 0:
            no, yes = (self._before(node.input[index]) for index in (2, 1))
            sides = [[self.nodes[name] for name in only] for only in (no - yes, yes - no)]
        else:
            return None
        if_false, if_true = (any(map(_trains, side)) for side in sides)
        return Mode(is_switch=True, inference=int(if_false)) if if_false != if_true else None

    def _uses_within(self, node: NodeDef, place: int, flipped: bool) -> Iterator[Mode]:
        place -= node.op in graphs.CONDITIONALS  # its condition is not passed on
        for callee in graphs.callees(node):
            function = self.library.get(callee.name)
            if function and 0 <= place < len(function.signature.input_arg):
                argument = function.signature.input_arg[place].name
                yield from _Body(function.node_def, self.library).uses(argument, flipped)

    def _branch(self, switch: NodeDef, port: int) -> list[NodeDef]:
        """What runs between one side of a Switch and the next Merge."""

        def inside(name: str) -> Iterator[str]:
            return (node.name for node, _ in self.consumers[name] if "Merge" not in node.op)

        firsts = [
            node.name
            for node, place in self.consumers[switch.name]
            if node.input[place].endswith(":1") == bool(port) and "Merge" not in node.op
        ]
        return [self.nodes[name] for name in graphs.reachable(firsts, inside)]

    def _called(self, callee: FunctionDef) -> list[NodeDef]:
        return graphs.with_callees([NodeDef(op=callee.name)], self.library)[1:]

    def _before(self, reference: str) -> set[str]:
        def inputs(name: str) -> Iterable[str]:
            return map(node_name, self.nodes[name].input) if name in self.nodes else ()

        return graphs.reachable([node_name(reference)], inputs) & self.nodes.keys()

    def _is_uniform(self, reference: str) -> bool:
        """A random op, maybe scaled and shifted, as `tf.random.uniform` used to leave it."""
        node = self.nodes.get(node_name(reference))
        for _ in range(4):
            if node is None or node.op not in ("Add", "AddV2", "Mul", "Cast", "Identity"):
                break
            node = self.nodes.get(node_name(node.input[0]))
        return node is not None and bool(_RANDOM_OPS.search(node.op))

    def _is_complement(self, node: NodeDef) -> bool:
        first = self.nodes.get(node_name(node.input[0])) if node.op == "Sub" else None
        if first is None or first.op != "Const":
            return False
        return tf.make_ndarray(first.attr["value"].tensor).tolist() == 1

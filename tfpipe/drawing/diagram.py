"""What a drawing shows, whatever its format: boxes within boxes, arrows and a legend."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from tfpipe.drawing.labels import Json, kind_text, short_name, tensors_text
from tfpipe.wording import abridged, counted

EdgeKind: TypeAlias = Literal["data", "update", "order"]

LONGEST_LINE = 44
EDGE_MEANINGS: Mapping[EdgeKind, str] = {
    "data": "is read by",
    "update": "updates",
    "order": "comes before",
}
EDGE_COLOURS: Mapping[EdgeKind, str] = {"data": "#64748b", "update": "#dc2626", "order": "#7c3aed"}
_COLOURS = {  # fill and border
    "input": ("#dcfce7", "#16a34a"),
    "placeholder": ("#f0fdf4", "#16a34a"),
    "layer": ("#dbeafe", "#3b82f6"),
    "variable": ("#fef3c7", "#d97706"),
    "update": ("#fee2e2", "#dc2626"),
    "group": ("#f8fafc", "#cbd5e1"),
}
_PLAIN = ("#ffffff", "#94a3b8")
SHADED = ("#cbd0d8", "#6b7280")
_SHADED_GROUP = ("#e8eaee", "#9ca3af")


@dataclass(frozen=True)
class Box:
    key: str
    parent: str  # empty at the top
    kind: str  # a node's kind, `update`, or `group` for a box that holds others
    lines: tuple[str, ...]  # its name first
    shaded: bool = False

    @property
    def colours(self) -> tuple[str, str]:
        if self.shaded:
            return _SHADED_GROUP if self.kind == "group" else SHADED
        return _COLOURS.get(self.kind, _PLAIN)


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    kind: EdgeKind


@dataclass(frozen=True)
class Diagram:
    title: str
    boxes: tuple[Box, ...]  # a group before its contents, and neighbours as they are computed
    edges: tuple[Edge, ...]
    shading: str  # what the shading means; empty without a stage to show

    @cached_property
    def children(self) -> Mapping[str, list[Box]]:
        found = defaultdict(list)
        for box in self.boxes:
            found[box.parent].append(box)
        return found

    @property
    def edge_kinds(self) -> list[EdgeKind]:
        return [kind for kind in EDGE_MEANINGS if any(edge.kind == kind for edge in self.edges)]


def diagram_of(overview: Json, stage: str | None = None) -> Diagram:
    """Shades what the train stage `stage` freezes; by default, the first that freezes any."""
    stages = overview["stages"]
    shown = next((s for s in stages if (s["name"] == stage if stage else s.get("frozen"))), None)
    groups = shown["frozen"] if shown else []
    frozen = {name: group["reason"] for group in groups for name in group["variables"]}
    slices = {text: name for group in groups for text, name in group["slices"].items()}
    drawer = _Drawer(overview, frozen, slices)
    for node in overview["nodes"]:
        drawer.node(node)
    for each in stages:
        drawer.updates(each)
    shading = _shading(shown) if shown else ""
    edges = tuple(dict.fromkeys(edge for edge in drawer.edges if edge.source != edge.target))
    return Diagram(_visible(overview["name"]), tuple(drawer.boxes), edges, _visible(shading))


def _shading(stage: Json) -> str:
    if stage["frozen"]:
        return f"frozen in stage {stage['name']}"
    return f"nothing, as stage {stage['name']} trains everything"


class _Drawer:
    def __init__(
        self, overview: Json, frozen: Mapping[str, str], slices: Mapping[str, str]
    ) -> None:
        self.nodes = {node["name"]: node for node in overview["nodes"]}
        self.variables = overview["variables"]
        self.frozen = frozen
        self.slices = slices  # each frozen slice's text, and its variable
        self.boxes: list[Box] = []
        self.edges: list[Edge] = []
        self.scopes = {node["scope"] for node in overview["nodes"]}
        self.beneath: dict[str, set[str]] = defaultdict(set)
        for node in overview["nodes"]:
            for name in self._outward(node["name"]):
                self.beneath[name].update(node["variables"])

    def _outward(self, name: str) -> Iterator[str]:
        while name:
            yield name
            name = self.nodes[name]["scope"]

    def _producer(self, name: str) -> str:
        """The box that a name's value comes from. A scope has one only if it computes."""
        while name in self.scopes:
            if self.nodes[name]["expression"] or not self.nodes[name]["reads"]:
                return f"{name}:output"
            [name] = self.nodes[name]["reads"]
        return name

    def _is_frozen(self, name: str) -> bool:
        """A node with no variables is frozen if the scope around it is."""
        owner = next((n for n in self._outward(name) if self.beneath[n]), None)
        return owner is not None and self.beneath[owner] <= self.frozen.keys()

    def node(self, node: Json) -> None:
        name, shaded = node["name"], self._is_frozen(node["name"])
        result = tensors_text(node["results"])
        if name in self.scopes:
            reuse = f" ({kind_text(node)})" if node["reuses"] else ""
            self._box(name, node["scope"], "group", [short_name(node) + reuse], shaded)
            if not node["expression"]:
                return
            lines = ["output", node["expression"], result]
            self._box(f"{name}:output", name, "expression", lines)
        else:
            count = node["parameters"]
            if count and node["kind"] == "layer":
                result += f" · {counted(count, 'parameter')}"
            lines = [short_name(node), kind_text(node), result, *self._frozen_lines(node, shaded)]
            self._box(name, node["scope"], node["kind"], lines, shaded)
        target = self._producer(name)
        self.edges += [Edge(self._producer(read), target, "data") for read in node["reads"]]
        self.edges += [Edge(self._producer(n), target, "order") for n in node["starts_from"]]

    def _frozen_lines(self, node: Json, whole: bool) -> list[str]:
        frozen = [name for name in node["variables"] if name in self.frozen]
        if whole:
            return list(dict.fromkeys(self.frozen[name] for name in frozen))
        frozen += [text for text, name in self.slices.items() if name in node["variables"]]
        return [f"{name.rpartition('.')[2]} is frozen" for name in frozen]

    def updates(self, stage: Json) -> None:
        group = f":{stage['name']}"
        if stage["updates"]:
            self._box(group, "", "group", [f"stage {stage['name']}"])
        for number, entry in enumerate(stage["updates"], 1):
            key = f"{group}:{number}"
            lines = [f"{update['variable']} = {update['value']}" for update in entry]
            self._box(key, group, "update", [f"update {number}", *lines])
            if number > 1:
                self.edges.append(Edge(f"{group}:{number - 1}", key, "order"))
            for update in entry:
                self.edges += [Edge(self._producer(n), key, "data") for n in update["reads"]]
                self.edges.append(Edge(key, self.variables[update["variable"]]["node"], "update"))

    def _box(
        self, key: str, parent: str, kind: str, lines: list[str], shaded: bool = False
    ) -> None:
        name, *details = map(_visible, filter(None, lines))
        shown = (name, *(abridged(line, LONGEST_LINE) for line in details))
        self.boxes.append(Box(key, parent, kind, shown, shaded))


def _visible(text: str) -> str:
    """XML cannot hold a control character, even escaped."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)

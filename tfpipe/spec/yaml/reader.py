"""YAML text to a `Tree`. PyYAML only parses, so no tag can make it build an object."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from tfpipe.errors import InputError, Position, Problems, Source, cannot_read, input_error, suggest
from tfpipe.files import decode
from tfpipe.spec.yaml import syntax_errors
from tfpipe.spec.yaml.limits import (
    MAX_BYTES,
    MAX_SUGGESTIONS,
    Budget,
    Extent,
    check_nesting,
    scalar_size,
)
from tfpipe.spec.yaml.scalars import read_scalar
from tfpipe.spec.yaml.tree import Broken, Leaf, Map, Seq, Tree

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_CORE_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"int": int, "float": float, "bool": bool, "null": type(None)}
_UNREADABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufeff\ufffe\uffff]")


def read_file(file: Path | Source, problems: Problems) -> Map:
    source = file if isinstance(file, Source) else read_source(file)
    tree = read_tree(source, problems)
    if isinstance(tree, Map):
        return tree
    hint = "A spec is a mapping with keys such as `version`, `graph` and `stages`."
    if isinstance(tree, Leaf) and tree.value is None:
        raise input_error(Position(source, 0, 0), "the spec is empty", hint)
    raise input_error(tree.at, "this is not a spec", hint)


def read_source(path: Path) -> Source:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise cannot_read(None, path, error) from None
    if len(raw) > MAX_BYTES:
        at = Position(Source(str(path), ""), 0, 0)
        message = f"the spec is larger than {MAX_BYTES:,} bytes"
        raise input_error(at, message, "Keep data in a data file.")
    try:
        return Source(str(path), _unix_lines(decode(raw)), path.parent.resolve())
    except UnicodeDecodeError as error:
        text = _unix_lines(decode(raw, "replace"))
        start = text.index("\ufffd")
        at = Position(Source(str(path), text), start, start + 1)
        message = f"this is not {error.encoding.upper()} text"
        raise input_error(at, message, "Save the file as UTF-8.") from None


def _unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_tree(source: Source, problems: Problems, start: int = 0) -> Tree:
    """Reads the source from `start` on. Raises `InputError` if that is not YAML."""
    if found := _UNREADABLE.search(source.text, start):
        message = f"the character U+{ord(found[0]):04X} cannot stand in YAML"
        hint = "Remove it, and save the file as UTF-8."
        raise input_error(Position(source, *found.span()), message, hint)
    text, unquoted, reread = source.text, set[int](), 0
    while True:
        try:
            events = yaml.parse(text[start:], _LOADER)
            return _Builder(source, events, start, unquoted, problems).document()
        except yaml.MarkedYAMLError as error:
            raise InputError(syntax_errors.explain(error, source, start)) from None
        except _UnquotedError as error:
            # Blank the expression out and start again, so that its pieces cause no other errors.
            at = error.at
            problems.add(syntax_errors.needs_quotes(at))
            reread += at.end
            if reread > MAX_BYTES // 10:
                raise InputError(syntax_errors.needs_quotes(at)) from None
            unquoted.add(at.start)
            text = text[: at.start] + "_" * (at.end - at.start) + text[at.end :]


class _UnquotedError(Exception):
    def __init__(self, at: Position) -> None:
        self.at = at


class _Builder:
    """One pass over the parser's events. An alias shares the tree of its anchor."""

    def __init__(
        self,
        source: Source,
        events: Iterator[Any],
        offset: int,
        unquoted: set[int],
        problems: Problems,
    ) -> None:
        self._source = source
        self._events = events
        self._offset = offset
        self._unquoted = unquoted
        self._problems = problems
        self._anchors: dict[str, tuple[Tree, Extent]] = {}
        self._budget = Budget()
        self._deepest = 0
        self._searched_to = 0
        self._unknown = 0

    def document(self) -> Tree:
        tree: Tree | None = None
        for event in self._events:
            if not isinstance(event, yaml.DocumentStartEvent):
                continue
            found = self._value(next(self._events), 0, False)
            if found.at.start == found.at.end:
                continue
            if tree is not None:
                message = "a second YAML document starts here"
                raise input_error(self._place(event), message, "Keep one spec in a file.")
            tree = found
        return tree or Leaf(None, Position(self._source, self._offset, self._offset))

    def _place(self, event: Any) -> Position:
        start, end = event.start_mark.index, event.end_mark.index
        return Position(self._source, self._offset + start, self._offset + end)

    def _broken(self, at: Position, message: str, hint: str = "") -> Broken:
        self._problems.error(at, message, hint)
        return Broken(at)

    def _value(self, event: Any, depth: int, in_flow: bool) -> Tree:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if event.anchor is None:
            return self._written(event, depth, in_flow)
        spent, deepest, self._deepest = self._budget.spent, self._deepest, depth
        tree = self._written(event, depth, in_flow)
        extent = Extent(self._budget.spent - spent, self._deepest - depth)
        self._anchors[event.anchor] = tree, extent
        self._deepest = max(deepest, self._deepest)
        return tree

    def _alias(self, event: Any, depth: int) -> Tree:
        at = self._place(event)
        if event.anchor not in self._anchors:
            self._unknown += 1
            known = self._anchors if self._unknown <= MAX_SUGGESTIONS else {}
            hint = suggest(event.anchor or "", known, "anchors")
            message = f"no anchor &{event.anchor} is complete before this alias"
            return self._broken(at, message, hint or "Text that starts with '*' needs quotes.")
        tree, extent = self._anchors[event.anchor]
        self._budget.spend(extent.values, at)
        self._reach(depth + extent.depth, at)
        return tree

    def _reach(self, depth: int, at: Position) -> None:
        check_nesting(depth, at)
        self._deepest = max(self._deepest, depth)

    def _written(self, event: Any, depth: int, in_flow: bool) -> Tree:
        at = self._place(event)
        if isinstance(event, yaml.ScalarEvent):
            self._budget.spend(scalar_size(event.value), at)
            return self._scalar(event, at, in_flow)
        self._budget.spend(1, at)
        self._reach(depth + 1, at)
        read = self._mapping if isinstance(event, yaml.MappingStartEvent) else self._list
        tree = read(at, depth + 1, bool(event.flow_style))
        known = event.tag in (None, f"{_CORE_TAG}map", f"{_CORE_TAG}seq")
        return tree if known else self._refuse_tag(event, at)

    def _scalar(self, event: Any, at: Position, in_flow: bool) -> Tree:
        if at.start in self._unquoted:
            return Broken(at)
        if in_flow and not event.style:
            self._check_whole(at, event.value)
        tag = event.tag and event.tag.removeprefix(_CORE_TAG)
        if tag == "str" or (event.style and not tag):
            return Leaf(event.value, at)
        try:
            leaf = read_scalar(event.value, at)
        except InputError as error:
            self._problems.add(*error.diagnostics)
            return Broken(at)
        if tag and type(leaf.value) is not _TAGGED_TYPES.get(tag):
            return self._refuse_tag(event, at)
        return leaf

    def _check_whole(self, at: Position, value: str) -> None:
        if at.start >= self._searched_to and syntax_errors.is_cut_short(at, value):
            self._searched_to, balanced = syntax_errors.expression_end(self._source.text, at.start)
            if balanced and self._searched_to > at.end:
                raise _UnquotedError(Position(self._source, at.start, self._searched_to))

    def _refuse_tag(self, event: Any, at: Position) -> Broken:
        message = f"the tag {event.tag.replace(_CORE_TAG, '!!')!r} is not supported here"
        return self._broken(at, message, "Remove it. Text that starts with '!' needs quotes.")

    def _list(self, start: Position, depth: int, flow: bool) -> Seq:
        items = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, depth, flow))
        return Seq(tuple(items), self._span(start, event))

    def _mapping(self, start: Position, depth: int, flow: bool) -> Map:
        entries: dict[str, Tree] = {}
        key_at: dict[str, Position] = {}
        merged: list[Map] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            at, key = self._place(event), self._key(event, depth, flow)
            value = self._value(next(self._events), depth, flow)
            if key == "<<" and not getattr(event, "style", None):
                merged += self._merged(value)
            elif key in entries:
                hint = f"It is also on line {key_at[key].line}. Keep one of the two."
                self._problems.error(at, f"duplicate key {key!r}", hint)
            elif key is not None:
                entries[key], key_at[key] = value, at
        for other in merged:
            for key, value in other.entries.items():
                if key not in entries:
                    entries[key], key_at[key] = value, other.key_at[key]
        return Map(entries, key_at, self._span(start, event))

    def _key(self, event: Any, depth: int, flow: bool) -> str | None:
        match self._value(event, depth, flow):
            case Leaf(value):
                return event.value if isinstance(event, yaml.ScalarEvent) else str(value)
            case Seq(at=at) | Map(at=at):
                hint = "For a param, write $name or ${name}."
                raise input_error(at, "a list or a mapping cannot be a key", hint)
        return None

    def _merged(self, value: Tree) -> Iterator[Map]:
        for part in value.items if isinstance(value, Seq) else (value,):
            if isinstance(part, Map):
                yield part
            elif not isinstance(part, Broken):
                self._problems.error(part.at, "'<<' merges a mapping, or a list of mappings")

    def _span(self, start: Position, closing: Any) -> Position:
        return Position(self._source, start.start, self._offset + closing.end_mark.index)

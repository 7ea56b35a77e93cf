"""Replaces `$name`, `${expression}` and `$$` throughout a tree.

A value that is one whole param keeps the place where the param was given. So a bad value is
reported once, where it can be fixed, and a path starts from the file or `--set` that wrote it.
"""

from __future__ import annotations

import json
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter

from tfpipe.errors import Diagnostic, InputError, Position, Problems, input_error, suggest
from tfpipe.spec.expressions import Conditional, Expression, Name, Operation
from tfpipe.spec.expressions.syntax import parse_expression
from tfpipe.spec.templates.interpolation import Evaluator
from tfpipe.spec.yaml.limits import (
    MAX_FORMULA,
    VALUES_PER_DOLLAR,
    Budget,
    LimitError,
    check_nesting,
    measure,
    scalar_size,
)
from tfpipe.spec.yaml.scalars import from_python
from tfpipe.spec.yaml.tree import Broken, Leaf, Map, Seq, Tree, parts, plain

_PLACEHOLDER = re.compile(
    r"""\$(?:\$|(?P<name>[^\W\d]\w*)"""
    r"""|\{(?P<code>(?:"[^"]*+"|'[^']*+'|[^}])*+)(?P<closed>\})?)"""
)
_POWER = re.compile(r"\s*\*\*")
_SPACED_OPERATOR = re.compile(r" (?:[-+*/%@<>=!]+|and|or|not|if|in) ")


def apply_params(tree: Map, problems: Problems, section: Callable[[Scope, str, Tree], Tree]) -> Map:
    """The result keeps `params`, with their final values. `section` fills each other key."""
    declared = tree.entries.get("params", Map({}, {}, tree.at))
    scope = Scope(problems, Budget(), valid=isinstance(declared, Map) or plain(declared) is None)
    if isinstance(declared, Map):
        scope.declare(declared)
        declared = replace(declared, entries=dict(scope.values))
    others = {key: value for key, value in tree.entries.items() if key != "params"}
    filled = scope.mapping(replace(tree, entries=others), 0, partial(section, scope))
    if not isinstance(filled, Map):  # a key of the spec itself is unreadable
        raise _ReportedError
    if "params" not in tree.entries:
        return filled
    return Map({**filled.entries, "params": declared}, {**tree.key_at, **filled.key_at}, tree.at)


class _ReportedError(InputError):
    """A param that is wrong in itself was used. There is nothing to add."""


class Scope:
    """Params by name. Unless `valid`, their declaration was unreadable and any name may exist."""

    def __init__(self, problems: Problems, budget: Budget, valid: bool = True) -> None:
        self.values = ChainMap[str, Tree]()
        self._problems = problems
        self.budget = budget
        self._valid = valid
        self._unknown: dict[tuple[str, Position], tuple[Diagnostic, ...]] = {}
        self._sizes: dict[str, int | None] = {}  # None: some of the value is broken

    def within(self, values: Mapping[str, Tree]) -> Scope:
        """A scope in which these values hide the params of the same names."""
        inner = Scope(self._problems, self.budget, self._valid)
        inner.values, inner._unknown = self.values.new_child(dict(values)), self._unknown
        return inner

    def declare(self, params: Map) -> None:
        """Works out each param after those that it uses. `width: $width` reads an outer one."""
        outer = {name for name in params.entries if name in self.values}
        self.values.update({n: Broken(v.at) for n, v in params.entries.items() if n not in outer})
        order = TopologicalSorter(
            {
                name: [
                    used
                    for used in self.names_in(value)
                    if used in params.entries and not (used == name and name in outer)
                ]
                for name, value in sorted(params.entries.items())
            }
        )
        try:
            order.prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            message = f"the param {cycle[0]!r} depends on itself: {' -> '.join(cycle)}"
            hint = "Give one of them a value that does not come from the others."
            self._problems.error(params.key_at[cycle[0]], message, hint)
            self.values.update({name: Broken(params.at) for name in cycle})
        while ready := order.get_ready():
            for name in ready:
                self.values[name] = self.substitute(params.entries[name], 2)
                if name in outer:
                    self._sizes.clear()
            order.done(*ready)

    def names_in(self, tree: Tree) -> Iterator[str]:
        for part in parts(tree):
            text = part.value if isinstance(part, Leaf) and isinstance(part.value, str) else ""
            self.budget.spend(VALUES_PER_DOLLAR * text.count("$"), part.at)
            for placeholder in _PLACEHOLDER.finditer(text):
                try:
                    used = () if placeholder[0] == "$$" else _parse(placeholder, part.at).walk()
                except InputError:
                    continue  # reported when the value is worked out
                yield from (name.text.split(".")[0] for name in used if isinstance(name, Name))

    def substitute(self, tree: Tree, depth: int) -> Tree:
        match tree:
            case Leaf(str(text)) if "$" in text:
                return self._fill(text, tree.at, depth)
            case Seq(items):
                return Seq(tuple(self.substitute(item, depth + 1) for item in items), tree.at)
            case Map():
                return self.mapping(tree, depth, lambda _, value: self.substitute(value, depth + 1))
        return tree

    def mapping(self, tree: Map, depth: int, convert: Callable[[str, Tree], Tree]) -> Tree:
        """Fills the keys, and leaves each value to `convert`."""
        check_nesting(depth + 1, tree.at)
        entries: dict[str, Tree] = {}
        key_at: dict[str, Position] = {}
        whole = True
        for written, value in tree.entries.items():
            key, at = written, tree.key_at[written]
            value = convert(written, value)
            if "$" in written:
                filled = self._fill(written, at, depth, as_text=True)
                whole = whole and isinstance(filled, Leaf)
                key = plain(filled) or written
            if key in entries:
                message = f"duplicate key {key!r}, once params are applied"
                self._problems.error(at, message, "Keep one of the two.")
            entries[key], key_at[key] = value, at
        return Map(entries, key_at, tree.at) if whole else Broken(tree.at)

    def _fill(self, text: str, at: Position, depth: int, as_text: bool = False) -> Tree:
        self.budget.spend(VALUES_PER_DOLLAR * text.count("$"), at)
        found = list(_PLACEHOLDER.finditer(text))
        values = [self._value(placeholder, at) for placeholder in found]
        if any(isinstance(value, Broken) for value in values):
            return Broken(at)
        if found and found[0][0] == text.strip() != "$$" and not as_text:
            check_nesting(depth + measure(values[0]).depth, at)
            return values[0]
        pieces, done = [], 0
        for placeholder, value in zip(found, values, strict=True):
            if isinstance(value, Map):
                message = f"{placeholder[0]} is a mapping, which cannot be part of text"
                self._problems.error(at, message, "Pick one of its keys: ${name.key}.")
                return Broken(at)
            pieces += [text[done : placeholder.start()], _spelled(value, placeholder)]
            done = placeholder.end()
        joined = "".join([*pieces, text[done:]])
        self.budget.spend(scalar_size(joined), at)
        return Leaf(joined, at)

    def _value(self, placeholder: re.Match[str], at: Position) -> Tree:
        if placeholder[0] == "$$":
            return Leaf("$", at)
        try:
            expression = _parse(placeholder, at)
            if isinstance(expression, Name):
                return self._look_up(expression)
            return from_python(Evaluator(self._look_up, self.budget).compute(expression), at)
        except LimitError:
            raise
        except InputError as error:
            self._problems.add(*error.diagnostics)
            return Broken(at)

    def _look_up(self, name: Name) -> Tree:
        first, *keys = name.text.split(".")
        if first not in self.values:
            raise self._unknown_param(first, name.at)
        value = self.values[first]
        for key in keys:
            if isinstance(value, Broken):
                break
            entries = value.entries if isinstance(value, Map) else {}
            if key not in entries:
                message = f"the param {first!r} has no key {key!r}"
                raise input_error(name.at, message, suggest(key, entries, "keys"))
            value = entries[key]
        if name.text not in self._sizes:
            broken = any(isinstance(part, Broken) for part in parts(value))
            self._sizes[name.text] = None if broken else measure(value).values
        if (size := self._sizes[name.text]) is None:
            raise _ReportedError
        self.budget.spend(size, name.at)
        return value

    def _unknown_param(self, name: str, at: Position) -> InputError:
        if not self._valid:
            return _ReportedError()
        if (name, at) not in self._unknown:  # a line of a block is read again at every use
            known = self.values if self._problems.may_suggest() else {}
            self._unknown[name, at] = unknown_param(name, at, known).diagnostics
        return InputError(*self._unknown[name, at])


def unknown_param(name: str, at: Position, known: Mapping[str, Tree]) -> InputError:
    hint = suggest(name, known, "params") or "Declare it under `params`."
    if at.source.text.startswith("$", at.start):
        hint += " For a dollar sign, write $$."
    return input_error(at, f"unknown param {name!r}", hint)


def _parse(placeholder: re.Match[str], at: Position) -> Expression:
    whole = _within(at, placeholder.string, *placeholder.span())
    if placeholder["name"]:
        return Name(placeholder["name"], at=whole)
    if not placeholder["closed"]:
        raise input_error(whole, "this '${' is never closed", "For a dollar sign, write $$.")
    if len(placeholder["code"]) > MAX_FORMULA:
        message = f"this ${{...}} is longer than {MAX_FORMULA} characters"
        raise input_error(whole, message, "Split it into several params.")
    if re.search(r"""^[^"']*\$""", placeholder["code"]):
        raise input_error(whole, "inside ${...} a param has no '$'", "Write ${width * 2}.")
    code = _within(at, placeholder.string, *placeholder.span("code"))
    return parse_expression(placeholder["code"], code)


def _within(at: Position, text: str, start: int, end: int) -> Position:
    """The place of `text[start:end]`, or of the whole scalar if it has escapes or folds."""
    for first in (at.start, at.start + 1):
        if at.source.text.startswith(text[start:end], first + start, at.end):
            return Position(at.source, first + start, first + end)
    return at


def _spelled(value: Tree, placeholder: re.Match[str]) -> str:
    """The value as text. Beside an operator it stays one operand: `$a ** 2` is not `-3 ** 2`."""
    around, (start, end) = placeholder.string, placeholder.span()
    if isinstance(value, Leaf) and isinstance(value.value, str):
        text = value.value
        before = " " + around[max(start - 5, 0) : start]
        follows = any(found.end() == len(before) for found in _SPACED_OPERATOR.finditer(before))
        grouped = (follows or _SPACED_OPERATOR.match(around, end)) and _has_operator(text, value.at)
    else:
        text = json.dumps(plain(value), ensure_ascii=False, sort_keys=True)
        grouped = text.startswith("-") and bool(_POWER.match(around, end))
    return f"({text})" if grouped else text


def _has_operator(text: str, at: Position) -> bool:
    try:
        return len(text) > MAX_FORMULA or isinstance(
            parse_expression(text, at), Operation | Conditional
        )
    except InputError:
        return False

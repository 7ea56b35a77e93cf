"""Resolves the names in expressions, from the innermost scope outward."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from tfpipe.errors import Problems, listing, nearest, suggest
from tfpipe.graph.flatten.calls import check_function_call
from tfpipe.graph.nodes import (
    LOOKUPS,
    Classes,
    ImportNode,
    ImportRef,
    InputNode,
    InvalidNode,
    LayerNode,
    Node,
    Ref,
    ScopeNode,
    Vocabulary,
    Weight,
    is_under,
    join,
    lineage,
)
from tfpipe.spec.expressions import Call, Expression, Invalid, Literal, Name
from tfpipe.spec.keras import catalog, hints


class Namespace:
    def __init__(self, nodes: Mapping[str, Node], problems: Problems, valid: bool) -> None:
        self._nodes = nodes
        self._problems = problems
        self._valid = valid

    def resolve(self, expression: Expression, scope: str = "") -> Expression:
        """The expression with each `Name` replaced by what it stands for."""
        if isinstance(expression, Name):
            return self._value(expression, scope)
        resolved = expression.map(lambda part: self.resolve(part, scope))
        if isinstance(resolved, Call):
            # The catalog has this name only if a plugin defines it.
            if resolved.function.text == "vocabulary" and "vocabulary" not in catalog.functions():
                return self._vocabulary(resolved)
            check_function_call(resolved, self._problems)
            if resolved.function.text == "classes" and len(resolved.children()) == 1:
                return self._classes(resolved)
        return resolved

    def _classes(self, call: Call) -> Expression:
        [given] = call.children()
        node = self._nodes[given.node] if isinstance(given, Ref) else None
        if isinstance(node, InputNode):
            return Classes(node.name, at=call.at)
        if not (isinstance(given, Invalid) or isinstance(node, InvalidNode)):
            hint = "Name the input that holds the labels: classes(y)."
            self._problems.error(given.at, "`classes` takes the name of an input", hint)
        return Invalid(at=call.at)

    def _vocabulary(self, call: Call) -> Expression:
        given = call.arguments[0] if len(call.arguments) == 1 and not call.keywords else call
        node = self._nodes[given.node] if isinstance(given, Ref) else None
        if isinstance(node, ImportNode):
            return call  # resolved again once the import is open
        if isinstance(node, LayerNode | ScopeNode):
            inside = (each for name, each in self._nodes.items() if is_under(name, node.name))
            found = sorted({each.origin for each in inside if _may_look_up(each, each is node)})
            if len(found) == 1:
                return Vocabulary(found[0], at=call.at)
            if found:
                message = f"{node.name!r} holds several lookup layers"
                self._problems.error(given.at, message, f"Name one of {listing(found)}.")
                return Invalid(at=call.at)
        if not (isinstance(given, Invalid) or isinstance(node, InvalidNode)):
            hint = "Name a StringLookup, an IntegerLookup or a TextVectorization."
            self._problems.error(given.at, "`vocabulary` takes the name of a lookup layer", hint)
        return Invalid(at=call.at)

    def find(self, name: Name, scope: str = "") -> Expression:
        """A `Ref` or a `Weight`; `Invalid`, with the mistake reported, if there is no such name."""
        head = name.text.partition(".")[0]
        home = next((s for s in _outward(scope) if join(s, head) in self._nodes), None)
        if home is None:
            if name.text == "pi":
                return Literal(math.pi, at=name.at)
            if self._valid and self._problems.is_first_at(name.at):
                self._problems.error(
                    name.at, f"unknown node {name.text!r}", self._hint(name, scope)
                )
            return Invalid(at=name.at)

        full = join(home, name.text)
        node = next(self._nodes[prefix] for prefix in lineage(full) if prefix in self._nodes)
        rest = full[len(node.name) + 1 :]
        if not rest:
            return Ref(node.name, at=name.at)
        if isinstance(node, ImportNode):
            return ImportRef(node.name, rest, at=name.at)
        if isinstance(node, LayerNode):
            return Weight(node.origin, join(node.origin, rest), at=name.at)
        reportable = self._valid and not isinstance(node, InvalidNode)
        if reportable and self._problems.is_first_at(name.at):
            missing = rest.partition(".")[0]
            known = self._children[node.name] if self._problems.may_suggest() else ()
            hint = suggest(missing, known, "nodes in it")
            self._problems.error(name.at, f"{node.name!r} has no node {missing!r}", hint)
        return Invalid(at=name.at)

    def _value(self, name: Name, scope: str) -> Expression:
        found = self.find(name, scope)
        node = self._nodes[found.node] if isinstance(found, Ref) else None
        if isinstance(node, ScopeNode) and node.output is None:
            self._problems.error(
                name.at,
                f"the scope {node.name!r} has no value",
                f"Give it an `output`, or name a node inside it: {node.name}.NAME.",
            )
            return Invalid(at=name.at)
        return found

    @cached_property
    def _children(self) -> Mapping[str, list[str]]:
        children = defaultdict(list)
        for name, node in self._nodes.items():
            children[node.scope].append(name.rpartition(".")[2])
        return children

    def _hint(self, name: Name, scope: str) -> str:
        if not self._problems.may_suggest():
            return ""
        head, dot, rest = name.text.partition(".")
        visible = [child for outer in _outward(scope) for child in self._children[outer]]
        nested = [full for full in self._nodes if full.endswith(f".{name.text}")]
        if nested:
            return f"Did you mean {min(nested)!r}?"
        function = hints.function_meant(name.text)
        call = function and f"call it with its arguments, as {hints.example_call(function)}."
        if close := nearest(head, visible):
            guess = f"Did you mean {close[0] + dot + rest!r}?"
            return f"{guess} For the function, {call}" if call else guess
        if call:
            return f"It is a function: {call}"
        return f"The names here are {listing(sorted(visible))}."


def _may_look_up(node: Node, is_named: bool) -> bool:
    """Whether a class that is not Keras's has a vocabulary shows only once it is built."""
    if not isinstance(node, LayerNode):
        return False
    return node.config.type in LOOKUPS or (is_named and not catalog.keras_class(node.config.type))


def _outward(scope: str) -> list[str]:
    return [*lineage(scope), ""] if scope else [""]

"""Checks a tree against `schemas/pipeline.schema.json`, and repairs it for the parser.

jsonschema validates one value at a time while this module walks the tree. So a misspelt key is
corrected before its value is validated, and each mistake is reported once, at its place.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from tfpipe.errors import Position, Problems, nearest
from tfpipe.importing import hiding
from tfpipe.resources import SCHEMAS
from tfpipe.spec.schema.keys import Keys
from tfpipe.spec.schema.messages import explain
from tfpipe.spec.yaml.tree import Broken, Leaf, Map, Seq, Tree

# jsonschema imports these for the keyword `format`, which the schema does not use. Jupyter has all.
_FORMAT_CHECKERS = (
    "fqdn", "idna", "isoduration", "jsonpointer", "rfc3339_validator", "rfc3986_validator",
    "rfc3987", "rfc3987_syntax", "uri_template", "webcolors",
)  # fmt: skip

with hiding(_FORMAT_CHECKERS):
    from jsonschema import Draft202012Validator

SCHEMA = SCHEMAS / "pipeline.schema.json"

# The walk follows these itself. `anyOf` and `oneOf` may only choose among required keys.
_STRUCTURE = frozenset(
    {"properties", "additionalProperties", "propertyNames", "items", "required"}
    | {"anyOf", "oneOf", "allOf", "if", "then", "else"}
)
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


@cache
def document() -> dict[str, Any]:
    return json.loads(SCHEMA.read_bytes())


class Rule:
    """One subschema. Beside a `$ref` there may be annotations only."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        if "$ref" in schema:
            schema = document()["$defs"][schema["$ref"].removeprefix("#/$defs/")] | schema
        self.schema = {keyword: value for keyword, value in schema.items() if keyword != "$ref"}

    @cached_property
    def properties(self) -> Mapping[str, Rule]:
        return {key: Rule(inner) for key, inner in self.schema.get("properties", {}).items()}

    @cached_property
    def parts(self) -> Mapping[str, Rule]:
        keywords = ("additionalProperties", "propertyNames", "items", "then", "else")
        return {k: Rule(self.schema[k]) for k in keywords if isinstance(self.schema.get(k), dict)}

    @cached_property
    def all_of(self) -> list[Rule]:
        return [Rule(inner) for inner in self.schema.get("allOf", ())]

    @cached_property
    def keys(self) -> Keys:
        def choice(keyword: str) -> list[str]:
            return [option["required"][0] for option in self.schema.get(keyword, ())]

        needed = [[key] for key in self.schema.get("required", ())]
        return Keys(
            owner=self.schema.get("title", "this mapping"),
            known=self.properties,
            needed=[*needed, *filter(None, [choice("anyOf"), choice("oneOf")])],
            exclusive=choice("oneOf"),
            closed=self.schema.get("additionalProperties") is False,
            advice=lambda key: self.schema.get("x-advice", {}).get(key, ""),
            hints={key: rule.advice for key, rule in self.properties.items()},
            fits=lambda key, value: key not in self.properties or self.properties[key].fits(value),
        )

    @property
    def advice(self) -> str:
        if "enum" in self.schema:
            return f"The choices are {', '.join(self.schema['enum'])}."
        return self.schema.get("x-hint") or self.schema.get("description", "")

    @cached_property
    def _validator(self) -> Draft202012Validator:
        return Draft202012Validator({k: v for k, v in self.schema.items() if k not in _STRUCTURE})

    @cached_property
    def _condition(self) -> Draft202012Validator:
        return Draft202012Validator(self.schema["if"])

    def failed_keyword(self, tree: Tree) -> str | None:
        """The keyword that the value itself fails, whatever lies inside it."""
        value = _shallow(tree)
        if error := next(self._validator.iter_errors(value), None):
            return str(error.validator)
        if isinstance(value, float) and math.isnan(value):  # to jsonschema it is within any bound
            return next((keyword for keyword in self.schema if keyword in _BOUNDS), None)
        return None

    def fits(self, tree: Tree) -> bool:
        return self.failed_keyword(tree) is None

    def branch(self, tree: Tree) -> Rule | None:
        if "if" not in self.schema:
            return None
        return self.parts.get("then" if self._condition.is_valid(_shallow(tree)) else "else")


@cache
def rule(definition: str = "") -> Rule:
    """The rule of that name in `$defs`, or that of the whole spec."""
    return Rule({"$ref": f"#/$defs/{definition}"} if definition else document())


def check(tree: Tree, rule: Rule, subject: str, at: Position, problems: Problems) -> Tree:
    """The tree, with `Broken` for whatever is wrong, unknown or missing.

    `subject` is what messages call the value, and `at` is where a missing key is reported.
    """
    tree = _check_value(tree, rule, subject, problems)
    if isinstance(tree, Broken):
        return tree
    if isinstance(tree, Map):
        tree = _check_entries(rule.keys.repair(tree, at, problems), rule, problems)
    elif isinstance(tree, Seq) and (each := rule.parts.get("items")):
        inner = subject if subject.startswith("an item") else f"an item of {subject}"
        items = (check(item, each, inner, item.at, problems) for item in tree.items)
        tree = Seq(tuple(items), tree.at)
    for further in filter(None, [*rule.all_of, rule.branch(tree)]):
        tree = check(tree, further, subject, at, problems)
    return tree


def _check_value(tree: Tree, rule: Rule, subject: str, problems: Problems) -> Tree:
    if isinstance(tree, Broken):
        return tree
    value = tree.value if isinstance(tree, Leaf) else None
    counts = "integer" in rule.schema.get("type", ())
    if counts and isinstance(value, float) and value.is_integer():
        tree = Leaf(value := int(value), tree.at)  # `steps: 1e4`
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        problems.error(tree.at, f"{subject} is too large for a whole number of 64 bits")
        return Broken(tree.at)
    if (keyword := rule.failed_keyword(tree)) is None:
        return tree
    problems.add(explain(keyword, rule.schema, tree, subject))
    if isinstance(value, str) and (meant := nearest(value, rule.schema.get("enum", ()))):
        return Leaf(meant[0], tree.at)
    return Broken(tree.at)


def _check_entries(tree: Map, rule: Rule, problems: Problems) -> Map:
    names, others = rule.parts.get("propertyNames"), rule.parts.get("additionalProperties")
    entries = {}
    for key, value in tree.entries.items():
        at = tree.key_at[key]
        if inner := rule.properties.get(key, others):
            value = check(value, inner, f"`{key}`", at, problems)
        if names and isinstance(check(Leaf(key, at), names, "a name", at, problems), Broken):
            value = Broken(value.at)
        entries[key] = value
    return replace(tree, entries=entries)


def _shallow(tree: Tree) -> Any:
    """The value one level deep. What lies deeper is opaque, and equal to nothing else."""

    def scalar(inner: Tree) -> Any:
        return inner.value if isinstance(inner, Leaf) else object()

    if isinstance(tree, Map):
        return {key: scalar(value) for key, value in tree.entries.items()}
    return list(map(scalar, tree.items)) if isinstance(tree, Seq) else scalar(tree)

"""Puts a failed JSON Schema keyword into plain words."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from tfpipe.errors import Diagnostic, suggest
from tfpipe.spec.schema.keys import either
from tfpipe.spec.yaml.tree import Leaf, Map, Seq, Tree

_TYPES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a mapping",
    "null": "null",
}
_RANGES = {
    "minimum": "at least",
    "maximum": "at most",
    "exclusiveMinimum": "above",
    "exclusiveMaximum": "below",
}
_SIZES = {"Items": "items", "Properties": "keys", "Length": "characters"}
_LONGEST_SHOWN = 40


def explain(keyword: str, schema: Mapping[str, Any], tree: Tree, subject: str) -> Diagnostic:
    limit, hint = schema[keyword], schema.get("x-hint", "")
    if keyword == "uniqueItems" and isinstance(tree, Seq):
        again = _repeated(tree)
        return Diagnostic(again.at, f"{subject} holds {describe(again)} twice", "Remove one.")
    if keyword == "enum" and isinstance(tree, Leaf) and isinstance(tree.value, str):
        hint = schema.get("x-advice", {}).get(tree.value) or suggest(tree.value, limit, "choices")
        return Diagnostic(tree.at, f"{subject} cannot be {describe(tree)}", hint)
    if unit := _SIZES.get(keyword[3:]):
        return Diagnostic(tree.at, f"{subject} {_size(keyword, unit, schema)}", hint)
    if keyword == "type":
        hint = conversion(tree, limit) if limit == "string" else hint or conversion(tree, limit)
    message = f"{subject} must be {_expected(keyword, schema)}, not {describe(tree)}"
    return Diagnostic(tree.at, message, hint)


def describe(tree: Tree) -> str:
    match tree:
        case Leaf(None):
            return "null"
        case Leaf(bool(value)):
            return str(value).lower()
        case Leaf(str(text)) if len(text) > _LONGEST_SHOWN:
            return repr(text[:_LONGEST_SHOWN] + "...")
        case Leaf(value):
            return repr(value)
    return "a mapping" if isinstance(tree, Map) else "a list"


def _expected(keyword: str, schema: Mapping[str, Any]) -> str:
    limit = schema[keyword]
    if keyword in _RANGES:
        return f"{_RANGES[keyword]} {limit}"
    if keyword in ("const", "enum"):
        return either(limit) if keyword == "enum" else str(limit)
    # A rule for names words its pattern, which says nothing to a value that is not even text.
    not_text = keyword == "type" and limit == "string" and "pattern" in schema
    if "x-expected" in schema and not not_text:
        return schema["x-expected"]
    if keyword == "type":
        return either([_TYPES[name] for name in ([limit] if isinstance(limit, str) else limit)])
    return f"a value that meets `{keyword}: {limit}`"


def _size(keyword: str, unit: str, schema: Mapping[str, Any]) -> str:
    limit, is_least = schema[keyword], keyword.startswith("min")
    if is_least and limit == 1:
        return "cannot be empty"
    exact = schema.get(f"min{keyword[3:]}") == schema.get(f"max{keyword[3:]}")
    bound = "exactly" if exact else "at least" if is_least else "at most"
    return f"must have {bound} {limit} {unit.removesuffix('s') if limit == 1 else unit}"


def conversion(tree: Tree, types: str | list[str]) -> str:
    """How to write the same value as the type that is wanted."""
    if not isinstance(tree, Leaf):
        return ""
    if tree.value is None:
        return "Give it a value, or remove it."
    if isinstance(tree.value, str) and "array" in types:
        return f"For a list of one, write [{describe(tree)}]."
    if isinstance(tree.value, str):
        numeric = "integer" in types or "number" in types
        quoted = numeric and tree.value.replace(".", "", 1).isdigit()
        return "Remove the quotes." if quoted else ""
    return "To make it text, put it in quotes." if types == "string" else ""


def _repeated(tree: Seq) -> Tree:
    seen = set()
    for item in tree.items:
        if isinstance(item, Leaf):
            if (value := (isinstance(item.value, bool), item.value)) in seen:
                return item
            seen.add(value)
    return tree


def written_shape(shape: Iterable[int | None]) -> str:
    """As a spec writes it: `[null, 3]`."""
    return json.dumps(list(shape))

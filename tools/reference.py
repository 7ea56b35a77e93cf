"""Prints docs/reference.md from the schema: `make docs`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from tfpipe.spec import schema
from tfpipe.spec.schema.keys import either

Schema: TypeAlias = Mapping[str, Any]

_INTRODUCTION = """\
# Spec reference

Every key of a spec, written by `make docs` from [the schema](../schemas/pipeline.schema.json).
Any value may be a [`$param`](specs.md#params). Keys in **bold** are required."""

_WORDS = {"object": "mapping", "array": "list", "string": "text", "integer": "whole number"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤"}
_CHOICES = {"oneOf": "exactly one", "anyOf": "at least one"}


def reference() -> str:
    document = schema.document()
    titled = [rule for rule in (document, *document["$defs"].values()) if "title" in rule]
    said_above = {form["title"]: _shared_rows(rule) for rule in titled for form in _forms(rule)}
    tabled: dict[str, str] = {}
    parts = (
        part
        for rule in titled
        for part in _section(rule, said_above.get(rule["title"], []), tabled)
    )
    return "\n\n".join([_INTRODUCTION, *parts]) + "\n"


def _section(rule: Schema, said_above: list[str], tabled: dict[str, str]) -> Iterator[str]:
    """`tabled` links each row to its first section. Groups of rows are not repeated."""
    yield f"## {_heading(rule)}"
    if forms := ", ".join(map(_link, _forms(rule))):
        yield f"One of: {forms}. The keys below apply to each."
    for keyword, amount in _CHOICES.items():
        if keyword in rule and not forms:
            keys = ", ".join(f"`{option['required'][0]}`" for option in rule[keyword])
            yield f"Takes {amount} of {keys}."
    rows = [row for row in dict.fromkeys(_rows(rule) + _shared_rows(rule)) if row not in said_above]
    by_section: dict[str, list[str]] = {}
    for row in rows:
        by_section.setdefault(tabled.setdefault(row, _link(rule)), []).append(row)
    by_section.pop(_link(rule), None)
    borrowed = {link: group for link, group in by_section.items() if len(group) > 2}
    if own := [row for row in rows if tabled[row] not in borrowed]:
        yield "\n".join(["| Key | Value | Meaning |", "| --- | --- | --- |", *own])
    for link, group in borrowed.items():
        yield f"As in {link}: {', '.join(row.split()[1] for row in group)}."


def _shared_rows(rule: Schema) -> list[str]:
    first, *others = [_rows(form) for form in _forms(rule)] or [[]]
    return [row for row in first if all(row in other for other in others)]


def _rows(rule: Schema) -> list[str]:
    required = rule.get("required", ())
    return [_row(key, inner, key in required) for key, inner in rule.get("properties", {}).items()]


def _row(key: str, rule: Schema, required: bool) -> str:
    meaning = re.sub(r"([*<]|\$(?=\w))", r"\\\1", rule["description"])
    if "default" in rule:
        meaning += f" Default: {_code(rule['default'])}."
    cells = (f"**`{key}`**" if required else f"`{key}`", _value(rule), meaning)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _value(rule: Schema) -> str:
    rule = _resolved(rule)
    if "title" in rule:
        return _link(rule)
    if "const" in rule or "enum" in rule:
        return ", ".join(map(_code, rule.get("enum") or [rule["const"]]))
    if "allOf" in rule or "then" in rule:
        return _value(rule.get("then") or rule["allOf"][0])
    types = rule.get("type", [])
    if "x-expected" in rule and types != "string":
        return rule["x-expected"]
    inside = _resolved(rule.get("items") or rule.get("additionalProperties") or {})
    if types in ("array", "object") and inside.keys() & {"title", "enum", "then"}:
        return f"{_WORDS[types]} of {_value(inside)}"
    bounds = ", ".join(f"{sign} {rule[bound]}" for bound, sign in _BOUNDS.items() if bound in rule)
    words = [_WORDS.get(type, type) for type in ([types] if isinstance(types, str) else types)]
    words = [f"{word} {bounds}" if bounds and "number" in word else word for word in words]
    return either(words) if words else "any"


def _forms(rule: Schema) -> Iterator[Schema]:
    for branch in filter(None, [rule.get("then"), rule.get("else"), *rule.get("allOf", ())]):
        form = _resolved(branch)
        yield from [form] if "title" in form else _forms(form)


def _resolved(rule: Schema) -> Schema:
    return schema.Rule(rule).schema


def _heading(rule: Schema) -> str:
    title = re.sub(r"^(a|an|the) ", "", rule["title"])
    return title[0].upper() + title[1:]


def _link(rule: Schema) -> str:
    heading = _heading(rule).lower()
    anchor = re.sub(r"[^\w -]", "", heading).replace(" ", "-")
    return f"[{heading}](#{anchor})"


def _code(value: object) -> str:
    return f"`{json.dumps(value)}`".replace('"', "")


if __name__ == "__main__":
    print(reference(), end="")

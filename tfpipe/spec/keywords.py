"""The JSON Schema keywords that judge a single value.

The jsonschema package would do, but importing it takes a quarter of the time of `tfpipe validate`.
The tests hold the two to the same verdicts.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

_TYPES: dict[type, tuple[str, ...]] = {
    type(None): ("null",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
}


def failed_keyword(schema: Mapping[str, Any], value: Any) -> str | None:
    """The first keyword that the value does not meet. NaN lies within no bound."""
    for keyword, limit in schema.items():
        applies_to, meets = KEYWORDS.get(keyword, (None, None))
        if meets and applies_to in (None, *_types_of(value)) and not meets(value, limit):
            return keyword
    return None


def holds(condition: Mapping[str, Any], value: Any) -> bool:
    """Whether the value meets an `if`, which may also ask about the keys of a mapping."""
    if failed_keyword(condition, value) or ("not" in condition and holds(condition["not"], value)):
        return False
    if not isinstance(value, dict):
        return True
    inner = condition.get("properties", {})
    return all(key in value for key in condition.get("required", ())) and all(
        holds(inner[key], value[key]) for key in inner.keys() & value.keys()
    )


def _types_of(value: Any) -> tuple[str, ...]:
    if isinstance(value, float) and value.is_integer():
        return _TYPES[int]
    return next((names for kind, names in _TYPES.items() if isinstance(value, kind)), ())


def _has_type(value: Any, wanted: str | list[str]) -> bool:
    return not set(_types_of(value)).isdisjoint([wanted] if isinstance(wanted, str) else wanted)


def _identity(scalar: Any) -> tuple[bool, Any]:
    """In Python, `True == 1`."""
    return isinstance(scalar, bool), scalar


def _at_least(value: Any, size: int) -> bool:
    return len(value) >= size


def _at_most(value: Any, size: int) -> bool:
    return len(value) <= size


# The type that each keyword applies to (None: any), and whether a value meets its limit.
KEYWORDS: dict[str, tuple[str | None, Callable[[Any, Any], bool]]] = {
    "type": (None, _has_type),
    "const": (None, lambda value, only: _identity(value) == _identity(only)),
    "enum": (None, lambda value, choices: _identity(value) in map(_identity, choices)),
    "minimum": ("number", operator.ge),
    "maximum": ("number", operator.le),
    "exclusiveMinimum": ("number", operator.gt),
    "exclusiveMaximum": ("number", operator.lt),
    "pattern": ("string", lambda text, pattern: re.search(pattern, text) is not None),
    "minLength": ("string", _at_least),
    "maxLength": ("string", _at_most),
    "minItems": ("array", _at_least),
    "maxItems": ("array", _at_most),
    "uniqueItems": ("array", lambda items, _: len(set(map(_identity, items))) == len(items)),
    "minProperties": ("object", _at_least),
    "maxProperties": ("object", _at_most),
}

"""What unquoted text means in YAML 1.2's core schema, and Python's values as a tree."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping

from tfpipe.errors import Position, input_error
from tfpipe.spec.yaml.limits import MAX_DIGITS, check_nesting
from tfpipe.spec.yaml.tree import Leaf, Map, Seq, Tree


def _spellings(word: str) -> tuple[str, ...]:
    return word, word.title(), word.upper()


_WORDS: dict[str, bool | float | None] = {
    **dict.fromkeys(("", "~", *_spellings("null"))),
    **dict.fromkeys(_spellings("true"), True),
    **dict.fromkeys(_spellings("false"), False),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **{s + word: float(f"{s}inf") for s in ("", "+", "-") for word in _spellings(".inf")},
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]++)|(?P<prefixed>0o[0-7]++|0x[0-9a-fA-F]++)"
    r"|[-+]?(?:\.[0-9]++|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]++)?"
)
_TOO_LONG = f"this number has more than {MAX_DIGITS} digits"


def read_scalar(text: str, at: Position) -> Leaf:
    if text in _WORDS:
        return Leaf(_WORDS[text], at)
    number = _NUMBER.fullmatch(text)
    if number is None:
        return Leaf(text, at)
    if number.lastgroup is None:
        if math.isinf(value := float(text)):
            raise input_error(at, "this number is too large", "For infinity, write .inf.")
        return Leaf(value, at)
    if len(text.lstrip("+-")) > MAX_DIGITS:
        raise input_error(at, _TOO_LONG, "If it is text, put it in quotes.")
    return Leaf(int(text, 10 if number["decimal"] else 0), at)


def from_python(value: object, at: Position, depth: int = 0) -> Tree:
    """Every part of the result stands at `at`."""
    check_nesting(depth, at)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        value = value.tolist()
    match value:
        case None | bool():
            return Leaf(value, at)
        case int():
            if abs(value) >= 10**MAX_DIGITS:
                raise input_error(at, _TOO_LONG)
            return Leaf(int(value), at)
        case float() | str():
            return Leaf(value, at)
        case os.PathLike():
            return Leaf(os.fsdecode(value).replace("$", "$$"), at)
        case list() | tuple() | range():
            return Seq(tuple(from_python(item, at, depth + 1) for item in value), at)
        case Mapping():
            entries = {str(key): from_python(item, at, depth + 1) for key, item in value.items()}
            return Map(entries, dict.fromkeys(entries, at), at)
    hint = "Give a number, text, a path, a list or a mapping such as {'type': 'Adam'}."
    raise input_error(at, f"a spec cannot hold a value of type {type(value).__name__}", hint)

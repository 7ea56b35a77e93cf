"""Styled text in which users' words stay words."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

Style: TypeAlias = Literal["", "bold", "dim", "red", "green", "yellow", "cyan"]

_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_JOINERS = "\u200c\u200d"  # ordinary spelling in Persian and in emoji


class Span(NamedTuple):
    text: str
    style: Style = ""


Line: TypeAlias = Sequence[Span]


def printable(text: str) -> str:
    """Spells out every character that a terminal would obey rather than show."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1]
        if unicodedata.category(char) in _UNPRINTABLE and char not in _JOINERS
        else char
        for char in text
    )


def cells(text: str) -> int:
    """How many terminal columns printable text takes."""
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in text
        if unicodedata.category(char) not in {"Mn", "Me", "Cf"}
    )

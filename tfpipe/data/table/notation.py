"""How a text file writes its numbers: 1234.5, 1,234.5 or 1.234,5."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

import pyarrow.compute as pc

# Either mark may be the decimal one unless it is named. Then 1,234 cannot be read,
# and 1.234 only if the notation is `plain`.
Notation: TypeAlias = Literal[".", ",", "plain", "unknown"]

_GAP = "[ '\u2019\u00a0\u202f]"
_LEAD = r"[+-]?[1-9]\d{0,2}"
_SPACED = rf"^{_LEAD}({_GAP}\d{{3}})+([.,]\d+)?$"
_GROUPED = {
    ".": rf"^{_LEAD}(,\d{{3}})+(\.\d*)?$",
    ",": rf"^{_LEAD}(\.\d{{3}})+(,\d*)?$",
}
_FRACTION = {mark: rf"^[+-]?\d*[{mark}]\d+([eE][+-]?\d+)?$" for mark in ".,"}
_EITHER = rf"^{_LEAD}[.,]\d{{3}}$"
_NUMBER = re.compile(rf"[+\-\u2212]?[.,]?\d([\d.,]|{_GAP}\d{{3}})*([eE][+-]?\d+)?")


def looks_like_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_ambiguous(cell: str) -> bool:
    return re.match(_EITHER, cell) is not None


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some cell proves to be decimal ones."""
    telling = [cell for cell in set(cells) if not cell.isdigit() and not is_ambiguous(cell)]
    return {
        mark
        for mark in ".,"
        if any(map(re.compile(f"{_FRACTION[mark]}|{_GROUPED[mark]}").match, telling))
    }


def plain_numbers(cells: Any, notation: Notation) -> Any:
    """Respells Arrow strings as Arrow reads numbers. What is not clearly one stays unreadable."""
    cells = pc.replace_substring(cells, "\u2212", "-")
    result = pc.if_else(_matches(cells, _SPACED), _without(cells, _GAP), cells)
    with_points = pc.if_else(_matches(cells, _GROUPED["."]), _without(cells, ","), result)
    ungrouped = pc.if_else(_matches(cells, _GROUPED[","]), _without(cells, r"\."), result)
    with_commas = pc.replace_substring(ungrouped, ",", ".")
    if notation == ".":
        return with_points
    if notation == ",":
        return pc.if_else(_matches(ungrouped, r"\."), "unreadable", with_commas)
    is_comma = _matches(result, f"{_FRACTION[',']}|{_GROUPED[',']}")
    undecided = cells if notation == "plain" else "unreadable"
    decided = pc.if_else(is_comma, with_commas, with_points)
    return pc.if_else(_matches(cells, _EITHER), undecided, decided)


def _matches(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, pattern)


def _without(cells: Any, pattern: str) -> Any:
    return pc.replace_substring_regex(cells, pattern, "")

"""What a column is good for, or why it is left out."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from enum import Enum
from typing import Any

from tfpipe.errors import input_error
from tfpipe.starters.tabular.survey import Profile, is_number

FEW = 20  # so many distinct values can still be classes or categories

_IDENTIFIER = re.compile(
    r"(^|.* )(id|uuid|guid)|id .*|index|idx|row|key|unnamed \d+|"
    r"(sample|serial|row|case|record|order|customer|account|ticket|phone) (number|num|no|nr)"
)
_DATE = re.compile(
    r"\s*(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])(\d\d?|[A-Za-z]{3})\3(\d\d){1,2})\b"
    r"([T ][\d:.+\- ]*[A-Z]{0,3})?|\d{4}-\d\d-\d\dT[\d:.+\-Z]+"
)
_TIME = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?", re.IGNORECASE)
_AMOUNT = r"[-+]?\d([\d.,' ]*\d)?"
_CURRENCY = r"[$€£¥₹]"
_WITH_UNIT = re.compile(
    rf"-?{_CURRENCY} ?{_AMOUNT}|{_AMOUNT} ?({_CURRENCY}|%|°[CF]?|[kmc]?m|[km]?g|ml|lbs?|ms|[kMG]B)"
)
TOO_LARGE = "infinite or huge numbers"
WITH_UNIT = "numbers with a unit"
_AN_IDENTIFIER = "an identifier"


class Role(Enum):
    NUMBER = "numbers"
    CATEGORY = "categories"
    TEXT = "free text"


def role_of(column: Profile) -> Role | str:
    """The column's role, or the reason that it has none."""
    if column.shape or not column.readable:
        return "not one plain value a row"
    if not column.name.strip():
        return "no name"
    if column.missing > 0.8 * column.rows:
        return "nearly empty"
    if len(column.counts) == 1 and not column.missing:
        return "constant"
    if _is_identifier(column):
        return _AN_IDENTIFIER
    if column.kind == "number":
        return TOO_LARGE if column.too_large else Role.NUMBER
    if column.kind == "flag":
        return Role.CATEGORY if column.written else Role.NUMBER
    return _role_of_text(column)


def _role_of_text(column: Profile) -> Role | str:
    if _fraction(column, lambda cell: _DATE.fullmatch(str(cell))) > 0.9:
        return "a date"
    if _fraction(column, lambda cell: _TIME.fullmatch(str(cell).strip())) > 0.9:
        return "times of day"
    if _fraction(column, lambda cell: _WITH_UNIT.fullmatch(str(cell).strip())) > 0.9:
        return WITH_UNIT
    refuse_stray_text(column)
    distinct = len(column.counts)
    seldom_repeats = distinct > FEW and distinct > column.counts.total() / 2
    wordy = _fraction(column, lambda cell: len(str(cell).split()) >= 3) > 0.5
    if wordy and (seldom_repeats or distinct > 5 * FEW):
        return Role.TEXT
    return _AN_IDENTIFIER if seldom_repeats else Role.CATEGORY


def has_phrases(column: Profile) -> bool:
    """Too short or too repetitive to count as free text, but an encoder can read it."""
    if column.kind != "text" or role_of(column) not in (Role.CATEGORY, _AN_IDENTIFIER):
        return False
    return _fraction(column, lambda cell: len(str(cell).split()) >= 2) > 0.5


def refuse_stray_text(column: Profile) -> None:
    """One typo should not turn a column of numbers into categories."""
    if column.not_a_number and len(column.counts) > FEW and _fraction(column, is_number) > 0.95:
        hint = "Most of the column is numbers. Correct it or, if it means no value, give --missing."
        raise input_error(None, column.not_a_number, hint)


def _is_identifier(column: Profile) -> bool:
    values = column.counts
    all_differ = len(values) == values.total()
    if _IDENTIFIER.fullmatch(" ".join(words(column.name))):
        return all_differ or len(values) > FEW
    counts_rows = column.kind == "number" and all_differ and len(values) > FEW and are_whole(column)
    return counts_rows and max(values) - min(values) == len(values) - 1


def are_whole(column: Profile) -> bool:
    return all(math.isfinite(value) and value == int(value) for value in column.counts)


def words(name: str) -> list[str]:
    """`PassengerId` gives passenger and id."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower())


def _fraction(column: Profile, test: Callable[[Any], object]) -> float:
    return sum(n for cell, n in column.counts.items() if test(cell)) / column.counts.total()

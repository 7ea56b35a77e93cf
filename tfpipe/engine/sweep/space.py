"""The values that `--search PATH=KIND(...)` may give a key."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from tfpipe.errors import Position, Problems, Source, input_error, suggest
from tfpipe.spec import Override
from tfpipe.spec.types import Located
from tfpipe.spec.yaml.reader import read_tree
from tfpipe.spec.yaml.tree import Leaf, Seq, Tree, plain

_KINDS = ("log", "uniform", "int", "choice")
_EXAMPLE = "Write PATH=log(1e-5,1e-1), uniform(0,0.5), int(1,4) or choice(relu,tanh)."
_LARGEST = 1e15  # up to which a float holds every integer
_DIGITS = 3


@dataclass(frozen=True)
class Range:
    """Both ends are included."""

    keys: tuple[Located[str], ...]
    kind: str
    low: float
    high: float
    at: Position

    def override(self, drawn: float) -> Override:
        return Override(self.keys, Leaf(drawn, self.at))

    def rounded(self, drawn: float) -> float:
        """To the digits that a person would write, and more in a narrow range."""
        if self.kind == "int":
            return drawn
        width = self.high - self.low
        scale = min(drawn, width) if self.kind == "log" else width
        decimals = _DIGITS - 1 - math.floor(math.log10(scale))
        return min(max(round(drawn, decimals), self.low), self.high)

    @property
    def probes(self) -> Sequence[float]:
        """The ends, and a fraction, which a key for integers refuses."""
        inside = [] if self.kind == "int" else [self.low + (self.high - self.low) / math.pi]
        return [self.low, self.high, *inside]


@dataclass(frozen=True)
class Choice:
    """What is drawn is an index, since a value may be a list or a mapping."""

    keys: tuple[Located[str], ...]
    values: tuple[Tree, ...]

    def override(self, drawn: float) -> Override:
        return Override(self.keys, self.values[int(drawn)])

    def rounded(self, drawn: float) -> float:
        return drawn

    @property
    def probes(self) -> Sequence[float]:
        return range(len(self.values))


Dimension: TypeAlias = Range | Choice


@dataclass(frozen=True)
class Observation:
    drawn: Sequence[float]
    is_running: bool
    cost: float | None  # lower is better; None if it failed or was stopped


def read_dimension(text: str) -> Dimension:
    path, _, written = text.partition("=")
    shown = Source(f"--search {path.strip()}", text, Path.cwd())
    if not (call := re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", written, re.DOTALL)):
        raise input_error(Position(shown, 0, len(text)), "this gives no range", _EXAMPLE)
    kind, start = call[1], len(path) + 1
    at = Position(shown, start, len(text))
    if kind not in _KINDS:
        raise input_error(at, f"unknown range {kind!r}", suggest(kind, _KINDS, "ranges"))
    keys = Override.parse(f"{path}=0", "--search").keys
    keys = tuple(Located(key.value, at=Position(shown, key.at.start, key.at.end)) for key in keys)
    # The arguments are read as a YAML list, which stands in the same columns.
    opening = start + call.start(2) - 1
    source = Source(shown.name, f"{text[:opening]}[{call[2]}]", shown.folder)
    problems = Problems()
    arguments = read_tree(source, problems, opening)
    problems.raise_errors()
    if not isinstance(arguments, Seq) or not arguments.items:
        raise input_error(at, "this gives no values", _EXAMPLE)
    if kind != "choice":
        return Range(keys, kind, *_ends(kind, plain(arguments), at), at)
    check_distinct(arguments.items)
    return Choice(keys, arguments.items)


def check_distinct(values: Sequence[Tree]) -> None:
    for index, value in enumerate(values):
        if value in values[:index]:
            raise input_error(value.at, "this value is given twice", "Remove one.")


def _ends(kind: str, ends: Sequence[float], at: Position) -> tuple[float, float]:
    types, noun = ((int,), "integers") if kind == "int" else ((int, float), "numbers")
    if len(ends) != 2 or any(type(end) not in types for end in ends):
        raise input_error(at, f"`{kind}` takes two {noun}, the lowest and the highest", _EXAMPLE)
    low, high = ends
    if not all(abs(end) <= _LARGEST for end in ends):
        raise input_error(at, f"the ends of a range must lie within ±{_LARGEST:g}")
    if low >= high:
        hint = "Give the lowest first. For one value, use `--set`."
        raise input_error(at, f"{low} is not below {high}", hint)
    if kind == "log" and low <= 0:
        raise input_error(at, "a `log` range must lie above 0", "Raise it, or use `uniform`.")
    return (low, high) if kind == "int" else (float(low), float(high))

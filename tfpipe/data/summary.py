"""What an input's columns held in training, and where new rows are unlike that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np

from tfpipe.data.rows import Rows
from tfpipe.data.table.columns import MISSING, Array
from tfpipe.errors import Diagnostic, listing
from tfpipe.wording import counted

MOST_CATEGORIES = 10_000  # a column with more holds names or IDs, where new ones are no surprise
_VALUES_AT_ONCE = 2**20
_MOST_WARNINGS = 5  # of each kind
_MOST_EXAMPLES = 3


@dataclass(frozen=True, eq=False)
class Summary:
    """Each field has one entry for each of the input's columns."""

    missing: Array
    low: Array  # of the finite numbers; NaN where there are none
    high: Array
    categories: Sequence[frozenset[Any] | None]

    @classmethod
    def of(cls, cells: Array, are_categories: bool) -> Self:
        """`cells` has the shape `[rows, columns]`."""
        low = high = np.full(cells.shape[1], np.nan)
        if cells.dtype != object and not are_categories:
            finite = np.where(np.isfinite(cells), cells, np.nan).astype(np.float64)
            low, high = np.fmin.reduce(finite), np.fmax.reduce(finite)
        found = [_capped(frozenset(c.tolist())) if are_categories else None for c in cells.T]
        return cls(_gaps(cells).sum(axis=0) > 0, low, high, found)

    def __or__(self, other: Summary) -> Summary:
        pairs = zip(self.categories, other.categories, strict=True)
        return Summary(
            self.missing | other.missing,
            np.fmin(self.low, other.low),
            np.fmax(self.high, other.high),
            [None if a is None or b is None else _capped(a | b) for a, b in pairs],
        )

    def to_json(self) -> dict[str, Any]:
        return {
            **{key: getattr(self, key).tolist() for key in ("missing", "low", "high")},
            "categories": [None if each is None else sorted(each) for each in self.categories],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        categories = [None if each is None else frozenset(each) for each in stored["categories"]]
        low, high = (np.array(stored[key], np.float64) for key in ("low", "high"))
        return cls(np.array(stored["missing"], bool), low, high, categories)


def summarize(rows: Rows, input: str, columns: int, are_categories: bool) -> Summary | None:
    """None unless the input's values are the cells of its columns, as pixels are not."""
    store = rows.inputs[input].store
    if prod(store.shape) != columns and (columns > 1 or len(store.shape) > 1):
        return None
    total, step = None, max(1, _VALUES_AT_ONCE // max(1, store.bytes // store.count // 4))
    for start in range(0, len(rows.sequence), step):
        cells = store.take(rows.sequence[start : start + step]).reshape(-1, columns)
        if cells.size:
            found = Summary.of(cells, are_categories)
            total = found if total is None else total | found
    return total


class Drift:
    """Counts the values of one input that training has not prepared the model for."""

    def __init__(self, summary: Summary, columns: Sequence[str]) -> None:
        self._summary, self._columns = summary, columns
        self._missing, self._far, self._unseen = np.zeros((3, len(columns)), np.int64)
        self._farthest, self._distance = np.zeros((2, len(columns)))
        self._examples: list[Counter[Any]] = [Counter() for _ in columns]

    def add(self, values: Array) -> None:
        known, cells = self._summary, values.reshape(-1, len(self._columns))
        gaps = _gaps(cells) & ~known.missing
        self._missing += gaps.sum(axis=0)
        if cells.dtype != object and cells.size:
            self._add_numbers(cells.astype(np.float64))
        for index, categories in enumerate(known.categories):
            if categories is not None:
                present = cells[~gaps[:, index], index].tolist()
                unseen = [cell for cell in present if cell not in categories]
                self._unseen[index] += len(unseen)
                if len(self._examples[index]) < MOST_CATEGORIES:
                    self._examples[index].update(unseen)

    def _add_numbers(self, cells: Array) -> None:
        """A number is far if it lies outside the range by more than the range's own width."""
        low, high = self._summary.low, self._summary.high
        distance = np.maximum(low - cells, cells - high)
        is_far = distance > high - low
        self._far += is_far.sum(axis=0)
        distance = np.where(is_far, distance, 0)
        worst = distance.argmax(axis=0), np.arange(cells.shape[1])
        self._farthest = np.where(distance[worst] > self._distance, cells[worst], self._farthest)
        self._distance = np.maximum(distance[worst], self._distance)

    def unseen(self) -> Iterator[tuple[str, str]]:
        for index in np.flatnonzero(self._unseen).tolist():
            examples = (repr(value) for value, _ in self._examples[index].most_common())
            what = f"{counted(int(self._unseen[index]), 'value')} that training never saw"
            yield self._columns[index], f"{what}: {listing(examples, _MOST_EXAMPLES)}"

    def missing(self) -> Iterator[tuple[str, str]]:
        for index in np.flatnonzero(self._missing).tolist():
            what = counted(int(self._missing[index]), "missing value")
            yield self._columns[index], f"{what}, and had none in training"

    def far(self) -> Iterator[tuple[str, str]]:
        for index in np.flatnonzero(self._far).tolist():
            span = f"{self._summary.low[index]:g} to {self._summary.high[index]:g}"
            what = f"{counted(int(self._far[index]), 'value')} far out of the training range"
            yield self._columns[index], f"{what} of {span}, such as {self._farthest[index]:g}"


def drift_warnings(drifts: Sequence[Drift]) -> Iterator[Diagnostic]:
    kinds = (
        (Drift.unseen, "Check their spelling. If they are new categories, train again."),
        (Drift.missing, "The model has not learned from such rows."),
        (Drift.far, "Check the column's unit, and whether a number stands for no value."),
    )
    for findings, hint in kinds:
        found = list(dict(each for drift in drifts for each in findings(drift)).items())
        for number, (column, what) in enumerate(found[:_MOST_WARNINGS], 1):
            message = f"the column {column!r} has {what}"
            if number == _MOST_WARNINGS and (others := found[number:]):
                message += f"\nand likewise {listing((repr(name) for name, _ in others), 8)}"
            yield Diagnostic(None, message, hint, "warning")


def _gaps(cells: Array) -> Array:
    return np.isin(cells, MISSING) if cells.dtype == object else np.isnan(cells)


def _capped(categories: frozenset[Any]) -> frozenset[Any] | None:
    return categories if len(categories) <= MOST_CATEGORIES else None

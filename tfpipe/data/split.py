"""Splits and folds, and the columns that stratify or group them. No release changes a result."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fractions import Fraction
from itertools import accumulate
from math import floor, fsum

import numpy as np

from tfpipe import seeds
from tfpipe.data.binding.convert import refuse_missing
from tfpipe.data.binding.labels import respell, spelled_cells
from tfpipe.data.table.columns import Array
from tfpipe.data.table.table import Table
from tfpipe.errors import input_error
from tfpipe.spec.types import DataSource, Fold, Located, Scalar, Split

_WHOLE = re.compile(r"^(-?\d+)\.0*$")  # 1.0 is the same group as 1


def split_rows(
    split: Split, count: int, seed: int, strata: Array | None = None, groups: Array | None = None
) -> dict[str, Array]:
    """Each part's rows, in ascending order. `strata` and `groups` hold a number for each row."""
    return _assign_parts(split, _fractions(split), count, seed, strata, groups)


def fold_rows(
    split: Split,
    fold: Fold,
    count: int,
    seed: int,
    strata: Array | None = None,
    groups: Array | None = None,
) -> dict[str, Array]:
    """As `split_rows`, but one part is the fold, and the others share the rows outside it."""
    number, unit = (count, "rows") if groups is None else (len(np.unique(groups)), "groups")
    if number < fold.count:
        message = f"{number:,} {unit} cannot fill {fold.count:,} folds"
        raise input_error(fold.at, message, "Use fewer folds.")
    folds = _folds(fold.count, split.consecutive, count, seeds.derive(seed, "fold"), strata, groups)
    if not np.bincount(folds, minlength=fold.count).all():
        message = f"the groups are too unequal in size to fill {fold.count:,} consecutive folds"
        raise input_error(fold.at, message, "Use fewer folds, or write `split` as a mapping.")
    rest = np.flatnonzero(folds != fold.index)
    fractions = {
        name: fraction for name, fraction in _fractions(split).items() if name != fold.part
    }
    strata, groups = (codes if codes is None else codes[rest] for codes in (strata, groups))
    others = _assign_parts(split, fractions, len(rest), seed, strata, groups)
    parts = {name: rest[rows] for name, rows in others.items()}
    return parts | {fold.part: np.flatnonzero(folds == fold.index)}


def _folds(
    folds: int, consecutive: bool, count: int, key: int, strata: Array | None, groups: Array | None
) -> Array:
    """Each row's fold."""
    ends = [(2 * reached * count + folds) // (2 * folds) for reached in range(1, folds + 1)]
    if groups is not None:
        groups = _by_first_appearance(groups)
        if consecutive:
            return _cut_groups(groups, ends)[groups]
        return _assign_groups(groups, strata, [1 / folds] * folds, key)[groups]
    if consecutive:
        return np.repeat(np.arange(folds), np.diff([0, *ends]))
    order = seeds.permutation(key, count)
    if strata is not None:
        order = order[np.argsort(_by_first_appearance(strata)[order], kind="stable")]
    return np.argsort(order) % folds


def _fractions(split: Split) -> dict[str, Fraction]:
    # Exact decimals, so that no boundary hangs on the rounding of a float.
    return {name: Fraction(str(fraction)) for name, fraction in split.fractions.items()}


def _assign_parts(
    split: Split,
    fractions: dict[str, Fraction],
    count: int,
    seed: int,
    strata: Array | None,
    groups: Array | None,
) -> dict[str, Array]:
    total = sum(fractions.values())
    names = list(fractions) if split.consecutive else sorted(fractions)
    fractions = {name: fractions[name] / total for name in names}
    key = seeds.derive(seed, "split")
    ends = [floor(reached * count + Fraction(1, 2)) for reached in accumulate(fractions.values())]
    if groups is not None:
        groups = _by_first_appearance(groups)
        if split.consecutive:
            owners = _cut_groups(groups, ends)
        else:
            owners = _assign_groups(groups, strata, [*map(float, fractions.values())], key)
        found = [np.flatnonzero(owners[groups] == part) for part in range(len(names))]
    else:
        order = np.arange(count) if split.consecutive else seeds.permutation(key, count)
        found = (
            np.split(order, ends[:-1]) if strata is None else _stratify_rows(order, strata, ends)
        )
    for name, rows in zip(names, found, strict=True):
        if not len(rows):
            number, unit = (count, "rows") if groups is None else (groups.max() + 1, "groups")
            message = f"the part {name!r} is empty: its share is {float(fractions[name]):g}"
            hint = f"Give it a larger fraction, or use more {unit}."
            raise input_error(split.at, f"{message} of {number:,} {unit}", hint)
    return {name: np.sort(rows) for name, rows in zip(names, found, strict=True)}


def _by_first_appearance(codes: Array) -> Array:
    _, firsts, dense = np.unique(codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[dense]


def _stratify_rows(order: Array, strata: Array, ends: list[int]) -> list[Array]:
    """With the rows lined up by stratum, each part takes evenly spaced ones of those left."""
    left = order[np.argsort(_by_first_appearance(strata)[order], kind="stable")]
    parts = []
    for size in np.diff([0, *ends]):
        due = (2 * size * np.arange(len(left) + 1) + len(left)) // max(1, 2 * len(left))
        taken = np.diff(due) > 0
        parts.append(left[taken])
        left = left[~taken]
    return parts


def _cut_groups(groups: Array, ends: list[int]) -> Array:
    """Each group's part: the one that holds its middle, with the groups laid end to end."""
    sizes = np.bincount(groups)
    return np.searchsorted(2 * np.array(ends), 2 * np.cumsum(sizes) - sizes)


def _assign_groups(groups: Array, strata: Array | None, fractions: list[float], key: int) -> Array:
    """Each group's part: in shuffled order, the one furthest below its fraction of such rows."""
    strata = np.zeros_like(groups) if strata is None else _by_first_appearance(strata)
    totals = np.bincount(strata).tolist()
    pairs, counts = np.unique(groups * len(totals) + strata, return_counts=True)
    contents: list[list[tuple[int, int]]] = [[] for _ in range(groups.max() + 1)]
    for pair, rows in zip(pairs.tolist(), counts.tolist(), strict=True):
        contents[pair // len(totals)].append((pair % len(totals), rows))

    held = [[0] * len(totals) for _ in fractions]
    owners, empty = np.empty(len(contents), int), set(range(len(fractions)))
    for assigned, group in enumerate(seeds.permutation(key, len(contents)).tolist()):
        candidates = empty if len(contents) - assigned <= len(empty) else range(len(fractions))
        _, part = min(
            (
                fsum(n * (2 * held[p][s] + n) / totals[s] for s, n in contents[group])
                / fractions[p],
                p,
            )
            for p in candidates
        )
        for stratum, rows in contents[group]:
            held[part][stratum] += rows
        owners[group] = part
        empty.discard(part)
    return owners


class SplitKey:
    """Numbers a column's values as they first appear, which no file format can change."""

    def __init__(self, column: Located[str], source: DataSource, *, may_miss: bool = False) -> None:
        self._column, self._may_miss = column, may_miss
        self._spellings: Mapping[str, Located[Scalar]] = {
            spelling: label
            for name, binding in sorted(source.inputs.items())
            if source.columns_for(name) == [column.value]
            for spelling, label in binding.spellings.items()
        }
        self._numbers: dict[str, int] = {}
        self._chunks: list[Array] = []

    def add(self, table: Table, kept: Array) -> None:
        column = respell(table.column(self._column.value, self._column.at), self._spellings)
        if np.prod(column.row_shape) != 1:
            message = f"each row of {column.name!r} holds several values"
            raise input_error(column.at, message, "Name a column with one value a row.")
        if not self._may_miss:
            refuse_missing(column, column.missing().ravel() & kept)
        known = self._numbers
        texts = (_WHOLE.sub(r"\1", text.strip()) for text in spelled_cells(column))
        codes = [known.setdefault(text, len(known)) for text in texts]
        self._chunks.append(np.array(codes, np.int32))

    @property
    def values(self) -> list[str]:
        """In the order of their numbers."""
        return list(self._numbers)

    def codes(self) -> Array:
        """For every row, whether `where` keeps it or not."""
        return np.concatenate(self._chunks)

"""Decides what to learn, and from which columns."""

from __future__ import annotations

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfpipe.data.binding.labels import find_classes, likely_spellings, respell
from tfpipe.errors import input_error, listing
from tfpipe.spec.types import Located, Scalar
from tfpipe.starters.tabular.roles import (
    FEW,
    TOO_LARGE,
    WITH_UNIT,
    Role,
    are_whole,
    has_phrases,
    refuse_stray_text,
    role_of,
)
from tfpipe.starters.tabular.survey import Profile
from tfpipe.wording import abridged

_FEWEST_ROWS = 10
_IF_TOO_FEW = f"To train on some and test on others takes at least {_FEWEST_ROWS}."
_FEWEST_TO_VALIDATE = 300  # rows; a tenth of fewer would stop the training by chance
_IF_MISSING = "Correct it or, if it means no value, give it with --missing."


@dataclass(frozen=True)
class Design:
    target: Profile
    classes: tuple[Scalar, ...]  # none in a regression
    spellings: Mapping[str, str]
    features: Mapping[Role, Sequence[Profile]]
    notes: tuple[str, ...]

    @property
    def classifies(self) -> bool:
        return bool(self.classes)

    @property
    def rows(self) -> int:
        return self.target.rows - self.target.missing

    @property
    def split(self) -> dict[str, float]:
        if self.rows < _FEWEST_TO_VALIDATE:
            return {"train": 0.8, "test": 0.2}
        return {"train": 0.7, "val": 0.1, "test": 0.2}

    @property
    def training_rows(self) -> float:
        return self.rows * self.split["train"]

    def target_scale(self) -> tuple[float, float]:
        """The mean and the standard deviation, rounded to two digits of the second."""
        values = np.array(list(self.target.counts), dtype=np.float64)
        weights = list(self.target.counts.values())
        mean = float(np.average(values, weights=weights))
        spread = math.sqrt(np.average((values - mean) ** 2, weights=weights))
        digits = 1 - math.floor(math.log10(spread))
        return round(mean, digits), round(spread, digits)


def design(
    columns: Sequence[Profile], target_name: str, task: str | None, only_text: bool = False
) -> Design:
    """With `only_text`, the features are what a text encoder reads: one column, or a pair."""
    target = next(column for column in columns if column.name == target_name)
    _check_target(target)
    classifies = task == "classification" if task else target.kind != "number" or _are_codes(target)
    spellings = likely_spellings(target.chunks) if classifies else {}
    classes = _classes(target, spellings) if classifies else ()
    why = _classification(target, len(classes), task) if classifies else _regression(target, task)
    features: dict[Role, list[Profile]] = {role: [] for role in Role}
    left_out = defaultdict(list)
    advice: list[str] = []
    names = Counter(column.name for column in columns)
    others = [column for column in columns if column is not target and names[column.name] == 1]
    texts = _texts(others) if only_text else []
    for column in columns:
        if column is not target:
            role = role_of(column) if names[column.name] == 1 else "a repeated name"
            if only_text and isinstance(role, Role):
                role = "the encoder reads two texts at most" if role is Role.TEXT else "not text"
            if any(column is text for text in texts):
                features[Role.TEXT].append(column)
            elif isinstance(role, Role):
                features[role].append(column)
            else:
                left_out[role].append(repr(column.name))
                advice += _advice(column, role)
    omissions = [f"Left out ({reason}): {', '.join(each)}." for reason, each in left_out.items()]
    omissions += advice
    if not any(features.values()):
        message = f"the table has no column to learn {target.name!r} from"
        raise input_error(None, message, " ".join(omissions))
    about_target = (why, *_joined(spellings), *(_second_header(columns, target) if classes else ()))
    notes = (*about_target, *_uses(features), *omissions, *_rows_left_out(target))
    return Design(target, classes, spellings, features, notes)


def design_of_photos(label: Profile) -> Design:
    """`label` holds the names of the photos' folders."""
    if len(label.counts) < 2:
        hint = "Sort the photos into one subfolder a class."
        raise input_error(None, "the photos have fewer than two classes", hint)
    if label.rows < _FEWEST_ROWS:
        raise input_error(None, f"the photos number {label.rows}", _IF_TOO_FEW)
    spellings = likely_spellings(label.chunks)
    classes = _classes(label, spellings)
    why = f"Classification: {label.rows:,} photos of {listing(map(repr, classes))}."
    notes = (why, *_joined(spellings), *_rows_left_out(label))
    return Design(label, classes, spellings, {role: [] for role in Role}, notes)


def _texts(columns: Sequence[Profile]) -> list[Profile]:
    """The one or two with the most text, in the file's order."""
    found = [column for column in columns if role_of(column) is Role.TEXT]
    found = found or [column for column in columns if has_phrases(column)]
    if not found:
        hint = "--preset takes a table with a column of text, or a folder of photos."
        raise input_error(None, "the table has no column of free text", hint)
    longest = sorted(found, key=lambda column: -sum(map(len, map(str, column.counts))))[:2]
    return [column for column in found if any(column is each for each in longest)]


def _check_target(target: Profile) -> None:
    name, rows = repr(target.name), target.rows - target.missing
    if target.shape:
        raise input_error(None, f"{name} has several values a row", "Choose another --target.")
    if rows < _FEWEST_ROWS:
        raise input_error(None, f"the rows with a value for {name} number {rows}", _IF_TOO_FEW)
    if len(target.counts) == 1:
        raise input_error(None, f"{name} is the same in every row", "Choose another --target.")
    if target.missing and "`" in target.name:
        message = f"{name} has missing values, and `where` cannot spell its name"
        raise input_error(None, message, "Take the backtick out of the header.")
    refuse_stray_text(target)


def _classes(target: Profile, spellings: Mapping[str, str]) -> tuple[Scalar, ...]:
    """The target's classes, as the run will find them."""
    at = target.chunks[0].at
    meant: dict[str, Located[Scalar]] = {k: Located(v, at=at) for k, v in spellings.items()}
    return find_classes([respell(chunk, meant) for chunk in target.chunks])


def _classification(target: Profile, count: int, task: str | None) -> str:
    name, numeric = repr(target.name), target.kind == "number"
    if count == 1:
        message = f"{name} is the same in every row, but for its spelling"
        raise input_error(None, message, "Choose another --target.")
    if count > FEW and count > target.counts.total() / 2:
        message = f"{name} has {count:,} different values, too many to be classes"
        hint = "Give --task regression." if numeric else "Choose another --target."
        raise input_error(None, message, hint)
    other = " For a quantity, give --task regression." if numeric and not task else ""
    return f"Classification: {name} has {count:,} classes.{other}"


def _regression(target: Profile, task: str | None) -> str:
    name, distinct = repr(target.name), len(target.counts)
    if target.kind != "number":
        hint = "Regression needs numbers. Give --task classification."
        raise input_error(None, target.not_a_number or f"{name} does not hold numbers", hint)
    low, high = min(target.counts), max(target.counts)
    if target.too_large:
        hint = f"{target.too_large}. {_IF_MISSING}"
        raise input_error(None, f"{name} holds infinite or huge numbers", hint)
    could_be_classes = distinct <= FEW and not task
    other = f" For its {distinct} values as classes, give --task classification."
    return f"Regression: {name} runs from {low:g} to {high:g}.{other * could_be_classes}"


def _are_codes(target: Profile) -> bool:
    """Two values, or a few that count up from 0 or 1, as numbered classes do."""
    values = sorted(target.counts)
    counts_up = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    return len(values) == 2 or (len(values) <= FEW and counts_up and are_whole(target))


def _joined(spellings: Mapping[str, str]) -> Iterator[str]:
    if spellings:
        yield f"Read as one class: {listing(f'{a!r} as {b!r}' for a, b in spellings.items())}."


def _second_header(columns: Sequence[Profile], target: Profile) -> Iterator[str]:
    """Surveys are exported with a row of questions or units below the names."""
    label, count = next(iter(target.counts.items()))
    first = target.chunks[0]
    if count == 1 and target.kind == "text" and first.cell(0) == label:
        row, names = first.row_numbers[0], ",".join(column.name for column in columns)
        flags = f"--skip {row} --columns {shlex.quote(abridged(names, 60))}"
        remedy = f" If that is a second header, give {flags}." if row > 1 else ""
        yield f"The class {label!r} has one row, the first.{remedy}"


def _advice(column: Profile, reason: str) -> Iterator[str]:
    """How to bring back a column that is left out."""
    if reason == WITH_UNIT:
        example = next(iter(column.counts))
        yield f"To use {column.name!r}, write its cells, such as {example!r}, as plain numbers."
    elif reason == TOO_LARGE:
        yield f"{column.too_large}. {_IF_MISSING}"


def _uses(features: Mapping[Role, Sequence[Profile]]) -> Iterator[str]:
    for role, columns in features.items():
        if columns:
            yield f"Used as {role.value}: {listing(repr(column.name) for column in columns)}."


def _rows_left_out(target: Profile) -> Iterator[str]:
    if target.missing:
        yield f"Left out (no {target.name!r}): {target.missing:,} of {target.rows:,} rows."

"""A column's cells as the source holds them, and what they mean as numbers, flags or text."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Literal, NoReturn, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tfpipe.data.table.notation import Notation, is_ambiguous, plain_numbers
from tfpipe.errors import InputError, Position, input_error

Array: TypeAlias = npt.NDArray[Any]
Kind: TypeAlias = Literal["number", "flag", "text"]

MISSING = ("", "NA", "N/A", "NaN", "nan", "null", "?")
EXACT_IN_FLOAT64 = 2**53
_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf)$"


@dataclass(frozen=True, eq=False)
class Column(ABC):
    """Whatever is read from it has the shape `[rows, *row_shape]`."""

    name: str
    origin: str  # the file, as messages name it
    row_numbers: Array  # each row's place in that file
    at: Position  # where in the spec its errors point

    @property
    @abstractmethod
    def row_shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def take(self, rows: Array) -> Self: ...

    @abstractmethod
    def kind(self) -> Kind:
        """What the cells are, for when nothing says what they should be."""

    @abstractmethod
    def missing(self) -> Array: ...

    @abstractmethod
    def numbers(self) -> Array:
        """A missing number is NaN or 0, so ask `missing` too."""

    @abstractmethod
    def texts(self) -> Array: ...

    @abstractmethod
    def cell(self, index: int) -> object:
        """One cell, counted in row-major order."""

    def numbers_or_nan(self) -> Array:
        """The numbers, as floats with NaN if any is missing."""
        numbers, missing = self.numbers(), self.missing()
        return np.where(missing, np.nan, numbers) if missing.any() else numbers

    def flags(self) -> Array:
        numbers = self.numbers()
        self.refuse((numbers != 0) & (numbers != 1) & ~self.missing(), "is not true or false")
        return numbers == 1

    def read(self, kind: Kind) -> Array:
        return {"number": self.numbers, "flag": self.flags, "text": self.texts}[kind]()

    def refuse(self, bad: Array, cause: str, hint: str = "") -> None:
        """Raises for the first cell that `bad` marks, if there is one."""
        if count := int(np.count_nonzero(bad)):
            more = f" (and {count - 1:,} more in this column)" if count > 1 else ""
            raise self.error(int(np.argmax(bad)), cause + more, hint)

    def place(self, index: int) -> str:
        row, *within = np.unravel_index(index, (len(self.row_numbers), *self.row_shape))
        item = str([int(axis) for axis in within]) if within else ""
        return f"{self.origin}, row {self.row_numbers[row]}, column {self.name!r}{item}"

    def error(self, index: int, cause: str, hint: str = "") -> InputError:
        cell = self.cell(index)
        shown = "an empty cell" if cell == "" else repr(cell)
        shown = shown if len(shown) <= 60 else f"{shown[:57]}..."
        return input_error(self.at, f"{self.place(index)}: {shown} {cause}", hint)


@dataclass(frozen=True, eq=False)
class TypedColumn(Column):
    """Cells whose source says what they are: numbers, flags, or text as objects."""

    cells: Array
    absent: Array | None = None  # marks missing cells that do not show it, such as null integers

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.cells.shape[1:]

    def take(self, rows: Array) -> Self:
        absent = None if self.absent is None else self.absent[rows]
        numbers = self.row_numbers[rows]
        return replace(self, cells=self.cells[rows], absent=absent, row_numbers=numbers)

    def kind(self) -> Kind:
        if self.cells.dtype == object:
            return "text"
        return "flag" if self.cells.dtype == bool else "number"

    def missing(self) -> Array:
        shown = np.isin(self.cells, MISSING) if self.kind() == "text" else np.isnan(self.cells)
        return shown if self.absent is None else shown | self.absent

    def numbers(self) -> Array:
        if self.kind() != "text":
            return self.cells
        self.refuse(~self.missing(), "is text, not a number", _labels_hint(self.name))
        return np.full(self.cells.shape, np.nan)

    def texts(self) -> Array:
        if self.kind() != "text" and self.cells.size:
            raise self.error(0, "is not text", "Give the input a numeric dtype, or save text.")
        return self.cells.astype(object, copy=False)

    def cell(self, index: int) -> object:
        cell = self.cells.item(index)
        return "" if not cell and self.absent is not None and self.absent.item(index) else cell


@dataclass(frozen=True, eq=False)
class BytesColumn(TypedColumn):
    """Bytes that are not text, such as encoded images."""

    def missing(self) -> Array:
        return self.cells == b""

    def numbers(self) -> NoReturn:
        hint = "An encoded image goes into an input of shape [height, width, channels]."
        raise self.error(0, "is bytes, not a number", hint)

    def texts(self) -> Array:
        self.refuse(~np.vectorize(_is_text, otypes=[bool])(self.cells), "is not UTF-8 text")
        return decoded(self.cells)


@dataclass(frozen=True, eq=False)
class WrittenColumn(Column):
    """Cells of a text file. They stay as written until a use says what they should be."""

    cells: Any  # a pyarrow array of strings, in row-major order
    notation: Notation = "plain"
    also_missing: tuple[object, ...] = ()
    shape: tuple[int, ...] = ()

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.shape

    def take(self, rows: Array) -> Self:
        size = prod(self.shape)
        places = (np.asarray(rows)[:, None] * size + np.arange(size)).ravel()
        return replace(self, cells=self.cells.take(places), row_numbers=self.row_numbers[rows])

    def kind(self) -> Kind:
        present = pc.unique(self._present).drop_null()
        # In the plainest reading, so that a number with an unclear mark is not taken for text.
        digits = pc.replace_substring_regex(present, r"^([+-]?\d{1,3})[.,](\d{3})$", r"\1\2")
        if _as_floats(plain_numbers(digits, "plain")) is not None:
            return "number"
        return "flag" if _among(pc.utf8_lower(present), "true", "false").all() else "text"

    def missing(self) -> Array:
        return self._shaped(to_numpy(self._present.is_null()))

    def numbers(self) -> Array:
        present, floats = self._floats(self._present)
        if floats is None:
            raise self._no_number(_first_failure(present, lambda c: _as_floats(c) is not None))
        if not (np.abs(floats) >= EXACT_IN_FLOAT64).any():
            return self._shaped(floats)
        spelled_out = to_numpy(pc.match_substring(self.cells, "inf", ignore_case=True))
        self.refuse(np.isinf(floats) & ~spelled_out, "does not fit in float64")
        for whole in (pa.int64(), pa.uint64()):
            try:
                return self._shaped(to_numpy(present.cast(whole).fill_null(0)))
            except pa.ArrowInvalid:
                continue
        return self._shaped(floats)

    def flags(self) -> Array:
        words = pc.utf8_lower(self._present)
        true, false = _among(words, "true", "1", "1.0"), _among(words, "false", "0", "0.0")
        self.refuse(~(true | false | self.missing().ravel()), "is not true or false")
        return self._shaped(true)

    def texts(self) -> Array:
        return self._shaped(to_numpy(self.cells))

    def cell(self, index: int) -> object:
        return self.cells[index].as_py()

    @cached_property
    def _present(self) -> Any:
        """The cells without their padding, and null where there is no value."""
        trimmed = pc.utf8_trim_whitespace(self.cells)
        words = [each.strip() for each in self.also_missing if isinstance(each, str)]
        present = pc.if_else(pc.is_in(trimmed, pa.array([*MISSING, *words])), None, trimmed)
        # By value, as -3.4e38 is also written -3.40E+38, and 99 is not 99,000.
        if markers := [each for each in self.also_missing if isinstance(each, int | float)]:
            present = pc.if_else(np.isin(self._floats_or_nan(present), markers), None, present)
        return present

    def _floats(self, cells: Any) -> tuple[Any, Array | None]:
        """The cells as Arrow spells numbers, and their values if all are numbers."""
        if self.notation in (".", "plain") and (floats := _as_floats(cells)) is not None:
            return cells, floats
        cells = plain_numbers(cells, self.notation)
        return cells, _as_floats(cells)

    def _floats_or_nan(self, cells: Any) -> Array:
        cells, floats = self._floats(cells)
        if floats is not None:
            return floats
        is_number = pc.match_substring_regex(cells, _NUMBER, ignore_case=True)
        return to_numpy(pc.if_else(is_number, cells, None).cast(pa.float64()))

    def _shaped(self, flat: Array) -> Array:
        return flat.reshape(len(self.row_numbers), *self.shape)

    def _no_number(self, index: int) -> InputError:
        cell = str(self.cell(index)).strip()
        if is_ambiguous(cell):
            cause = f"could be {cell.replace(',', '.')} or {re.sub('[.,]', '', cell)}"
            return self.error(index, cause, 'Name the decimal mark: decimal: "." or decimal: ",".')
        if self.notation in (".", ",") and re.fullmatch(r"[+-]?[\d.,]*\d", cell):
            cause = f"is not a number with the decimal mark {self.notation!r}"
            return self.error(index, cause, "Correct the cell, or set 'decimal'.")
        hint = f"{_labels_hint(self.name)} If it means no value, list it under 'missing'."
        return self.error(index, "is not a number", hint)


@dataclass(frozen=True, eq=False)
class UnusableColumn(Column):
    """Cells that make no array, such as uneven lists. Only a use of them is an error."""

    cause: str
    hint: str = "Leave this column out, or correct it in the file."

    @property
    def row_shape(self) -> tuple[int, ...]:
        return ()

    def take(self, rows: Array) -> Self:
        return replace(self, row_numbers=self.row_numbers[rows])

    def refuse_use(self, index: int = 0) -> NoReturn:
        raise input_error(self.at, self.cause, self.hint)

    kind = missing = numbers = texts = cell = refuse_use


def _labels_hint(name: str) -> str:
    return f"If the column holds labels, bind it with {{column: {name!r}, classes: auto}}."


def decoded(cells: Array) -> Array:
    return np.array([cell.decode() for cell in cells.flat], object).reshape(cells.shape)


def _is_text(cell: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        cell.decode()
        return True
    return False


def to_numpy(cells: Any) -> Array:
    return cells.to_numpy(zero_copy_only=False)


def _among(cells: Any, *words: str) -> Array:
    return to_numpy(pc.is_in(cells, pa.array(words)))


def _as_floats(cells: Any) -> Array | None:
    try:
        return to_numpy(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _first_failure(cells: Any, passes: Callable[[Any], bool]) -> int:
    """Found by halving, as Arrow does not say where a cast failed."""
    start, end = 0, len(cells)
    while end - start > 1:
        middle = (start + end) // 2
        start, end = (middle, end) if passes(cells[start:middle]) else (start, middle)
    return start

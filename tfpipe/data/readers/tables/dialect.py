"""What separates and quotes the cells of a text file."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tfpipe.data.readers.tables.grid import usual_width
from tfpipe.data.table.notation import looks_like_number

WHITESPACE = "whitespace"

# On a tie the earlier wins: a comma may be a decimal mark, and a semicolon rarely is in a cell.
_USUAL = ("\t", ";", ",", "|")
_RARE = ("\x1f", "\x01", "^", "~", ":")
_QUOTED = r'"(?:[^"]++|"")*+"'
_WORD = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+')


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool = True
    padded: bool = False  # spaces beside a delimiter are no part of a cell

    @property
    def separator(self) -> str:
        """The delimiter of `tidy` text: one byte, as Arrow needs it."""
        if self.delimiter == WHITESPACE:
            return "\t"
        return self.delimiter if 0 < ord(self.delimiter) < 128 else "\x1f"

    def split(self, line: str) -> list[str]:
        if self.delimiter == WHITESPACE:
            return [word.strip('"') for word in _WORD.findall(line)]
        if not self.quoted or '"' not in line:
            return line.rstrip("\n").split(self.delimiter)
        try:
            return next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
        except csv.Error:  # a cell longer than the module takes
            return re.sub(_QUOTED, "text", line).rstrip("\n").split(self.delimiter)

    def whole_rows(self, text: str) -> int:
        """The length of the leading rows that are complete and well quoted."""
        if not self.quoted or self.delimiter == WHITESPACE or '"' not in text:
            return text.rfind("\n") + 1
        rows = re.match(rf"(?:{self._row})*+", text)
        return rows.end() if rows else 0

    def records(self, lines: Sequence[str]) -> list[str]:
        """The lines, with those joined that a quoted cell spans."""
        text = "".join(lines)
        if not self.quoted or self.delimiter == WHITESPACE or '"' not in text:
            return list(lines)
        return re.findall(rf"{self._row}|[^\n]*\n", text)

    def tidy(self, text: str) -> str:
        """Whole rows, with `separator` between cells and no padding around quotes."""
        if self.delimiter == WHITESPACE:
            words = _WORD.findall if '"' in text else str.split
            return "\n".join("\t".join(words(line)) for line in text.split("\n"))
        if self.delimiter == self.separator and not (self.quoted and re.search(' "|" ', text)):
            return text
        mark, space = re.escape(self.delimiter), self._space
        cell = rf"{space}({_QUOTED}){space}([{mark}\n])|([^{mark}\n]*+)([{mark}\n])"

        def tidied(found: re.Match[str]) -> str:
            end = "\n" if (found[2] or found[4]) == "\n" else self.separator
            return (found[1] or found[3]) + end

        return re.sub(cell, tidied, text)

    @property
    def _space(self) -> str:
        return "" if self.delimiter == " " else " *+"

    @property
    def _row(self) -> str:
        mark, space = re.escape(self.delimiter), self._space
        cell = rf'(?:{space}{_QUOTED}{space}|(?!")[^{mark}\n]*+)'
        return rf"{cell}(?:{mark}{cell})*+\n"


def find_delimiter(lines: Sequence[str], suffix: str) -> str:
    """The one that cuts most of the lines into the same number of cells."""
    named = {".csv": ",", ".tsv": "\t", ".tab": "\t"}.get(suffix)
    agreement = {mark: _agreement(lines, mark, mark == named) for mark in _USUAL}
    best = max(agreement, key=agreement.__getitem__)
    words = [word for line in lines for word in line.split()]
    numeric = sum(map(looks_like_number, words)) * 2 > len(words)
    aligned = _agreement(lines, WHITESPACE) if numeric or not named else 0
    if best == "\t" and not named and aligned >= agreement[best] > 0 and _aligns_numbers(lines):
        return WHITESPACE
    if aligned > agreement[best] or (aligned == agreement[best] > 0 and numeric and best == ","):
        padded = any(word.endswith(best) for word in words)
        return best if padded and agreement[best] else WHITESPACE
    if agreement[best]:
        return best
    return next((mark for mark in _RARE if _agreement(lines, mark) == 1), named or ",")


def _aligns_numbers(lines: Sequence[str]) -> bool:
    """Whether tabs would leave several numbers, set apart by runs of spaces, in a row's cell."""
    runs = ([re.split(" {2,}", cell.strip()) for cell in line.split("\t")] for line in lines)
    crowded = [any(sum(map(looks_like_number, cell)) > 1 for cell in row) for row in runs]
    return sum(crowded) * 2 > len(crowded)


def is_padded(records: Sequence[str], delimiter: str) -> bool:
    """Whether nearly every delimiter has a space beside it."""
    if delimiter in (WHITESPACE, " "):
        return False
    text, mark = re.sub(_QUOTED, "q", "".join(records)), re.escape(delimiter)
    spaced = len(re.findall(rf"(?<= ){mark}|{mark}(?= )", text))
    return spaced > len(re.findall(rf"(?<! ){mark}(?![ \n{mark}])", text))


def _agreement(lines: Sequence[str], delimiter: str, expected: bool = False) -> float:
    if delimiter != WHITESPACE and not any(delimiter in line for line in lines):
        return 0
    dialect = Dialect(delimiter)
    rows = [dialect.split(record) for record in dialect.records(lines) if record.strip()]
    width = usual_width([row for row in rows if len(row) > 1])
    fraction = sum(len(row) == width for row in rows) / max(len(rows), 1)
    return fraction if width > 1 and (fraction >= 0.5 or (expected and len(rows[0]) > 1)) else 0

"""Places in users' files, what is wrong there, and the exceptions that carry it."""

from __future__ import annotations

import difflib
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Literal

# A suggestion reads every known name, so these keep a spec full of mistakes quick to check.
_MOST_SUGGESTIONS = 50
_MOST_COMPARED = 600
_NEIGHBOURS = 25
_LONGEST_WORD = 200


@dataclass(frozen=True, eq=False)
class Source:
    """Text that a user wrote: a spec file, or one `--set`. Lines end in `\\n`."""

    name: str
    text: str = field(repr=False)
    folder: Path = Path()  # what its relative paths start from

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.text.split("\n")[:-1])]


@dataclass(frozen=True)
class Position:
    """The characters `start:end` of a source. Lines and columns count from 1."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return bisect_right(self.source.line_starts, self.start)

    @property
    def column(self) -> int:
        return self.start - self.source.line_starts[self.line - 1] + 1

    @property
    def line_text(self) -> str:
        start = self.source.line_starts[self.line - 1]
        end = self.source.text.find("\n", start)
        return self.source.text[start : None if end < 0 else end]

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Diagnostic:
    """One mistake: its place, its cause, and what to do about it."""

    at: Position | None
    message: str
    hint: str = ""
    severity: Literal["error", "warning", "note"] = "error"

    def __str__(self) -> str:
        place = f"{self.at}: " if self.at else ""
        hint = f"\n  {self.hint}" if self.hint else ""
        return f"{place}{self.severity}: {self.message}{hint}"


class TfpipeError(Exception):
    """Raised wherever the `tfpipe` command would exit with a status other than 0."""

    exit_code = 1

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class InputError(TfpipeError):
    """The spec, the data or the call is wrong."""

    exit_code = 2


class RunError(TfpipeError):
    """A well-formed run failed: a missed `expect`, a broken promise, a full disk."""


def input_error(at: Position | None, message: str, hint: str = "") -> InputError:
    return InputError(Diagnostic(at, message, hint))


def run_error(at: Position | None, message: str, hint: str = "") -> RunError:
    return RunError(Diagnostic(at, message, hint))


def cannot_read(at: Position | None, file: Path | str, error: OSError) -> InputError:
    return input_error(at, f"cannot read {file}: {error.strerror or error}")


def system_error(error: OSError) -> RunError:
    """For what the system refused where nothing more is known about it."""
    place = f"{error.filename}: " if error.filename else ""
    return run_error(None, f"{place}{error.strerror or error}")


class Problems:
    """Gathers diagnostics, so that one pass can report every mistake."""

    def __init__(self) -> None:
        self._found: dict[Diagnostic, None] = {}
        self._suggestions = 0
        self._claimed: set[Position] = set()

    def is_first_at(self, at: Position) -> bool:
        """True once per position. A line of a block makes many nodes, but holds one mistake."""
        first = at not in self._claimed
        self._claimed.add(at)
        return first

    def may_suggest(self) -> bool:
        """Whether to search for one more "did you mean"."""
        self._suggestions += 1
        return self._suggestions <= _MOST_SUGGESTIONS

    def add(self, *diagnostics: Diagnostic) -> None:
        self._found.update(dict.fromkeys(diagnostics))

    def error(self, at: Position | None, message: str, hint: str = "") -> None:
        self.add(Diagnostic(at, message, hint))

    def warn(self, at: Position | None, message: str, hint: str = "") -> None:
        self.add(Diagnostic(at, message, hint, "warning"))

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Records an `InputError` raised in the block, and goes on after the block."""
        try:
            yield
        except InputError as error:
            self.add(*error.diagnostics)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Everything found, in reading order."""
        return sorted(
            self._found, key=lambda d: (d.at.source.name, d.at.start) if d.at else ("", 0)
        )

    @property
    def failed(self) -> bool:
        return any(found.severity == "error" for found in self._found)

    def raise_errors(self) -> None:
        if self.failed:
            raise InputError(*(d for d in self.diagnostics if d.severity == "error"))


def nearest(word: str, known: Iterable[str], count: int = 1) -> list[str]:
    """The known words that `word` may be a misspelling of, best first."""
    if len(word) > _LONGEST_WORD:
        return []
    by_lower = {candidate.lower(): candidate for candidate in sorted(known)}
    matches = difflib.get_close_matches(word.lower(), _shortlist(word.lower(), by_lower), count)
    return [by_lower[match] for match in matches]


def _shortlist(word: str, known: Collection[str]) -> Collection[str]:
    """Of very many words, those that start or end most like `word`."""
    if len(known) <= _MOST_COMPARED:
        return known
    found: set[str] = set()
    for step in (1, -1):
        ordered = sorted(other[::step] for other in known)
        place = bisect_right(ordered, word[::step])
        near = ordered[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS]
        found.update(other[::step] for other in near)
    return found


def suggest(word: str, known: Iterable[str], noun: str = "names") -> str:
    """A hint for an unknown word: the nearest known one, or else what is known."""
    candidates = sorted(known)
    if close := nearest(word, candidates):
        return f"Did you mean {close[0]!r}?"
    return f"The {noun} are {listing(candidates)}." if candidates else ""


def listing(words: Iterable[str], most: int = 12) -> str:
    """`a, b, c`, cut short after `most` words."""
    every = list(words)
    rest = f" and {len(every) - most} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest

"""Styled text with control characters escaped, and a command's result and message streams."""

from __future__ import annotations

import json
import os
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, TextIO, TypeAlias

Style: TypeAlias = Literal["", "bold", "dim", "red", "green", "yellow", "cyan"]

_ANSI = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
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


def display_width(text: str) -> int:
    """How many terminal columns printable text takes."""
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in text
        if unicodedata.category(char) not in {"Mn", "Me", "Cf"}
    )


class Stream:
    def __init__(self, file: TextIO | None) -> None:
        self.file = file  # None if the process was started with it closed
        self.is_terminal = bool(file and file.isatty()) and os.environ.get("TERM") != "dumb"
        self._coloured = self.is_terminal and not os.environ.get("NO_COLOR")
        self._encoding = getattr(file, "encoding", None) or "utf-8"

    @property
    def shows_symbols(self) -> bool:
        return self.is_terminal and self._encoding.lower().startswith("utf")

    def print(self, lines: Iterable[Line]) -> None:
        self.write("".join("".join(map(self._painted, line)) + "\n" for line in lines))

    def write(self, text: str) -> None:
        """Writes text as it is. A reader that has left (`| head`) does not stop the work."""
        if self.file is None:
            return
        try:
            self.file.write(text.encode(self._encoding, "backslashreplace").decode(self._encoding))
            self.file.flush()
        except OSError as error:
            _discard_from_now_on(self.file)
            if not isinstance(error, BrokenPipeError):
                raise

    def _painted(self, span: Span) -> str:
        text = printable(span.text)
        return f"\x1b[{_ANSI[span.style]}m{text}\x1b[0m" if self._coloured and span.style else text


class Terminal:
    """With `as_json`, standard output gets one document, and `results` joins `messages`."""

    def __init__(self, *, as_json: bool = False) -> None:
        self.as_json = as_json
        self.messages = Stream(sys.stderr)
        self.results = self.messages if as_json else Stream(sys.stdout)
        self._awaiting_document = Stream(sys.stdout) if as_json else None

    def messages_only(self) -> Terminal:
        """For work whose results are only progress here: all that it shows is a message."""
        other = Terminal()
        other.results = other.messages = self.messages
        return other

    def answer(self, document: object) -> None:
        """Prints the JSON document, if one was asked for and none has been printed."""
        stream, self._awaiting_document = self._awaiting_document, None
        if stream:
            # A spec may hold `.inf` or `.nan`, which JSON can only have as text.
            strict = json.loads(json.dumps(document), parse_constant=str)
            stream.write(json.dumps(strict, indent=2) + "\n")


def _discard_from_now_on(file: TextIO) -> None:
    """Python flushes again as it exits, and would fail aloud on what is still buffered."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), file.fileno())

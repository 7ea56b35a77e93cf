"""The two streams of a command: results, and messages about getting them."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TextIO

from tfpipe.cli.text import Line, Span, printable

_ANSI = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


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

    def aside(self) -> Terminal:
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

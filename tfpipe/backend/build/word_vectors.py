"""Starts an Embedding from a text file of word vectors, as GloVe, word2vec and fastText write."""

from __future__ import annotations

import codecs
import gzip
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt

from tfpipe.errors import input_error
from tfpipe.spec.types import Located

MOST_BYTES_A_LINE = 2**20
_FORMAT = "Each line holds a word and its numbers, with spaces between them, in UTF-8."
_OTHER_FORMATS = {
    b"PK\x03\x04": ("a zip archive", "Unpack it, and name one of its files."),
    codecs.BOM_UTF16_LE: ("in UTF-16", "Save it as UTF-8."),
    codecs.BOM_UTF16_BE: ("in UTF-16", "Save it as UTF-8."),
}

Vector = npt.NDArray[np.float64]


def read_vectors(file: Located[Path], words: Sequence[str], width: int) -> dict[str, Vector]:
    """The vectors of those words that the file has. It is read line by line."""
    wanted = {word.encode(): word for word in words}
    starts = {start for word in wanted for start in word.split()[:1]}
    found: dict[str, Vector] = {}
    for number, line in _entries(file, width):
        if line.split(None, 1)[0] in starts:
            word, vector = _parsed(file, number, line, width)
            if word in wanted:
                found.setdefault(wanted[word], vector)
    return found


def _entries(file: Located[Path], width: int) -> Iterator[tuple[int, bytes]]:
    """The lines after the header, if there is one. The first and the last are checked."""
    name, count, promised, last = file.value.name, 0, None, (0, b"")
    for last in _lines(file):
        if not count:
            fields = last[1].split()
            if promised is None and _is_header(fields, width):
                promised = int(fields[0])
                _check_width(file, int(fields[1]), width)
                continue
            _parsed(file, *last, max(1, len(fields) - 1))
            _check_width(file, len(fields) - 1, width)
        count += 1
        yield last
    if not count:
        raise input_error(file.at, f"{name} holds no vectors", _FORMAT)
    _parsed(file, *last, width)
    if promised and count < promised:
        message = f"{name} ends after {count:,} of its {promised:,} vectors"
        raise input_error(file.at, message, "Copy or download it again.")


def _is_header(fields: list[bytes], width: int) -> bool:
    """word2vec's: the count and the width. With a width of 1, an ID's line looks much the same."""
    return len(fields) == 2 and all(map(bytes.isdigit, fields)) and (width > 1 or fields[1] == b"1")


def _check_width(file: Located[Path], found: int, width: int) -> None:
    if found != width:
        message = f"the vectors of {file.value.name} have {found} numbers, not {width}"
        raise input_error(file.at, message, f"Write `output_dim: {found}`.")


def _lines(file: Located[Path]) -> Iterator[tuple[int, bytes]]:
    path = file.value
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            for number, line in enumerate(iter(lambda: stream.readline(MOST_BYTES_A_LINE), b""), 1):
                if number == 1:
                    _refuse_other_formats(file, line)
                    line = line.removeprefix(codecs.BOM_UTF8)
                if len(line) == MOST_BYTES_A_LINE:
                    message = f"line {number:,} of {path.name} is over {MOST_BYTES_A_LINE:,} bytes"
                    raise input_error(file.at, message, _FORMAT)
                if line.strip():
                    yield number, line
    except (OSError, EOFError, zlib.error) as error:
        message = f"{path.name} cannot be read: {error}"
        raise input_error(file.at, message, "Copy or download it again.") from None


def _refuse_other_formats(file: Located[Path], first_line: bytes) -> None:
    for start, (what, hint) in _OTHER_FORMATS.items():
        if first_line.startswith(start):
            raise input_error(file.at, f"{file.value.name} is {what}", hint)


def _parsed(file: Located[Path], number: int, line: bytes, width: int) -> tuple[bytes, Vector]:
    word, *numbers = line.strip().rsplit(None, width)  # some of GloVe's words hold spaces
    try:
        vector = np.array([*map(float, numbers)])
    except ValueError:
        vector = np.empty(0)
    if len(vector) != width or not np.isfinite(vector).all():
        message = f"line {number:,} of {file.value.name} is not a word and its vector"
        raise input_error(file.at, message, f"{_FORMAT} word2vec's binary format is not read.")
    return word, vector

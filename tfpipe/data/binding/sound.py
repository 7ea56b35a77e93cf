"""From a column of sound files, or of encoded sounds, to mono clips from -1 to 1."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from math import gcd
from pathlib import Path

import numpy as np

from tfpipe.data.binding.inputs import columns_of
from tfpipe.data.limits import SOUND_SAMPLES
from tfpipe.data.readers.folders import FileColumn, kind_of
from tfpipe.data.table.columns import Array, Column, UnusableColumn
from tfpipe.data.table.table import Table
from tfpipe.errors import InputError, Position, input_error
from tfpipe.extras import require_extra
from tfpipe.spec.types import DataSource, InputDecl
from tfpipe.wording import shown_path

_MOST_RATE = 768_000  # the resampling filter grows with the rate
_SAMPLES_AT_ONCE = 2**22
_LOUDEST = 8  # past any overshoot: integers that were saved as floats, unscaled
_SIGNATURES = (b"fLaC", b"OggS", b"ID3", b"FORM")
# libsndfile reads what there is of a WAV file, and tells of the rest only in its log.
_CUT_SHORT = re.compile(r"^ *(?:data|SSND) : (\d+) \(should be \d+\)", re.MULTILINE)
_UNKNOWN_SIZE = 0x7F000000  # and above, in the header of a file that was written to a pipe


def sound_column(name: str, decl: InputDecl, source: DataSource, table: Table) -> Column | None:
    first, *others = columns_of(name, source, table)
    return first if not others and _holds_sound(first, decl, source) else None


def _holds_sound(column: Column, decl: InputDecl, source: DataSource) -> bool:
    if decl.dtype == "string" or column.row_shape or isinstance(column, UnusableColumn):
        return False
    if isinstance(column, FileColumn):
        return column.holds == "audio"
    if "float" not in decl.dtype or len(decl.shape) not in (1, 2) or not len(column.row_numbers):
        return False
    if source.read_as and source.read_as.value == "audio":
        return column.kind() == "text"
    cell = column.cell(0) or column.cell(int(column.missing().argmin()))
    if isinstance(cell, bytes):
        return cell.startswith(_SIGNATURES) or cell[8:12] == b"WAVE"
    return kind_of(Path(str(cell).strip())) == "audio"


class SoundDecoder:
    """Fills one input, with clips of one rate."""

    def __init__(self, name: str, decl: InputDecl, source: DataSource, rate: int | None) -> None:
        """`rate` stands in for a `sample_rate` that the source does not give."""
        self._name, self._decl = name, decl
        self._wanted = source.sample_rate.value if source.sample_rate else rate
        self._first: tuple[int, str] | None = None  # a rate, and the file that has it
        self._length: int | None = None

    @property
    def rate(self) -> int | None:
        """None if no sound was read."""
        return self._first[0] if self._first else None

    def decode(self, column: Column, folder: Path) -> Iterator[tuple[Column, list[Array]]]:
        """A few rows at a time, each with its clip."""
        require_extra("audio", "reading sound", column.at)
        self._check_input()
        clips: list[Array] = []
        size, count = 0, len(column.row_numbers)
        for row in range(count):
            clip, rate = read_clip(column, row, folder, self._wanted)
            self._check_rate(column, row, folder, rate)
            clips.append(clip)
            size += len(clip)
            if size >= _SAMPLES_AT_ONCE or row == count - 1:
                yield column.take(np.arange(row + 1 - len(clips), row + 1)), clips
                clips, size = [], 0

    def stacked(self, column: Column, clips: list[Array], folder: Path) -> Array:
        """For an input without `pad`."""
        self._length = self._length or self._decl.shape[0] or len(clips[0])
        for row, clip in enumerate(clips):
            if len(clip) != self._length:
                cause = f"has {len(clip):,} samples, but {self._name!r} takes {self._length:,}"
                hint = f"To pad or cut each clip, bind it with {{column: {column.name}, pad: 0}}."
                raise _error(column, row, folder, cause, hint)
        return np.stack(clips)

    def _check_input(self) -> None:
        decl = self._decl
        if "float" not in decl.dtype or not decl.shape or decl.shape[1:] not in ((), (1,)):
            message = f"the input {self._name!r} gets sound, which is one channel of floats"
            hint = "Give it a float dtype, and shape: [samples] or [samples, 1]."
            raise input_error(decl.at, message, hint)

    def _check_rate(self, column: Column, row: int, folder: Path, rate: int) -> None:
        first, file = self._first = self._first or (rate, _shown(column, row, folder))
        if rate != first:
            cause = f"is sampled at {rate:,} Hz, but {file} at {first:,} Hz"
            hint = f"To resample them all, give the source sample_rate: {min(rate, first)}."
            raise _error(column, row, folder, cause, hint)


def read_clip(column: Column, row: int, folder: Path, wanted: int | None) -> tuple[Array, int]:
    """The samples as float32, and their rate."""
    import soundfile

    if not (cell := column.cell(row)):
        raise column.error(row, "names no sound", "Leave such rows out with `where`.")
    try:
        with io.BytesIO(cell) if isinstance(cell, bytes) else _path(cell, folder).open("rb") as raw:
            return _samples(raw, wanted, column.at, _place(column, row, folder))
    except FileNotFoundError:
        hint = "A path starts from the folder of the table that holds it."
        raise _error(column, row, folder, "does not exist", hint) from None
    except (OSError, ValueError, soundfile.LibsndfileError) as error:
        why = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
        cause = f"cannot be read as sound: {str(why).rstrip('.')}"
        raise _error(column, row, folder, cause, "Replace or remove it.") from None


def _samples(
    raw: io.BufferedIOBase, wanted: int | None, at: Position, what: str
) -> tuple[Array, int]:
    import soundfile

    with soundfile.SoundFile(raw) as file:
        rate, wanted = file.samplerate, wanted or file.samplerate
        if (cut := _CUT_SHORT.search(file.extra_info)) and 0 < int(cut[1]) < _UNKNOWN_SIZE:
            raise ValueError("it is cut short")
        if rate > _MOST_RATE:
            raise ValueError(f"its rate is above the limit of {_MOST_RATE:,} Hz")
        SOUND_SAMPLES.check(int(file.frames * max(file.channels, wanted / rate)), at, what)
        clip = file.read(dtype="float32", always_2d=True).mean(axis=1)
    if not len(clip):
        raise ValueError("it has no samples")
    if not np.isfinite(clip).all():
        raise ValueError("it holds NaN or infinity")
    if (peak := np.abs(clip).max()) > _LOUDEST:
        raise ValueError(f"its samples reach {peak:,.0f}, and floats have to lie from -1 to 1")
    if wanted != rate:
        from scipy.signal import resample_poly

        common = gcd(wanted, rate)
        clip = resample_poly(clip, wanted // common, rate // common)
    # Resampling and lossy formats overshoot at loud peaks.
    return np.clip(clip, -1, 1, dtype=np.float32), wanted


def _path(cell: object, folder: Path) -> Path:
    return folder / str(cell).strip()


def _shown(column: Column, row: int, folder: Path) -> str:
    cell = column.cell(row)
    return "the value" if isinstance(cell, bytes) else repr(shown_path(_path(cell, folder)))


def _place(column: Column, row: int, folder: Path) -> str:
    return f"{column.place(row)}: {_shown(column, row, folder)}"


def _error(column: Column, row: int, folder: Path, cause: str, hint: str) -> InputError:
    return input_error(column.at, f"{_place(column, row, folder)} {cause}", hint)

"""The sizes past which data is refused. The environment raises each, so none is in a run's ID."""

from __future__ import annotations

import os
from dataclasses import dataclass

from tfpipe.errors import InputError, Position, input_error


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str

    def most(self, at: Position | None) -> int:
        """`at` is where a wrong setting is reported."""
        if not (text := os.environ.get(self.variable)):
            return self.default
        if not (text.isdecimal() and len(text) < 19 and int(text)):
            hint = f"Give a whole number of {self.unit}, such as {self.default}."
            raise input_error(at, f"the environment variable {self.variable} is {text!r}", hint)
        return int(text)

    def check(self, size: int, at: Position | None, subject: str, advice: str = "") -> None:
        if size > self.most(at):
            raise self.error(at, subject, advice)

    def error(self, at: Position | None, subject: str, advice: str = "") -> InputError:
        return input_error(
            at,
            f"{subject} is past the limit of {self.most(at):,} {self.unit}",
            f"{advice} To raise the limit, set the environment variable {self.variable}.".strip(),
        )


ROW_BYTES = Limit("TFPIPE_MAX_ROW_BYTES", 1 << 24, "bytes")
COLUMNS = Limit("TFPIPE_MAX_COLUMNS", 1_000_000, "columns")
SHEET_CELLS = Limit("TFPIPE_MAX_SHEET_CELLS", 100_000_000, "cells")
IMAGE_PIXELS = Limit("TFPIPE_MAX_IMAGE_PIXELS", 128_000_000, "pixels")
SOUND_SAMPLES = Limit("TFPIPE_MAX_SOUND_SAMPLES", 128_000_000, "samples")
PYTHON_ROWS = Limit("TFPIPE_MAX_PYTHON_ROWS", 100_000_000, "rows")
PYTHON_BYTES = Limit("TFPIPE_MAX_PYTHON_BYTES", 1 << 36, "bytes")
WINDOW_ROWS = Limit("TFPIPE_MAX_WINDOW_ROWS", 10_000_000, "rows")

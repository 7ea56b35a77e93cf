"""Writes the one file that a flag names, such as a drawing or a report."""

from __future__ import annotations

from pathlib import Path

from tfpipe.errors import run_error
from tfpipe.files import write_atomically


def save(file: Path, text: str, flag: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, text)
    except OSError as error:
        in_the_way = isinstance(error, FileExistsError)
        cause = f"{error.filename} is not a folder" if in_the_way else error.strerror or error
        hint = f"Choose another place with `{flag}`."
        raise run_error(None, f"{file} cannot be written: {cause}", hint) from error

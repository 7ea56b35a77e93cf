"""A folder of images with one subfolder a class. It gives the columns `image` and `label`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tfpipe.data.readers.typed import allow_only
from tfpipe.data.table.columns import TypedColumn, WrittenColumn
from tfpipe.data.table.table import Table
from tfpipe.errors import Position, input_error
from tfpipe.spec.types import ReadOptions

SUFFIXES = (
    ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"
)  # fmt: skip

_CHUNK_ROWS = 256  # few, since each row becomes a whole image
_SYSTEM_FILES = ("__MACOSX", "Thumbs.db", "desktop.ini")


def read_image_folder(
    path: Path, origin: str, at: Position, reading: ReadOptions
) -> Iterator[Table]:
    allow_only(reading, (), origin, "a folder of images")
    images = [file for file in _files(path) if _is_example(file, path)]
    for start in range(0, len(images), _CHUNK_ROWS):
        chunk = images[start : start + _CHUNK_ROWS]
        numbers = np.arange(start + 1, start + len(chunk) + 1)
        paths = np.array([str(file.absolute()) for file in chunk], object)
        labels = pa.array([_label(file, path, origin, at) for file in chunk], pa.string())
        image = TypedColumn("image", origin, numbers, at, paths)
        # As written, so that the folders 0 to 10 count as they would in a CSV file.
        yield Table(origin, [image, WrittenColumn("label", origin, numbers, at, labels)])


def refuse_loose_image(
    path: Path, origin: str, at: Position, reading: ReadOptions
) -> Iterator[Table]:
    raise input_error(
        at,
        f"{origin} is one image, and no source of rows",
        "Name a folder with a subfolder of images for each class, or a table that lists them.",
    )


def is_image_folder(path: Path) -> bool:
    return path.is_dir() and any(_is_example(file, path) for file in _files(path))


def strays(path: Path) -> list[Path]:
    """The files that give no row, but for hidden ones and what file managers leave behind."""
    return [file for file in _files(path) if not _is_example(file, path)]


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """In order of name. Links are followed, unless they lead in a circle."""
    if (real := folder.resolve()) in above:
        return
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if not entry.name.startswith(".") and entry.name not in _SYSTEM_FILES:
            yield from _files(entry, (*above, real)) if entry.is_dir() else [entry]


def _is_example(file: Path, root: Path) -> bool:
    return file.suffix.lower() in SUFFIXES and file.parent != root


def _label(file: Path, root: Path, origin: str, at: Position) -> bytes:
    name = file.parts[len(root.parts)]
    try:
        return name.encode()
    except UnicodeEncodeError:
        message = f"{origin}: the name of the folder {name!r} is not UTF-8"
        raise input_error(at, message, "Rename it.") from None

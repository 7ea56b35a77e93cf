"""One file a row: texts, sounds or images, in a folder, under a glob, or paired by stem."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from tfpipe.data.readers.typed import allow_only
from tfpipe.data.table.columns import Column, TypedColumn, UnusableColumn, WrittenColumn
from tfpipe.data.table.table import Table
from tfpipe.errors import Diagnostic, Position, input_error, listing
from tfpipe.spec.types import Located, ReadOptions
from tfpipe.wording import counted, shown_path

SUFFIXES = {
    "image": (
        ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"
    ),
    "audio": (".aif", ".aiff", ".au", ".flac", ".mp3", ".oga", ".ogg", ".opus", ".wav"),
    "text": (".md", ".rst", ".text", ".txt"),
}  # fmt: skip

_KINDS = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes}
_PLURALS = {"image": "images", "audio": "sounds", "text": "texts"}
_CHUNK_ROWS = 256  # few, since each row becomes a whole file
_SYSTEM_FILES = ("__MACOSX", "Thumbs.db", "desktop.ini")
_NOTICES = ("readme", "license", "licence", "copying")


@dataclass(frozen=True, eq=False)
class FileColumn(TypedColumn):
    """The paths of files that are known to hold text, audio or an image."""

    holds: str = "image"


@dataclass(frozen=True)
class Files:
    holds: str
    paths: Sequence[Path]


@dataclass(frozen=True)
class FileRows:
    columns: Mapping[str, Files]
    labels: Sequence[str] | None = None


def read_rows(rows: FileRows, origin: str, at: Position, reading: ReadOptions) -> Iterator[Table]:
    first, *_ = every = rows.columns.values()
    keys = ("encoding",) if any(files.holds == "text" for files in every) else ()
    allow_only(reading, keys, origin, f"a folder of {_PLURALS[first.holds]}")
    for start in range(0, len(first.paths), _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        stems = [_stem(file) for file in first.paths[chunk]]
        numbers = np.arange(start + 1, start + len(stems) + 1)
        columns: list[Column] = []
        for name, files in rows.columns.items():
            paths = np.array([str(file.absolute()) for file in files.paths[chunk]], object)
            columns.append(FileColumn(name, origin, numbers, at, paths, holds=files.holds))
        if rows.labels is not None:
            # As written, so that the folders 0 to 10 count as they would in a CSV file.
            labels = pa.array(rows.labels[chunk], pa.string())
            columns.append(WrittenColumn("label", origin, numbers, at, labels))
        if odd := next((stem for stem in stems if not _is_utf8(stem)), None):
            cause = f"{origin}: the name of the file {odd!r} is not UTF-8"
            names: Column = UnusableColumn("name", origin, numbers, at, cause, "Rename it.")
        else:
            names = WrittenColumn("name", origin, numbers, at, pa.array(stems, pa.string()))
        yield Table(origin, columns, partitions=[names])


def rows_of(files: Sequence[Path], root: Path, kind: str, at: Position) -> FileRows:
    """The files of this kind. Any in subfolders of `root` make those the classes."""
    chosen = of_kind(files, kind) or files
    if not (classed := [file for file in chosen if file.parent != root]):
        return FileRows({kind: Files(kind, [f for f in chosen if not is_notice(f)] or chosen)})
    labels = [file.parts[len(root.parts)] for file in classed]
    for label in dict.fromkeys(labels):
        if not _is_utf8(label):
            message = f"{shown_path(root)}: the name of the folder {label!r} is not UTF-8"
            raise input_error(at, message, "Rename it.")
    return FileRows({kind: Files(kind, classed)}, labels)


def pair(
    found: Mapping[str, Located[Files]], skips: bool
) -> tuple[FileRows, tuple[Diagnostic, ...]]:
    """A row for each stem, in their order. With `skips`, files without a partner give a note."""
    by_stem = {name: _by_stem(files) for name, files in found.items()}
    every = sorted({stem for files in by_stem.values() for stem in files})
    shared = [stem for stem in every if all(stem in files for files in by_stem.values())]
    lacks = []
    for name, own in by_stem.items():
        alone = [
            repr(shown_path(next(files[stem] for files in by_stem.values() if stem in files)))
            for stem in every
            if stem not in own
        ]
        if not alone:
            continue
        what = f"{counted(len(alone), 'file')} without a partner in {name!r}"
        if skips and shared:
            message = f"skipped {what}: {listing(alone, most=3)}"
            lacks.append(Diagnostic(found[name].at, message, severity="note"))
        else:
            hint = "Partners have one name but for the suffix, as 7.jpg and 7.png do. " + (
                "To leave these out, set skip_broken: true."
                if shared
                else "To pair other names, list their paths in two columns of a table."
            )
            lacks.append(Diagnostic(found[name].at, f"{what}: {listing(alone, most=50)}", hint))
    columns = {
        name: Files(found[name].value.holds, [files[stem] for stem in shared])
        for name, files in by_stem.items()
    }
    return FileRows(columns), tuple(lacks)


def kind_of(file: Path) -> str | None:
    return _KINDS.get(file.suffix.lower())


def of_kind(files: Iterable[Path], kind: str) -> list[Path]:
    return [file for file in files if kind_of(file) == kind]


def commonest_kind(files: Iterable[Path]) -> str | None:
    """Text loses a tie, as it is often the transcript of a sound or the caption of an image."""
    counts = Counter(kind_of(file) for file in files if not is_notice(file))
    kind = max(SUFFIXES, key=lambda kind: counts[kind])
    return kind if counts[kind] else None


def is_notice(file: Path) -> bool:
    return file.stem.lower() in _NOTICES and kind_of(file) == "text"


def is_image_folder(path: Path) -> bool:
    return path.is_dir() and has_image_classes(path, walk(path))


def has_image_classes(folder: Path, files: Iterable[Path]) -> bool:
    return any(kind_of(file) == "image" and file.parent != folder for file in files)


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """In order of name. Links are followed, unless they lead in a circle."""
    if (real := folder.resolve()) in above:
        return
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if not entry.name.startswith(".") and entry.name not in _SYSTEM_FILES:
            yield from walk(entry, (*above, real)) if entry.is_dir() else [entry]


def _by_stem(files: Located[Files]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for file in files.value.paths:
        if (other := found.setdefault(_stem(file), file)) != file:
            message = f"{shown_path(other)!r} and {shown_path(file)!r} have the same stem"
            raise input_error(files.at, message, "Files are paired by it. Narrow the glob.")
    return found


def _stem(file: Path) -> str:
    """macOS writes an accent apart from its letter."""
    return unicodedata.normalize("NFC", file.stem)


def _is_utf8(name: str) -> bool:
    return not any("\ud800" <= character <= "\udfff" for character in name)

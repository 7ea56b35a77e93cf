"""Finds the files of a source, and which of them are tables, rows or strays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tfpipe.data.readers import Shard, folders, reader_for
from tfpipe.data.readers.contents import kind_of_rows
from tfpipe.data.readers.folders import FileRows, Files
from tfpipe.data.readers.python import saved_rows
from tfpipe.errors import (
    Diagnostic,
    InputError,
    Position,
    cannot_read,
    input_error,
    listing,
    nearest,
)
from tfpipe.spec.paths import files_in, matches
from tfpipe.spec.types import DataSource, Located
from tfpipe.wording import counted, shown_path


def list_shards(source: DataSource) -> tuple[list[Shard], tuple[Diagnostic, ...]]:
    """In order of part and path, with notes on the files that are passed over."""
    if call := source.python:  # as if its rows were a file in the folder where it ran
        return [Shard(saved_rows(source).folder / call.function, str(call), call.at)], ()
    if source.values is not None:
        return [Shard(None, f"the source {source.name!r}", source.at)], ()
    if source.paired:
        return _paired(source.paired, source)
    shards: list[Shard] = []
    notes: list[Diagnostic] = []
    for part, path in source.paths:
        with _listing(path):
            found, strays = _find(path, part, source)
        shards += found
        notes += _stray_notes(strays, path.at)
    _refuse_overlap(shards)
    return shards, tuple(notes)


def _find(
    named: Located[Path], part: str | None, source: DataSource
) -> tuple[list[Shard], list[Path]]:
    """The shards of one path, and the files that it passes over."""
    path, at, found = named.value, named.at, _matches(named)
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    read_as = source.read_as.value if source.read_as else None
    shards: dict[Path, FileRows | None] = {}
    strays: list[Path] = []

    def add_rows(key: Path, files: Sequence[Path], root: Path, kind: str) -> None:
        if files:
            shards[key] = rows = folders.rows_of(files, root, kind, at)
            taken = set(rows.columns[kind].paths)
            strays.extend(file for file in files if file not in taken)

    loose = [each for each in found if not each.is_dir()]
    inner = {each: [*folders.walk(each)] for each in found if each.is_dir()}
    classed = {
        folder
        for folder, files in inner.items()
        if read_as in (None, "image") and folders.has_image_classes(folder, files)
    }
    listed = {each: _without_markers(each) for each in inner if each not in classed}
    kind = None
    if listed and read_as != "table":
        tables = [file for files in listed.values() for file in files if _is_table(file)]
        kind = read_as or kind_of_rows([f for each in listed for f in inner[each]], tables, source)
    if kind:
        strays += loose
    elif loose and (loose_kind := _kind_of_loose(loose, path, source)):
        add_rows(path, loose, root, loose_kind)
    as_tables = not (kind or shards)
    for each in found:
        if each in classed:
            add_rows(each, inner[each], each, "image")
        elif each in listed and kind:
            # Flat folders that a glob finds are the classes.
            is_flat = all(file.parent == each for file in inner[each])
            add_rows(each, inner[each], root if is_flat else each, kind)
        elif each in listed:
            shards |= dict.fromkeys(_tables_among(listed[each]))
            strays += [file for file in listed[each] if file not in shards]
            strays += _scratch_tables(inner[each], each)
        elif as_tables and "**" in path.parts and _in_scratch_folder(each, root):
            strays += _scratch_tables([each], root)
        elif as_tables:
            shards[each] = None
    if not shards:
        raise input_error(at, f"{shown_path(path)} holds no files")
    return [Shard(p, shown_path(p), at, part, rows) for p, rows in shards.items()], strays


def _kind_of_loose(files: list[Path], path: Path, source: DataSource) -> str | None:
    """With `read_as`, tables stay tables, whose columns of paths name files of that kind."""
    if source.read_as is None:
        is_lone = files == [path] and folders.kind_of(path) != "audio"
        return None if is_lone else kind_of_rows(files, files, source)
    kind = source.read_as.value
    lists_paths = all(reader_for(file) and folders.kind_of(file) != kind for file in files)
    return None if kind == "table" or lists_paths else kind


def _without_markers(folder: Path) -> list[Path]:
    """Spark and Hadoop leave _SUCCESS and _temporary/ beside the data."""
    inside = [file for file in files_in(folder) if not file.name.startswith("_")]
    return [file for file in inside if not _in_scratch_folder(file, folder)]


def _in_scratch_folder(file: Path, root: Path) -> bool:
    """`_year=2020` is a partition."""
    return any(name[0] == "_" and "=" not in name for name in file.parts[len(root.parts) : -1])


def _scratch_tables(files: Sequence[Path], root: Path) -> list[Path]:
    """They get a note, since the folder may be the user's own, with rows that are wanted."""
    return [file for file in files if _in_scratch_folder(file, root) and _is_table(file)]


def _is_table(file: Path) -> bool:
    """JSON is more often a note on the data beside it."""
    return bool(reader_for(file)) and not file.name.lower().endswith((".json", ".json.gz"))


def _tables_among(files: list[Path]) -> list[Path]:
    return [*filter(_is_table, files)] or [*filter(reader_for, files)] or files


def _paired(
    paths: Mapping[str, Located[Path]], source: DataSource
) -> tuple[list[Shard], tuple[Diagnostic, ...]]:
    columns: dict[str, Located[Files]] = {}
    notes: list[Diagnostic] = []
    for name, path in sorted(paths.items()):
        with _listing(path):
            files = [f for p in _matches(path) for f in (folders.walk(p) if p.is_dir() else [p])]
        kind = folders.commonest_kind(files) or (source.read_as and source.read_as.value)
        if not (kind and files):
            message = f"{shown_path(path.value)} holds no text, sound or image files"
            raise input_error(path.at, message, "For other suffixes, say which with `read_as`.")
        chosen = [f for f in folders.of_kind(files, kind) or files if not folders.is_notice(f)]
        columns[name] = Located(Files(kind, chosen), at=path.at)
        notes += _stray_notes(sorted({*files} - {*chosen}), path.at)
    rows, lacks = folders.pair(columns, bool(source.skip_broken and source.skip_broken.value))
    if any(each.severity == "error" for each in lacks):
        raise InputError(*lacks)
    origin = f"the source {source.name!r}"
    return [Shard(source.at.source.folder, origin, source.at, files=rows)], (*notes, *lacks)


def _matches(named: Located[Path]) -> list[Path]:
    if not (found := matches(path := named.value)):
        close = nearest(path.name, (sibling.name for sibling in path.parent.glob("*")))
        hint = f"Did you mean {close[0]!r}?" if close else "A path starts from the spec's folder."
        raise input_error(named.at, f"{shown_path(path)} does not exist", hint)
    return found


@contextmanager
def _listing(path: Located[Path]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_read(path.at, shown_path(path.value), error) from None


def _stray_notes(strays: Sequence[Path], at: Position) -> list[Diagnostic]:
    if not strays:
        return []
    names = listing((repr(shown_path(stray)) for stray in strays), most=3)
    message = f"skipped {counted(len(strays), 'stray file')}: {names}"
    return [Diagnostic(at, message, severity="note")]


def _refuse_overlap(shards: list[Shard]) -> None:
    parts: dict[Path | None, str | None] = {}
    for shard in shards:
        columns = shard.files.columns.values() if shard.files else ()
        rows = [file for files in columns for file in files.paths]
        for path in (shard.path and shard.path.resolve(), *rows):
            if (other := parts.setdefault(path, shard.part)) != shard.part:
                what = shown_path(path) if path and path in rows else shard.origin
                message = f"{what} is in the parts {other!r} and {shard.part!r}"
                raise input_error(shard.at, message, "Give each file to one part.")

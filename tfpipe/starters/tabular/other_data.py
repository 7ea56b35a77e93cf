"""Data that `init` writes no spec for. Each error gives the source to write by hand."""

from __future__ import annotations

import json
import re
from pathlib import Path

from tfpipe.data.readers import folders
from tfpipe.errors import cannot_read, input_error

_PHOTOS = re.compile(r"(?i)images?|imgs?|photos?|JPEGImages")
_MASKS = re.compile(r"(?i)masks?|annotations?|labels?|trimaps?|SegmentationClass")
_PLURALS = {"audio": "sounds", "text": "texts"}


def refuse_other_data(data: Path, written: str) -> None:
    """Lets a table pass, and a folder with one subfolder a class of photos."""
    try:
        found = _in_folder(data, written) if data.is_dir() else _in_file(data, written)
    except OSError as error:
        raise cannot_read(None, data, error) from None
    if found:
        what, hint = found
        message = f"{written} {what}, but init needs one table, or photos in a subfolder a class"
        raise input_error(None, message, hint)


def _in_file(file: Path, written: str) -> tuple[str, str] | None:
    if code := re.fullmatch(r"(.+\.py)(?::(\w+))?", written):
        source = f"{{python: {code[2] or 'FUNCTION'}}}"
        return "is Python code", (
            f"Save its rows as Parquet or CSV. Or write a spec with plugins: [{_quoted(code[1])}] "
            f"and the source {source}."
        )
    if file.is_file() and (kind := folders.kind_of(file)) in ("audio", "image"):
        return f"is one {'sound' if kind == 'audio' else kind}", ""
    return None


def _in_folder(folder: Path, written: str) -> tuple[str, str] | None:
    files, path = [*folders.walk(folder)], _quoted(written)
    if folders.has_image_classes(folder, files):
        names = sorted({file.relative_to(folder).parts[0] for file in files})
        photos, masks = (next(filter(kind.fullmatch, names), None) for kind in (_PHOTOS, _MASKS))
        if not (photos and masks):
            return None
        image, mask = (_quoted(f"{written.rstrip('/')}/{name}") for name in (photos, masks))
        return "holds photos and their annotations", (
            f"For masks, write a spec with the source {{path: {{image: {image}, mask: {mask}}}, "
            "inputs: {mask: {column: mask, pixels: labels}}}."
        )
    kind = folders.commonest_kind(files)
    if kind and 2 * len(folders.of_kind(files, kind)) < len(files):
        kind = None
    if kind == "image":
        return "holds photos, all in one folder", "Move each into a subfolder named as its class."
    if kind in _PLURALS:
        pad = ", inputs: {audio: {column: audio, pad: 0}}" if kind == "audio" else ""
        return f"holds {_PLURALS[kind]}", (
            f"Write a spec with the source {{path: {path}{pad}}}. "
            f"It has the column `{kind}`, and `label` if there are subfolders."
        )
    if Path(folder, "dataset_spec.pb").is_file():
        return None  # the reader of tables names this format
    return "is a folder", "Name one table in it. Then set the spec's `path` to the folder."


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)

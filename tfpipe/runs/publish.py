"""Copies a run's SavedModel into the next numbered folder, as TensorFlow Serving expects."""

from __future__ import annotations

import os
import shutil
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any

from tfpipe.errors import input_error, run_error, suggest
from tfpipe.files import sha256_of, write_atomically, writing
from tfpipe.runs.manifest import read_manifest
from tfpipe.runs.reader import StoredRun, status_of
from tfpipe.runs.record import to_text
from tfpipe.spec.hub import TOKENIZER

_MODEL = "saved_model"
_EXTRA = PurePosixPath("assets.extra")  # the SavedModel format's place for files beside the graph
NOTE = _EXTRA / "tfpipe.json"
_AGAIN = "Run the spec again, and publish that run."


@dataclass(frozen=True)
class Published:
    path: Path
    version: int
    note: dict[str, Any]


def publish(run: StoredRun, folder: Path, stage: str | None = None) -> Published:
    """`stage` is an export stage: by default, the last that wrote a SavedModel."""
    if (status := status_of(run)) != "succeeded":
        message = f"the run {run.path} did not succeed: its status is {status!r}"
        raise input_error(None, message, "Only a run that succeeded is published.")
    entry = _export_entry(run, stage)
    source = run.path / entry["name"]
    hashes = read_manifest(source).get("files", {})
    if f"{_MODEL}/saved_model.pb" not in hashes:
        raise input_error(None, f"{source} is missing, or not as the run left it", _AGAIN)
    _check_folder(folder, run)
    note = _note(run, entry)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # A server passes over a folder whose name is no number.
        with tempfile.TemporaryDirectory(prefix=".publishing-", dir=folder) as temporary:
            draft = Path(temporary, _MODEL)  # the temporary folder itself is closed to other users
            (draft / _EXTRA).mkdir(parents=True)
            for name, sha256 in hashes.items():
                if place := _place_of(PurePosixPath(name)):
                    _copy(source / name, draft / place, sha256)
            write_atomically(draft / NOTE, to_text(note))
            version = _rename_to_next(draft, folder)
    except OSError as error:
        message = f"{folder} cannot be written: {error.strerror or error}"
        raise run_error(None, message, "Nothing was published.") from error
    return Published(folder / str(version), version, note)


def _export_entry(run: StoredRun, stage: str | None) -> dict[str, Any]:
    entries = {
        entry["name"]: entry
        for entry in run.kept_stages
        if _MODEL in entry.get("export", {}).get("formats", ())
    }
    if not entries:
        hint = "Add an export stage with `formats: [saved_model]`, and run the spec again."
        raise input_error(None, f"the run {run.path} exported no SavedModel", hint)
    if stage is not None and stage not in entries:
        message = f"--stage names {stage!r}, which is no stage that exported a SavedModel"
        raise input_error(None, message, suggest(stage, entries, "stages"))
    return entries[stage or list(entries)[-1]]


def _check_folder(folder: Path, run: StoredRun) -> None:
    hint = "Name the folder that holds a model's versions, such as models/NAME."
    if folder.exists() and not folder.is_dir():
        raise input_error(None, f"{folder} is not a folder", hint)
    if (folder / "saved_model.pb").exists():
        raise input_error(None, f"{folder} is a SavedModel itself", hint)
    if folder.resolve().is_relative_to(run.path.resolve()):
        raise input_error(None, f"{folder} is in the run's own folder", hint)


def _note(run: StoredRun, entry: dict[str, Any]) -> dict[str, Any]:
    record = run.record
    return {
        "name": record["name"],
        "id": record.get("id"),
        "run": str(run.path.resolve()),
        "stage": entry["name"],
        "weights_sha256": entry["weights_sha256"],
        "git": record.get("git"),
        "metrics": {each["name"]: each["metrics"] for each in record["stages"] if each["metrics"]},
        "proofs": list(run.proofs(entry["name"])),
        "published": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def _place_of(name: PurePosixPath) -> PurePosixPath | None:
    """Where one of the stage's files goes, if it is the model's or a client needs it."""
    if name.is_relative_to(_MODEL):
        return name.relative_to(_MODEL)
    return _EXTRA / name if name.name.endswith(TOKENIZER) else None


def _copy(source: Path, target: Path, sha256: str) -> None:
    """The copy is what is hashed, so it is the proved file even if the run changes meanwhile."""
    if not source.is_file():
        raise input_error(None, f"{source} is missing", _AGAIN)
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as original, writing(target) as copy:
        shutil.copyfileobj(original, copy)
    if sha256_of(target) != sha256:
        raise input_error(None, f"{source} has changed since it was proved", _AGAIN)


def _rename_to_next(draft: Path, folder: Path) -> int:
    while True:
        target = folder / str(version := _latest_version(folder) + 1)
        try:
            draft.rename(target)
        except OSError:
            if not os.path.lexists(target):  # or else another process took that number first
                raise
        else:
            return version


def _latest_version(folder: Path) -> int:
    names = (path.name for path in folder.iterdir())
    return max((int(name) for name in names if name.isascii() and name.isdigit()), default=0)

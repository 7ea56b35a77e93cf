"""Reads a run's folder back. Nothing here writes, or needs the run's data or TensorFlow."""

from __future__ import annotations

import csv
import json
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfpipe.errors import InputError, Problems, TfpipeError, cannot_read, input_error
from tfpipe.runs.artifacts.tables import HISTORY, read_history
from tfpipe.runs.folder import BUILD, LOCK, NODES, RECORD, RUNS, SPEC, WEIGHTS, locked, read_json
from tfpipe.runs.manifest import MANIFEST
from tfpipe.runs.record import FORMAT
from tfpipe.spec.yaml.reader import read_file, read_source
from tfpipe.spec.yaml.tree import plain

if TYPE_CHECKING:
    import numpy.typing as npt

_AGAIN = "Restore it from a copy, or run the spec again."


@dataclass(frozen=True)
class StoredRun:
    """A stage that the run skipped has no files, whatever an earlier run left in its folder."""

    path: Path
    record: dict[str, Any] = field(repr=False)

    @cached_property
    def spec_text(self) -> str:
        return read_source(self.path / SPEC).text

    @cached_property
    def spec(self) -> dict[str, Any]:
        problems = Problems()
        tree = read_file(self.path / SPEC, problems)
        problems.raise_errors()
        return plain(tree)

    @property
    def kept_stages(self) -> list[dict[str, Any]]:
        """The record's entries for the stages whose files are this run's."""
        return [entry for entry in self.record["stages"] if self.has_files(entry["name"])]

    def history(self, stage: str) -> list[dict[str, float]]:
        """Empty if the stage has none."""
        if not self.has_files(stage):
            return []
        try:
            return read_history(self.path / stage)
        except (ValueError, TypeError, AttributeError, csv.Error):
            raise _damaged(self.path / stage / HISTORY, "it is not a table of numbers") from None

    def weights(self, stage: str) -> dict[str, npt.NDArray[Any]]:
        """The variables as `build` or that stage left them; empty if it stored none."""
        from tfpipe.runs.artifacts.npz import read_arrays  # NumPy, which a reused run does without

        path = self.path / stage / WEIGHTS
        if not self.has_files(stage) or not path.is_file():
            return {}
        try:
            return read_arrays(path)
        except Exception:  # zipfile and NumPy raise many kinds on a broken file
            raise _damaged(path, "it is not an archive of arrays") from None

    def overview(self) -> dict[str, Any] | None:
        """As `plan --json` has it, with the stages that have a folder."""
        if not (described := read_json(self.path / BUILD / NODES)):
            return None
        found = (self.manifest(entry["name"]).get("description") for entry in self.record["stages"])
        return {**described, "stages": [each for each in found if isinstance(each, dict)]}

    def proofs(self, stage: str) -> tuple[str, ...]:
        found = self.manifest(stage).get("proofs")
        return tuple(map(str, found)) if isinstance(found, list) else ()

    def manifest(self, stage: str) -> dict[str, Any]:
        return read_json(self.path / stage / MANIFEST) if self.has_files(stage) else {}

    def has_files(self, stage: str) -> bool:
        """A failed stage has a hash of its weights only if its folder was kept."""
        return stage == BUILD or any(
            entry["name"] == stage and entry["weights_sha256"] for entry in self.record["stages"]
        )


def open_run(path: Path) -> StoredRun:
    """`path` is a run's folder, or its `run.json`."""
    folder = path.parent if path.name == RECORD and not path.is_dir() else path
    file = folder / RECORD
    if not file.is_file():
        cause = f"it holds no {RECORD}" if folder.is_dir() else "it is not a folder"
        message = f"{path} is not a run: {cause}" if path.exists() else f"{path} does not exist"
        raise input_error(None, message, "Name a run's folder; `tfpipe runs` lists them.")
    try:
        record = json.loads(file.read_bytes())
    except OSError as error:
        raise cannot_read(None, file, error) from None
    except (ValueError, RecursionError):
        raise _damaged(file, "it is not JSON") from None
    if not isinstance(record, dict) or type(record.get("format")) is not int:
        raise input_error(None, f"{file} is not the record of a run: it has no `format`")
    if record["format"] > FORMAT:
        message = f"{file} has format {record['format']}, and this tfpipe reads up to {FORMAT}"
        raise input_error(None, message, "Upgrade tfpipe.")
    if fault := _fault(record):
        raise _damaged(file, fault)
    return StoredRun(folder, record)


def find_runs(
    root: Path = RUNS, damaged: Callable[[InputError], None] = lambda error: None
) -> list[StoredRun]:
    """Those in `root/NAME/ID` and in `root/NAME` that open, the one started last first."""
    found = []
    for file in (*root.glob(f"*/{RECORD}"), *root.glob(f"*/*/{RECORD}")):
        try:
            run = open_run(file)
            found.append(((str(run.record.get("started", "")), file.stat().st_mtime_ns), run))
        except InputError as error:
            damaged(error)
        except OSError:
            continue  # it was removed meanwhile
    return [run for _, run in sorted(found, key=lambda pair: pair[0], reverse=True)]


def _fault(record: dict[str, Any]) -> str:
    """The first field that a reader could not use. Full validation would slow every listing."""
    if name := _mistyped_field(record, name=str, status=str, stages=list):
        return f"`{name}` is missing or of the wrong type"
    if not isinstance(record.get("seed", {}), dict):
        return "`seed` is of the wrong type"
    for number, entry in enumerate(record["stages"], 1):
        if not isinstance(entry, dict):
            return f"stage {number} is not an object"
        kinds = {"seconds": int | float, "metrics": dict, "weights_sha256": str | None}
        if name := _mistyped_field(entry, name=str, type=str, status=str, **kinds):
            return f"`{name}` of stage {number} is missing or of the wrong type"
        if not all(isinstance(value, int | float | None) for value in entry["metrics"].values()):
            return f"a metric of stage {number} is not a number"
        if entry["name"] in ("", "..") or Path(entry["name"]).name != entry["name"]:
            return f"the name of stage {number} is not that of a folder in the run"
    return ""


def _mistyped_field(entry: dict[str, Any], /, **kinds: Any) -> str:
    return next((k for k, kind in kinds.items() if not isinstance(entry.get(k, ...), kind)), "")


def _damaged(path: Path, cause: str) -> InputError:
    return input_error(None, f"{path} is damaged: {cause}", _AGAIN)


def status_of(run: StoredRun) -> str:
    """The record's, but `killed` where it says `running` and no process holds the lock."""
    status: str = run.record["status"]
    if status != "running":
        return status
    try:
        with locked(run.path) if (run.path / LOCK).exists() else nullcontext():
            latest: str = read_json(run.path / RECORD).get("status", status)
    except (TfpipeError, OSError):
        return status
    return "killed" if latest == "running" else latest

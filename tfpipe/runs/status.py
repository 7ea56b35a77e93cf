"""Tells a run that is still going from one whose process has died."""

from __future__ import annotations

from contextlib import nullcontext

from tfpipe.errors import InputError
from tfpipe.runs.folder import RECORD, read_json
from tfpipe.runs.lock import LOCK, locked
from tfpipe.runs.stored import StoredRun


def status_of(run: StoredRun) -> str:
    """The record's, but `killed` where it says `running` and no process holds the lock."""
    status: str = run.record["status"]
    if status != "running":
        return status
    try:
        with locked(run.path) if (run.path / LOCK).exists() else nullcontext():
            latest: str = read_json(run.path / RECORD).get("status", status)
    except (InputError, OSError):
        return status
    return "killed" if latest == "running" else latest

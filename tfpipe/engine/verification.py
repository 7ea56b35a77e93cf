"""Runs a stored run again, from nothing but its own spec, and compares the two."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfpipe import events
from tfpipe.engine.execution import Execution
from tfpipe.engine.interrupts import interrupting_on_sigterm
from tfpipe.errors import RunError, input_error
from tfpipe.graph import Plan, load_plan
from tfpipe.runs.compare.result_diff import Change, Difference, changes, differences
from tfpipe.runs.folder import BUILD, SPEC, WEIGHTS
from tfpipe.runs.reader import StoredRun, open_run
from tfpipe.spec import Override


@dataclass(frozen=True)
class Verdict:
    stages: tuple[str, ...]  # those that were compared, `build` first
    differences: tuple[Difference, ...]  # the earliest first
    changes: tuple[Change, ...]
    failure: str | None  # why the rerun failed where the run did not


def verify(run: StoredRun, listener: events.Listener = lambda event: None) -> Verdict:
    reached = [entry for entry in run.record["stages"] if _has_result(entry)]
    names = [entry["name"] for entry in reached]
    plan = _plan(run, names)
    failure = None
    with tempfile.TemporaryDirectory(prefix="tfpipe-verify-") as folder, interrupting_on_sigterm():
        execution = Execution(plan, listener, out=Path(folder), fresh=True)
        try:
            execution.run(plan.stages[: len(names)])
        except RunError as error:
            # A stage's failure is a result to compare; a full disk is not.
            failed = [s.name for s in execution.record.stages.values() if s.status == "failed"]
            if not failed or isinstance(error.__cause__, OSError):
                raise
            if reached[names.index(failed[0])]["status"] != "failed":
                failure = str(error)
            names = names[: names.index(failed[0]) + 1]
        rerun, stages = open_run(Path(folder)), (BUILD, *names)
        found = tuple(each for stage in stages for each in differences(run, rerun, stage))
    return Verdict(stages, found, tuple(changes(run.record, rerun.record)), failure)


def _has_result(entry: dict[str, Any]) -> bool:
    """A stage that missed an `expect` or diverged has one; one that was interrupted has not."""
    if entry["status"] == "failed":
        return bool(entry["metrics"] or entry["weights_sha256"])
    return entry["status"] != "skipped"


def _plan(run: StoredRun, names: list[str]) -> Plan:
    if not names and not (run.path / BUILD / WEIGHTS).is_file():
        message = f"{run.path} has no result to verify: it ended before its graph was built"
        raise input_error(None, message, "Run its spec again.")
    threads = run.record.get("seed", {}).get("threads")
    plan = load_plan(run.path / SPEC, [Override.of("seed.threads", threads)] if threads else [])
    if [stage.name for stage in plan.spec.stages[: len(names)]] != names:
        message = f"{run.path / SPEC} does not have the stages that the run recorded"
        raise input_error(None, message, "Restore the file as the run wrote it.")
    return plan

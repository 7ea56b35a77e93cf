"""Turns events into calls of MLflow's client, and keeps those that a server was not there for."""

from __future__ import annotations

import getpass
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tfpipe import events
from tfpipe.report import page
from tfpipe.runs.artifacts.tables import read_history
from tfpipe.runs.folder import RECORD, REPORT, SPEC, read_json
from tfpipe.runs.reader import StoredRun
from tfpipe.runs.record import to_text
from tfpipe.tracking.tracker import Abandoned, Begun, Closed

# MLflow's own defaults wait minutes for a server that is down. It reads some on import.
_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_UPLOAD_TIMEOUT = os.environ.get(_TIMEOUT, "120")
os.environ.setdefault(_TIMEOUT, "5")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_UV_AUTO_DETECT", "false")  # the model's needs are not the project's

import mlflow  # noqa: E402
import mlflow.store.db.utils  # noqa: E402
from mlflow.entities import LoggedModelOutput, Metric, Param, RunTag  # noqa: E402

from tfpipe.tracking.model import saved_as_model  # noqa: E402

mlflow.store.db.utils.MAX_RETRY_COUNT = 1  # no public setting shortens the wait for a database

_SECONDS_BETWEEN_TRIES = 30
_SECONDS_BEFORE_LAST_TRY = 3
_SECONDS_FOR_A_CALL = 60  # the first one may create a database
_SLOWEST_UPLOAD = 250_000  # bytes a second
_BATCH = 1000
_STATUS = {"succeeded": "FINISHED", "interrupted": "KILLED"}


@dataclass
class _Run:
    path: Path = Path()
    id: str = ""  # MLflow's, once it has answered
    stage: str = ""
    has_rows: bool = False
    is_open: bool = True
    unsent: list[Metric] = field(default_factory=list)
    model_ids: dict[str, str] = field(default_factory=dict)


class Writer:
    """`allow` is told how many seconds the work that begins may take."""

    def __init__(
        self, sweep: bool, warn: Callable[[str], None], allow: Callable[[float], None]
    ) -> None:
        self.is_closed = False
        self._warn, self._allow = warn, allow
        self._parent = _Run() if sweep else None
        self._runs: dict[Path | None, _Run] = {}
        self._calls: deque[Callable[[], object]] = deque()
        self._failed_at: float | None = None

    def add(self, trial: Path | None, seconds: float, event: object) -> None:
        now = int(seconds * 1000)
        match event:
            case Begun(started, params, name, spec):
                if self._parent and not self._runs:
                    self._later(self._create, self._parent, started.name, "sweep", spec, now)
                run = self._runs[trial] = _Run(started.path)
                self._later(self._create, run, started.name, name, spec, now)
                self._later(self._log_params, run, params)
            case events.StageStarted():
                self._runs[trial].stage, self._runs[trial].has_rows = event.name, False
            case events.Measured():
                self._add_rows(self._runs[trial], [event.row], now)
            case events.StageFinished():
                self._finish_stage(self._runs[trial], event, now)
            case events.RunFinished():
                status = _STATUS.get(event.record["status"], "FAILED")
                self._finish(self._runs[trial], dict(event.record), status, now)
            case Abandoned(status) if trial in self._runs and self._runs[trial].is_open:
                run = self._runs[trial]
                self._finish(run, read_json(run.path / RECORD), status, now)
            case Closed(status):
                self.is_closed = True
                for run in self._runs.values():
                    self._end(run, "KILLED" if status == "KILLED" else "FAILED", now)
                if self._parent:
                    self._end(self._parent, status, now)

    def flush(self) -> None:
        """Makes the calls in order, up to one that may succeed if it is tried again."""
        pause = _SECONDS_BEFORE_LAST_TRY if self.is_closed else _SECONDS_BETWEEN_TRIES
        if self._failed_at and time.monotonic() < self._failed_at + pause:
            return
        while self._calls:
            self._allow(_SECONDS_FOR_A_CALL)
            try:
                self._calls[0]()
            except Exception as error:
                if self._is_outage(error):
                    if not self._failed_at:
                        where = mlflow.get_tracking_uri()
                        self._warn(f"MLflow at {where} cannot be logged to: {_cause(error)}")
                    self._failed_at = time.monotonic()
                    return
                self._warn(f"a part of the run is not logged to MLflow: {error}")
            self._calls.popleft()
            self._failed_at = None

    def _later(self, call: Callable[..., object], *arguments: object) -> None:
        self._calls.append(partial(call, *arguments))

    def _is_outage(self, error: Exception) -> bool:
        """Whether the store is down. If not, the call is at fault, and must not hold up others."""
        known = next((run.id for run in self._runs.values() if run.id), None)
        if not known or any(isinstance(each, TimeoutError) for each in _chain(error)):
            return True
        try:
            self._client.get_run(known)
        except Exception:
            return True
        return False

    def _finish(self, run: _Run, record: dict[str, Any], status: str, now: int) -> None:
        if record:
            self._later(self._log_record, run, record)
            self._later(self._log_report, run, record)
        self._end(run, status, now)

    def _finish_stage(self, run: _Run, event: events.StageFinished, now: int) -> None:
        record = event.record
        # Reused stages and SciPy fits emit no rows. With no weights, a history is an earlier run's.
        if not run.has_rows and record["weights_sha256"]:
            self._add_rows(run, read_history(run.path / run.stage), now)
        self._add_metrics(run, f"{run.stage}.", record["metrics"], record.get("steps", 0), now)
        if "export" in record and record["status"] != "failed":
            self._later(self._log_export, run, event)

    def _add_rows(self, run: _Run, rows: Sequence[Mapping[str, float]], now: int) -> None:
        for row in rows:
            run.has_rows = True
            values = {name: value for name, value in row.items() if name != "step"}
            self._add_metrics(run, f"{run.stage}/", values, int(row["step"]), now)

    def _add_metrics(
        self, run: _Run, prefix: str, values: Mapping[str, float | None], step: int, now: int
    ) -> None:
        if not run.unsent:
            self._later(self._log_metrics, run)
        for name, value in values.items():
            if value is not None:
                run.unsent.append(Metric(_key(prefix + name), float(value), now, step))

    def _end(self, run: _Run, status: str, now: int) -> None:
        if run.is_open:
            run.is_open = False
            self._later(lambda: self._client.set_terminated(run.id, status, now))

    @cached_property
    def _client(self) -> Any:
        return mlflow.MlflowClient()

    def _experiment(self, pipeline: str) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (given := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return given
        return mlflow.set_experiment(name or pipeline).experiment_id

    def _create(self, run: _Run, pipeline: str, name: str, spec: Path, now: int) -> None:
        parent = None if run is self._parent else self._parent
        if not parent and (given := os.environ.get("MLFLOW_RUN_ID")):
            run.id = self._client.get_run(given).info.run_id
            return
        if parent:
            experiment = self._client.get_run(parent.id).info.experiment_id
        else:
            experiment = self._experiment(pipeline)
        tags = {"mlflow.source.name": str(spec), "mlflow.source.type": "LOCAL"}
        with suppress(KeyError, OSError, ImportError):  # a container's user may have no name
            tags["mlflow.user"] = getpass.getuser()
        if parent:
            tags["mlflow.parentRunId"] = parent.id
        run.id = self._client.create_run(experiment, now, tags, name[:250]).info.run_id

    def _log_params(self, run: _Run, params: Mapping[str, str]) -> None:
        by_key = {_key(path): value for path, value in params.items()}
        self._client.log_batch(run.id, params=[Param(*pair) for pair in by_key.items()])

    def _log_metrics(self, run: _Run) -> None:
        while run.unsent:
            self._allow(_SECONDS_FOR_A_CALL)
            try:
                self._client.log_batch(run.id, metrics=run.unsent[:_BATCH])
            except Exception as error:
                if not self._is_outage(error):
                    run.unsent.clear()
                raise
            del run.unsent[:_BATCH]

    def _log_record(self, run: _Run, record: dict[str, Any]) -> None:
        tags = {"tfpipe.id": record["id"], "tfpipe.path": str(run.path.resolve())}
        if git := record.get("git"):
            tags["mlflow.source.git.commit"] = git["commit"]
        self._client.log_batch(run.id, tags=[RunTag(*pair) for pair in tags.items()])
        self._client.log_text(run.id, to_text(record), RECORD)
        self._client.log_artifact(run.id, str(run.path / SPEC))

    def _log_report(self, run: _Run, record: dict[str, Any]) -> None:
        self._client.log_text(run.id, page([StoredRun(run.path, record)]), REPORT)

    def _log_export(self, run: _Run, event: events.StageFinished) -> None:
        stage, formats = event.record["name"], event.record["export"]["formats"]
        size = sum(written["bytes"] for written in formats.values())
        self._allow(2 * _SECONDS_FOR_A_CALL + size / _SLOWEST_UPLOAD)
        experiment = self._client.get_run(run.id).info.experiment_id
        with ExitStack() as stack:
            try:
                folder = stack.enter_context(saved_as_model(event.files, formats, run.id))
            except Exception as error:
                self._warn(f"the stage {stage!r} is logged as files, not as a model: {error}")
                for file in event.files:
                    self._upload(self._client.log_artifact, run.id, str(file), stage)
                return
            if stage not in run.model_ids:  # else this is a second try
                name = re.sub(r"[^\w-]", "_", stage)
                model = self._client.create_logged_model(experiment, name, source_run_id=run.id)
                run.model_ids[stage] = model.model_id
            model_id = run.model_ids[stage]
            self._upload(self._client.log_model_artifacts, model_id, str(folder))
        self._client.finalize_logged_model(model_id, "READY")
        self._client.log_outputs(run.id, [LoggedModelOutput(model_id, step=0)])

    @staticmethod
    def _upload(call: Callable[..., object], *arguments: str) -> None:
        """A server that has just answered may be slow to store a large file."""
        usual, os.environ[_TIMEOUT] = os.environ[_TIMEOUT], _UPLOAD_TIMEOUT
        try:
            call(*arguments)
        finally:
            os.environ[_TIMEOUT] = usual


def _key(name: str) -> str:
    """MLflow allows few characters in the name of a param or a metric."""
    return re.sub(r"[^/\w.\- ]", "_", name)[:250]


def _cause(error: BaseException) -> str:
    """The system's own words, if they lie under the HTTP libraries'."""
    for inner in _chain(error):
        if isinstance(inner, TimeoutError):
            return "it does not answer"
        if isinstance(inner, OSError) and inner.strerror:
            return inner.strerror
    return str(error)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__

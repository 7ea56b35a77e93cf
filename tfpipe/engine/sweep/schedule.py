"""Hands trials to workers so that no two compute the same stage, or use the same folder."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from tfpipe import events
from tfpipe.engine.interrupts import interrupting_on_sigterm
from tfpipe.engine.sweep.grid import Trial
from tfpipe.engine.sweep.worker import Ended, Job, Worker
from tfpipe.errors import Diagnostic


@dataclass
class Outcome:
    stages: dict[str, Mapping[str, Any]] = field(default_factory=dict)  # as in `run.json`
    errors: tuple[Diagnostic, ...] = ()


@dataclass
class Schedule:
    trials: Sequence[Trial]
    jobs: int
    fresh: bool
    listener: Callable[[Trial, events.Event | Ended], None]
    _outcomes: dict[Path, Outcome] = field(default_factory=dict)
    _workers: list[Worker] = field(default_factory=list)
    _busy: dict[Worker, Trial] = field(default_factory=dict)
    _done: set[str] = field(default_factory=set)  # of the trials' `work`
    _runs_by_stage: dict[str, list[Path]] = field(default_factory=dict)

    def run(self) -> list[Outcome]:
        """One for each trial. Trials with the same ID are one run."""
        with interrupting_on_sigterm():
            try:
                while self._start_trials():
                    ready = wait([worker.pipe for worker in self._busy])
                    for worker in [worker for worker in self._busy if worker.pipe in ready]:
                        self._receive(worker)
            finally:
                self._stop(self._workers)
        return [self._outcomes[trial.folder] for trial in self.trials]

    def _start_trials(self) -> bool:
        """Starts what can start. False when nothing is left."""
        for trial in self.trials:
            if len(self._busy) < self.jobs and self._may_start(trial):
                self._outcomes[trial.folder] = Outcome()
                worker = self._idle_worker(trial.threads)
                self._busy[worker] = trial
                only_from = self._runs_by_stage if self.fresh else None
                worker.begin(
                    Job(trial.plan.loaded.path, trial.overrides, len(trial.stages), only_from)
                )
        return bool(self._busy)

    def _may_start(self, trial: Trial) -> bool:
        promised = {work for other in self._busy.values() for work in other.work.values()}
        awaited = (promised - self._done).intersection(trial.work.values())
        return trial.folder not in self._outcomes and not awaited

    def _idle_worker(self, threads: int) -> Worker:
        idle = [worker for worker in self._workers if worker not in self._busy]
        for worker in idle:
            if worker.threads == threads and worker.is_alive:
                return worker
        if len(self._workers) == self.jobs:
            self._stop(idle[:1])
            self._workers.remove(idle[0])
        self._workers.append(Worker(threads))
        return self._workers[-1]

    def _receive(self, worker: Worker) -> None:
        trial, message = self._busy[worker], worker.receive()
        outcome = self._outcomes[trial.folder]
        match message:
            case events.StageFinished(record):
                outcome.stages[record["name"]] = record
                if record["status"] != "failed":
                    self._done.add(trial.work[record["name"]])
                    self._runs_by_stage.setdefault(record["name"], []).append(trial.folder)
            case Ended(errors):
                outcome.errors = errors
                del self._busy[worker]
        self.listener(trial, message)

    @staticmethod
    def _stop(workers: Sequence[Worker]) -> None:
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.join()

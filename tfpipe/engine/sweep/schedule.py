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
from tfpipe.engine.sweep.hopeless import Cutoff
from tfpipe.engine.sweep.worker import Ended, Job, Stop, Worker
from tfpipe.errors import Diagnostic
from tfpipe.gpus import visible_gpus


@dataclass
class Outcome:
    stages: dict[str, Mapping[str, Any]] = field(default_factory=dict)  # as in `run.json`
    errors: tuple[Diagnostic, ...] = ()
    stop: Stop | None = None

    @property
    def status(self) -> str:
        return "failed" if self.errors else "stopped" if self.stop else "succeeded"

    def has_finished(self, stage: str) -> bool:
        return stage in self.stages and self.stages[stage]["status"] != "failed"


@dataclass
class Schedule:
    trials: list[Trial]
    jobs: int
    fresh: bool
    listener: Callable[[Trial, events.Event | Ended], None]
    cutoffs: Callable[[Trial, Sequence[tuple[Trial, Outcome]]], Mapping[str, Cutoff]] | None = None
    ended: dict[Path, Outcome] = field(default_factory=dict)
    _running: dict[Path, Outcome] = field(default_factory=dict)
    _workers: list[Worker] = field(default_factory=list)
    _busy: dict[Worker, Trial] = field(default_factory=dict)
    _done: set[str] = field(default_factory=set)  # of the trials' `work`
    _runs_by_stage: dict[str, list[Path]] = field(default_factory=dict)

    def run(self, more: Callable[[], Sequence[Trial]] = tuple) -> list[Outcome]:
        """One for each trial. Trials with the same ID are one run.

        `more` is asked for further trials only when a worker would be idle without them.
        """
        with interrupting_on_sigterm():
            try:
                while self._start_trials(more):
                    ready = wait([worker.pipe for worker in self._busy])
                    for worker in [worker for worker in self._busy if worker.pipe in ready]:
                        self._receive(worker)
            finally:
                self._stop(self._workers)
        return [self.ended[trial.folder] for trial in self.trials]

    def _start_trials(self, more: Callable[[], Sequence[Trial]]) -> bool:
        """Starts what can start. False when nothing is left."""
        while self._unfinished() < self.jobs and (added := more()):
            self.trials += added
        for trial in self.trials:
            if len(self._busy) < self.jobs and self._may_start(trial):
                self._running[trial.folder] = Outcome()
                worker = self._idle_worker(trial)
                self._busy[worker] = trial
                worker.begin(self._job(trial))
        return bool(self._busy)

    def _unfinished(self) -> int:
        return len({trial.folder for trial in self.trials} - self.ended.keys())

    def _job(self, trial: Trial) -> Job:
        only_from = self._runs_by_stage if self.fresh else None
        ended = [(t, self.ended[t.folder]) for t in self.trials if t.folder in self.ended]
        cutoffs = self.cutoffs(trial, ended) if self.cutoffs else {}
        return Job(
            trial.plan.loaded.snapshot, trial.overrides, len(trial.stages), only_from, cutoffs
        )

    def _may_start(self, trial: Trial) -> bool:
        promised = {work for other in self._busy.values() for work in other.work.values()}
        awaited = (promised - self._done).intersection(trial.work.values())
        return not (awaited or trial.folder in self._running or trial.folder in self.ended)

    def _idle_worker(self, trial: Trial) -> Worker:
        cards = _cards_for(trial) if self.jobs > 1 else [None]
        idle = [worker for worker in self._workers if worker not in self._busy]
        for worker in idle:
            if worker.threads == trial.threads and worker.gpu in cards and worker.is_alive:
                return worker
        if len(self._workers) == self.jobs:
            self._stop(idle[:1])
            self._workers.remove(idle[0])
        taken = [worker.gpu for worker in self._workers]
        self._workers.append(Worker(trial.threads, min(cards, key=taken.count)))
        return self._workers[-1]

    def _receive(self, worker: Worker) -> None:
        trial, message = self._busy[worker], worker.receive()
        outcome = self._running[trial.folder]
        match message:
            case events.StageFinished(record):
                outcome.stages[record["name"]] = record
                if record["status"] != "failed":
                    self._done.add(trial.work[record["name"]])
                    self._runs_by_stage.setdefault(record["name"], []).append(trial.folder)
            case Ended(errors, stop):
                outcome.errors, outcome.stop = errors, stop
                self.ended[trial.folder] = self._running.pop(trial.folder)
                del self._busy[worker]
        self.listener(trial, message)

    @staticmethod
    def _stop(workers: Sequence[Worker]) -> None:
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.join()


def _cards_for(trial: Trial) -> Sequence[str | None]:
    """The GPUs that its worker may be given. None stands for all, which replicas need."""
    cards = [] if trial.plan.spec.runtime.distribute else [gpu.id for gpu in visible_gpus()]
    return cards or [None]

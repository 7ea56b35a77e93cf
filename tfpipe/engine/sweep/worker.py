"""A process that runs trials one after another, so that a crash costs only one of them."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

from tfpipe import events, gpus
from tfpipe.engine.execution import Execution
from tfpipe.engine.interrupts import interrupting_on_sigterm
from tfpipe.engine.sweep.hopeless import Cutoff
from tfpipe.errors import Diagnostic, TfpipeError
from tfpipe.graph import load_plan
from tfpipe.runs.cache.lookup import Finished, StageCache
from tfpipe.runs.cache.stage_keys import Key
from tfpipe.spec import Override, SpecSnapshot

_REPORTED = (
    events.Noted,
    events.RunStarted,
    events.StageStarted,
    events.Measured,
    events.StageFinished,
    events.RunFinished,
)
_TERMINATE_KILLS = sys.platform == "win32"  # at once, with no signal to handle


@dataclass(frozen=True)
class Job:
    spec: SpecSnapshot
    overrides: Sequence[Override]
    stage_count: int
    only_from: Mapping[str, Sequence[Path]] | None  # by stage, the runs to reuse; None for any
    cutoffs: Mapping[str, Cutoff] = field(default_factory=dict)  # by stage


@dataclass(frozen=True)
class Stop:
    """Where a hopeless trial ended."""

    stage: str
    metric: str
    step: int
    steps: int


@dataclass(frozen=True)
class Ended:
    errors: tuple[Diagnostic, ...] = ()
    stop: Stop | None = None


class Worker:
    """TensorFlow fixes its thread count once, so a worker takes only trials with `threads`.

    It sees only the card `gpu`, or all of them if that is None.
    """

    def __init__(self, threads: int, gpu: str | None = None) -> None:
        self.threads, self.gpu = threads, gpu
        context = multiprocessing.get_context("spawn")  # TensorFlow does not survive a fork
        self.pipe, theirs = context.Pipe()
        stops, self._stops = context.Pipe(duplex=False)
        self._process = context.Process(target=_serve, args=(theirs, stops, gpu))
        self._process.start()
        theirs.close()
        stops.close()

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def begin(self, job: Job) -> None:
        with suppress(OSError):  # it has died, which `receive` will report
            self.pipe.send(job)

    def receive(self) -> events.Event | Ended:
        try:
            message: events.Event | Ended = self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            code = self._process.exitcode or 0
            how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"status {code}"
            return Ended((Diagnostic(None, f"its process ended with {how}"),))
        return message

    def stop(self) -> None:
        """A stage that is training saves a checkpoint first."""
        if _TERMINATE_KILLS:
            with suppress(OSError):  # it has ended already
                self._stops.send(None)
        else:
            self._process.terminate()

    def join(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:  # or its last messages could fill the pipe
                    self.pipe.recv_bytes()
        finally:
            self._process.kill()  # still there only after a second Ctrl-C
            self._process.join()
            self.pipe.close()
            self._stops.close()


def _await_stop(stops: Connection) -> None:
    with suppress(EOFError, OSError):
        stops.recv()
        signal.raise_signal(signal.SIGTERM)


def _serve(pipe: Connection, stops: Connection, gpu: str | None) -> None:
    if gpu:
        os.environ[gpus.VISIBLE] = gpu
    # Ctrl-C reaches every process. The sweep passes it on, and twice would spoil the checkpoint.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_await_stop, args=(stops,), daemon=True).start()
    os.dup2(2, 1)  # what a library or a plugin prints is not a result
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            pipe.send(_ended(pipe.recv(), pipe))


def _ended(job: Job, pipe: Connection) -> Ended:
    try:
        _run(job, pipe)
    except _Hopeless as hopeless:
        return Ended(stop=hopeless.args[0])
    except TfpipeError as error:
        return Ended(error.diagnostics)
    return Ended()


def _run(job: Job, pipe: Connection) -> None:
    watch, sweep = _Watch(job.cutoffs), multiprocessing.parent_process()

    def report(event: events.Event) -> None:
        if isinstance(event, _REPORTED) and not watch.has_stopped:  # or it would read as a failure
            pipe.send(event)
        watch(event)
        if isinstance(event, events.Progress) and sweep and not sweep.is_alive():
            raise KeyboardInterrupt  # or it would keep the run locked when the sweep resumes

    plan = load_plan(job.spec, job.overrides)
    with interrupting_on_sigterm():
        execution = Execution(plan, report)
        if job.only_from is not None:
            execution.stage_cache = _FreshStageCache(job.only_from)
        execution.run(plan.stages[: job.stage_count])


class _Hopeless(KeyboardInterrupt):
    """Ends a run as Ctrl-C does, with a checkpoint from which `tfpipe run` can go on."""


class _Watch:
    def __init__(self, cutoffs: Mapping[str, Cutoff]) -> None:
        self.has_stopped = False
        self._cutoffs = cutoffs
        self._stage, self._steps = "", 0
        self._history: list[Mapping[str, float]] = []

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.StageStarted(name):
                self._stage, self._history = name, []
            case events.TrainingStarted(steps):
                self._steps = steps
            case events.Measured(row) if cutoff := self._cutoffs.get(self._stage):
                self._history.append(row)
                if row["step"] < self._steps and cutoff.is_hopeless(self._history, self._steps):
                    self.has_stopped = True
                    raise _Hopeless(Stop(self._stage, cutoff.metric, int(row["step"]), self._steps))


class _FreshStageCache(StageCache):
    """Only the stages that this sweep has computed, though their folders hold older ones too."""

    def __init__(self, runs_by_stage: Mapping[str, Sequence[Path]]) -> None:
        super().__init__([], lambda note: None)
        self._caches = {
            stage: StageCache(runs, self._note) for stage, runs in runs_by_stage.items()
        }

    def find(self, stage: str, key: Key) -> Finished | None:
        return self._caches[stage].find(stage, key) if stage in self._caches else None

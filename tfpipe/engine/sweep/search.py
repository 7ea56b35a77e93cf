"""A search: draws settings as the results come, and notes them so that it can resume."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tfpipe.engine.sweep.grid import Trial, every_trial, trials_of
from tfpipe.engine.sweep.ranking import SEED, Goal, summary
from tfpipe.engine.sweep.schedule import Outcome, Schedule
from tfpipe.engine.sweep.space import Dimension, Observation, Range
from tfpipe.engine.sweep.worker import Stop
from tfpipe.errors import Diagnostic, InputError, input_error
from tfpipe.files import write_atomically
from tfpipe.runs.cache.digest import ID_LENGTH, digest
from tfpipe.runs.folder import RECORD, read_json
from tfpipe.runs.record import RESULTS_REVISION
from tfpipe.spec import Override, SpecSnapshot

JOURNALS = ".searches"  # beside the runs of a name


@dataclass(frozen=True)
class Space:
    """Each setting of the dimensions is tried with every combination of the axes."""

    spec: SpecSnapshot
    fixed: Sequence[Override]
    dimensions: Sequence[Dimension]
    axes: Sequence[Sequence[Override]]
    until: str | None

    def trials(self, drawn: Sequence[float]) -> list[Trial]:
        return trials_of(self.spec, self.fixed, self._axes(drawn), self.until)

    def probes(self) -> list[Trial]:
        """Trials at the edges, which find mistakes before anything runs. They are not run."""
        for dimension in self.dimensions:
            if dimension.override(0).path == SEED:
                hint = f"To average over seeds, add `--over {SEED}=0,1,2`."
                raise input_error(dimension.keys[0].at, "a seed is not worth searching for", hint)
        first = [dimension.probes[0] for dimension in self.dimensions]
        settings = dict.fromkeys(
            (*first[:index], probe, *first[index + 1 :])
            for index, dimension in enumerate(self.dimensions)
            for probe in dimension.probes
        )
        return every_trial(self.spec, self.fixed, list(map(self._axes, settings)), self.until)

    def _axes(self, drawn: Sequence[float]) -> list[Sequence[Override]]:
        pairs = zip(self.dimensions, drawn, strict=True)
        return [*([dimension.override(value)] for dimension, value in pairs), *self.axes]


@dataclass(frozen=True)
class Limits:
    settings: int | None
    minutes: float | None


class Search:
    """The journal holds the settings and the stopped trials. Scores come from the stage cache."""

    def __init__(
        self,
        space: Space,
        probes: Sequence[Trial],
        goal: Goal,
        limits: Limits,
        schedule: Schedule,
        note: Callable[[Diagnostic], None],
    ) -> None:
        self._space, self._goal, self._limits = space, goal, limits
        self._schedule, self._note = schedule, note
        self._seed = probes[0].plan.spec.seed.value
        self._began = time.monotonic()
        self._tried: list[tuple[list[float], list[Trial]]] = []
        self._is_exhausted = False
        identity = [
            [[json.dumps(t.values), t.folder.name, len(t.stages)] for t in probes],
            [each.kind if isinstance(each, Range) else "" for each in space.dimensions],
            [str(goal), goal.mode, schedule.cutoffs is not None, RESULTS_REVISION],
        ]
        self._journal = probes[0].folder.parent / JOURNALS / f"{digest(identity)[:ID_LENGTH]}.json"
        self._settings: list[list[float]] = []
        self._stopped: dict[str, Any] = {}
        if not schedule.fresh:
            self._read_journal()

    def run(self) -> list[Outcome]:
        outcomes = self._schedule.run(self._more)
        if not outcomes:
            raise input_error(None, "no setting that was drawn gives a valid spec")
        return outcomes

    def _more(self) -> list[Trial]:
        """The next setting's trials. Empty when the search is over."""
        self._write_journal()
        while drawn := self._next_setting():
            trials = self._valid_trials(drawn)
            self._tried.append((drawn, trials))
            for trial in trials:
                self._restore_if_stopped(trial)
            if trials:
                return trials
        return []

    def _next_setting(self) -> list[float]:
        count, minutes = len(self._tried), self._limits.minutes
        if count == self._limits.settings or self._is_exhausted:
            return []
        if count < len(self._settings):
            return self._settings[count]
        if count and minutes and time.monotonic() - self._began > minutes * 60:
            return []
        from tfpipe.engine.sweep.sampler import draw  # Optuna is an extra

        seen = [self._observation(*pair) for pair in self._tried]
        if drawn := draw(self._space.dimensions, seen, self._seed):
            self._settings.append(drawn)
            self._write_journal()
        else:
            self._is_exhausted = True
            self._note(Diagnostic(None, "no setting is left to try", severity="note"))
        return drawn

    def _valid_trials(self, drawn: Sequence[float]) -> list[Trial]:
        """Values that pass one by one may still not go together."""
        try:
            return self._space.trials(drawn)
        except InputError as error:
            first = next(each for each in error.diagnostics if each.severity == "error")
            message = f"setting {len(self._tried) + 1} is left out: {first.message}"
            self._note(Diagnostic(first.at, message, first.hint, "warning"))
            return []

    def _observation(self, drawn: Sequence[float], trials: Sequence[Trial]) -> Observation:
        ended = self._schedule.ended
        is_running = any(trial.folder not in ended for trial in trials)
        if is_running or not trials:
            return Observation(drawn, is_running, None)
        outcomes = [ended[trial.folder] for trial in trials]
        mean = summary(trials, outcomes, self._goal)["ranking"][0]["mean"]
        return Observation(drawn, False, -mean if mean and self._goal.mode == "max" else mean)

    def _restore_if_stopped(self, trial: Trial) -> None:
        stored = self._stopped.get(trial.folder.name)
        if stored and (trial.folder / RECORD).is_file():
            stages: dict[str, Mapping[str, Any]] = {
                name: {"status": "reused", "metrics": metrics}
                for name, metrics in stored["metrics"].items()
            }
            outcome = Outcome(stages, stop=Stop(**stored["stop"]))
            self._schedule.ended.setdefault(trial.folder, outcome)

    def _read_journal(self) -> None:
        if not self._journal.exists():
            return
        stored = read_json(self._journal)
        if stored.pop("sha256", None) == _checksum(stored):
            self._settings, self._stopped = stored["settings"], stored["stopped"]
        else:
            message = f"{self._journal} is damaged, so the search draws its settings anew"
            self._note(Diagnostic(None, message, severity="note"))

    def _write_journal(self) -> None:
        for folder, outcome in self._schedule.ended.items():
            if outcome.stop:
                metrics = {name: record["metrics"] for name, record in outcome.stages.items()}
                self._stopped[folder.name] = {"stop": asdict(outcome.stop), "metrics": metrics}
        stored = {"settings": self._settings, "stopped": self._stopped}
        self._journal.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._journal, json.dumps(stored | {"sha256": _checksum(stored)}))


def _checksum(stored: Mapping[str, Any]) -> str:
    return digest(json.dumps(stored))

"""Chooses what `--stop-hopeless` watches in each stage, and gathers the finished trials' curves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfpipe.engine.sweep.grid import Trial
from tfpipe.engine.sweep.hopeless import Curve, Cutoff
from tfpipe.engine.sweep.ranking import Goal
from tfpipe.engine.sweep.schedule import Outcome
from tfpipe.errors import input_error
from tfpipe.runs.artifacts.tables import read_history
from tfpipe.spec.types import TrainStage


class Cutoffs:
    def __init__(self, trials: Sequence[Trial], goal: Goal) -> None:
        self._goal = goal
        self._curves: dict[str, Curve] = {}  # by the trials' `work`
        if not any(dict(self._watched(trial)) for trial in trials):
            message = f"--stop-hopeless needs a train stage with `validation`, up to {goal.stage!r}"
            raise input_error(None, message, "Add `validation` to one, or leave the flag out.")

    def __call__(self, trial: Trial, ended: Sequence[tuple[Trial, Outcome]]) -> dict[str, Cutoff]:
        """By stage. A stage that several trials share counts once."""
        cutoffs = {}
        for name, cutoff in self._watched(trial):
            folders = {
                other.work[name]: other.folder / name
                for other, outcome in ended
                if not outcome.stop and outcome.has_finished(name)
            }
            for work in folders.keys() - self._curves.keys():
                self._curves[work] = cutoff.curve(read_history(folders[work]))
            curves = [self._curves[work] for work in folders if self._curves[work]]
            cutoffs[name] = replace(cutoff, finished=curves)
        return cutoffs

    def _watched(self, trial: Trial) -> Iterator[tuple[str, Cutoff]]:
        """The ranking's metric if the stage validates it, or else its loss."""
        goal = self._goal
        wanted = f"val_{goal.metric.removeprefix('val_')}"
        for stage in trial.stages:
            if isinstance(stage, TrainStage) and stage.validation:
                if wanted in stage.labels:
                    yield stage.name, Cutoff(wanted, -1 if goal.mode == "max" else 1)
                elif "val_loss" in stage.labels:
                    yield stage.name, Cutoff("val_loss", 1)
            if stage.name == goal.stage:
                return

"""Saves a train stage's progress and goes on from it.

Random seeds and the order of the rows are functions of the step, so they need no saving.
"""

from __future__ import annotations

import time
from dataclasses import asdict, replace

import numpy as np

from tfpipe.backend.training.trainer import Trainer, TrainState
from tfpipe.runs.checkpoints import Checkpoint, Checkpoints
from tfpipe.stages.train.monitor import Monitor, MonitorState, Patience

SECONDS_BETWEEN_CHECKPOINTS = 30


class Resumer:
    """`every` is in steps; without it, checkpoints go by the clock."""

    def __init__(
        self, trainer: Trainer, monitor: Monitor, checkpoints: Checkpoints, every: int | None
    ) -> None:
        self._trainer = trainer
        self._monitor = monitor
        self._checkpoints = checkpoints
        self._every = every
        self._saved_step, self._saved_time = 0, time.monotonic()
        self._latest: tuple[TrainState, MonitorState] | None = None

    @property
    def steps_until_due(self) -> int:
        return (
            self._every - self._trainer.done % self._every if self._every else self._trainer.steps
        )

    def resume(self) -> int:
        """Returns the step that the stage goes on from."""
        if not (checkpoint := self._checkpoints.latest()):
            return 0
        arrays, notes, start = checkpoint.arrays, checkpoint.notes, self._trainer.snapshot()
        values = [
            np.asarray(arrays[f"state/{index}"], value.dtype.as_numpy_dtype)
            for index, value in enumerate(start.values)
        ]
        epoch, period = (
            replace(means, sums=arrays[f"sums/{index}"], latest=arrays[f"latest/{index}"])
            for index, means in enumerate(start.metric_means)
        )
        self._trainer.restore(TrainState(checkpoint.step, values, (epoch, period)))
        patience = {name: Patience(**notes[name]) for name in ("stopping", "plateau")}
        best = {n.removeprefix("best/"): a for n, a in arrays.items() if n.startswith("best/")}
        self._monitor.state = MonitorState(**{**notes, **patience, "best_weights": best})
        self._saved_step = checkpoint.step
        return checkpoint.step

    def note_progress(self) -> None:
        """Call it between steps. What it notes stays whole, whatever is interrupted afterwards."""
        trainer, state = self._trainer, self._monitor.state
        self._latest = trainer.latest, replace(state, history=list(state.history))
        waited = time.monotonic() - self._saved_time
        due = (
            trainer.done % self._every == 0 if self._every else waited > SECONDS_BETWEEN_CHECKPOINTS
        )
        if due and trainer.done < trainer.steps:
            self.save()

    def save(self) -> None:
        if self._latest is None or self._latest[0].done == self._saved_step:
            return
        train_state, state = self._latest
        arrays = {
            f"state/{index}": np.asarray(v.numpy()) for index, v in enumerate(train_state.values)
        }
        arrays |= {f"best/{name}": value for name, value in state.best_weights.items()}
        for index, means in enumerate(train_state.metric_means):
            arrays |= {f"sums/{index}": means.sums, f"latest/{index}": means.latest}
        notes = asdict(replace(state, best_weights={}))
        del notes["best_weights"]
        self._checkpoints.save(Checkpoint(train_state.done, arrays, notes))
        self._saved_step, self._saved_time = train_state.done, time.monotonic()

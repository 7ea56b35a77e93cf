"""What is known of the stage that is running."""

from __future__ import annotations

from dataclasses import dataclass

from tfpipe.events import Progress, StageStarted, TrainingStarted
from tfpipe.wording import counted, duration


@dataclass(frozen=True)
class TimedProgress:
    progress: Progress
    time: float


@dataclass(frozen=True)
class StageState:
    started: StageStarted
    training: TrainingStarted | None = None
    first: TimedProgress | None = None
    latest: TimedProgress | None = None

    @property
    def activity(self) -> str:
        """Such as `train on digits.train, 1,438 rows`."""
        stage = self.started
        data = f" on {stage.data}" if stage.data else ""
        rows = "" if stage.rows is None else f", {counted(stage.rows, 'row')}"
        return f"{stage.type}{data}{rows}"

    @property
    def step(self) -> int:
        return self.latest.progress.step if self.latest else 0

    @property
    def metrics(self) -> tuple[dict[str, float], dict[str, float]]:
        """Those of training, and those of the last validation under the same names."""
        every = self.latest.progress.metrics if self.latest else {}
        validated = {name: every[f"val_{name}"] for name in every if f"val_{name}" in every}
        shown = {f"val_{name}" for name in validated}
        return {name: value for name, value in every.items() if name not in shown}, validated

    @property
    def place(self) -> str:
        if not self.training:
            return f"step {self.step:,}"
        steps, per_epoch = self.training.steps, self.training.steps_per_epoch
        if 1 < per_epoch < steps and steps % per_epoch == 0:
            return f"epoch {max(0, self.step - 1) // per_epoch + 1:,}/{steps // per_epoch:,}"
        return f"step {self.step:,}/{steps:,}"

    @property
    def time_left(self) -> str:
        """Paced from the first report on, since the time before it went into compiling."""
        if not (self.training and self.first and self.latest):
            return ""
        done, left = self.step - self.first.progress.step, self.training.steps - self.step
        if done <= 0 or left <= 0:
            return ""
        return f"{duration((self.latest.time - self.first.time) / done * left)} left"

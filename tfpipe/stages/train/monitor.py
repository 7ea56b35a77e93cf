"""What happens between steps: validation, the history, plateaus and early stopping."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from tfpipe.backend.training.cache.feature_cache import InputSource
from tfpipe.backend.training.trainer import Trainer
from tfpipe.backend.training.validation import Validation
from tfpipe.errors import Diagnostic
from tfpipe.graph.optimizing import optimizer_groups, update_count
from tfpipe.graph.stages import StagePlan
from tfpipe.runs.artifacts.npz import Arrays
from tfpipe.spec.types import MonitoredMetric, TrainStage
from tfpipe.stages.context import Context

Row = dict[str, float]


@dataclass(frozen=True)
class Patience:
    best: float | None = None
    waited: int = 0

    def after(self, row: Row, rule: MonitoredMetric, counts: bool) -> Patience:
        value = row[rule.metric] * (-1 if rule.higher_is_better else 1)
        improved = value < (math.inf if self.best is None else self.best - rule.min_delta)
        return Patience(value, 0) if improved else Patience(self.best, self.waited + counts)


class UpdateCounter:
    """When updates reach a metric. Accumulation and `every` leave steps at which none does."""

    def __init__(self, metric: str, trainer: Trainer, context: Context) -> None:
        self._turns, self._steps = [turn.plan for turn in trainer.turns], trainer.steps
        self._validated = metric not in trainer.labels
        label = metric.removeprefix("val_") if self._validated else metric
        self._reporter = next(i for i, turn in enumerate(self._turns) if label in turn.reported)
        node, variables = self._turns[self._reporter].reported[label], context.variables
        read = set(variables.read_by(context.model.graph.ancestors([node])))
        every = [
            (index, group)
            for index, turn in enumerate(trainer.turns)
            for group in optimizer_groups(turn.plan.stage, turn.partition.trained, variables)
        ]
        self._groups = [(i, group) for i, group in every if read & set(group.variables)] or every

    def updates_seen(self, done: int) -> int:
        """By the measurement after so many steps."""
        every, total = self._turns[self._reporter].stage.every, 0
        for index, group in self._groups:
            # A training metric dates from its turn's last batch, before that turn's update.
            before = (done - 1) // every * every + (index < self._reporter)
            stage, until = self._turns[index].stage, done if self._validated else before
            total += update_count(stage, group.optimizer(stage), until, self._steps)
        return total


@dataclass
class MonitorState:
    """What a `Monitor` keeps between measurements. Its field names are keys in checkpoints."""

    history: list[Row] = field(default_factory=list)
    stopping: Patience = field(default_factory=Patience)
    plateau: Patience = field(default_factory=Patience)
    scale: float = 1.0
    best_row: int | None = None
    best_weights: Arrays = field(default_factory=dict)


class Monitor:
    def __init__(
        self,
        plan: StagePlan[TrainStage],
        trainer: Trainer,
        input_source: InputSource,
        context: Context,
    ) -> None:
        self.state = MonitorState()
        self._stage = stage = plan.stage
        self._trainer = trainer
        self._model = context.model
        self._rules = [rule for rule in (stage.early_stopping, stage.plateau) if rule]
        self._counters = {
            rule.metric: UpdateCounter(rule.metric, trainer, context) for rule in self._rules
        }
        self._shared = plan.on_stage_data
        turns = [turn for turn in trainer.turns if not turn.own_batches]
        self._validation = (
            Validation(self._shared, turns, input_source) if input_source.source else None
        )

    @property
    def stopped(self) -> bool:
        rule = self._stage.early_stopping
        return rule is not None and self.state.stopping.waited >= rule.patience

    @property
    def validated(self) -> Row:
        last = self.state.history[-1] if self.state.history else {}
        return {label: last[label] for label in self._labels if label in last}

    @property
    def _labels(self) -> list[str]:
        return [f"val_{label}" for label in self._shared.reported if self._validation]

    def measure(self) -> None:
        """Adds a row to the history, and acts on it."""
        trainer, state, stage = self._trainer, self.state, self._stage
        row = {"step": trainer.done, "epoch": trainer.done / trainer.per_epoch, **trainer.recent}
        row.setdefault("learning_rate", trainer.step.learning_rate())
        if self._validation or stage.early_stopping:
            with trainer.step.averaged():
                row |= self.validate()
                self._keep_if_best(row)
        if rule := stage.plateau:
            state.plateau = state.plateau.after(row, rule, self._counts(rule))
            if state.plateau.waited >= rule.patience:
                state.plateau = replace(state.plateau, waited=0)
                state.scale = max(state.scale * rule.factor, rule.min_scale)
                trainer.step.scale_rates(state.scale)
                trainer.snapshot()
        state.history.append(row)

    def _counts(self, rule: MonitoredMetric) -> bool:
        """Against patience: only if an update has reached the metric since the last row."""
        updates_seen, history = self._counters[rule.metric].updates_seen, self.state.history
        earlier = updates_seen(int(history[-1]["step"])) if history else -1
        return updates_seen(self._trainer.done) > earlier

    def warnings(self) -> Iterator[Diagnostic]:
        for metric, at in {rule.metric: rule.at for rule in self._rules}.items():
            if not any(math.isfinite(row[metric]) for row in self.state.history):
                message = f"{metric!r} was not finite at any measurement, so it never improved"
                hint = "Look in it for a log, a root or a division that can fail."
                yield Diagnostic(at, message, hint, "warning")

    def validate(self) -> Row:
        means = self._validation() if self._validation else {}
        return {f"val_{label}": mean for label, mean in means.items()}

    def _keep_if_best(self, row: Row) -> None:
        if not (rule := self._stage.early_stopping):
            return
        state, variables = self.state, self._model.variables
        best = state.stopping.best
        state.stopping = state.stopping.after(row, rule, self._counts(rule))
        if state.stopping.best != best:
            state.best_row = len(state.history)
            state.best_weights = {
                n: np.array(variables[n].value.numpy()) for n in self._trainer.moving
            }

    def finish(self) -> tuple[Row, dict[str, int]]:
        """Leaves the stage's final weights, and gives their metrics and more of its record."""
        state, trainer = self.state, self._trainer
        if state.best_row is None:
            trainer.step.finish()
            return trainer.metrics | self.validated, {}
        for name, value in state.best_weights.items():
            self._model.variables[name].assign(value)
        best = state.history[state.best_row]
        metrics = {label: best[label] for label in (*trainer.labels, *self._labels)}
        return metrics, {"best_step": int(best["step"])}

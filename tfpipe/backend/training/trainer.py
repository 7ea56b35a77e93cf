"""Takes a stage through its steps, and can put it back to an earlier one.

How the steps are grouped into calls never changes the result, so it can stop after any of them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.compat import tracing
from tfpipe.backend.distribute.strategy import replicas_of, worker_shard
from tfpipe.backend.kernels.batch_norm import fused_batch_norms
from tfpipe.backend.kernels.lstm import fused_lstms
from tfpipe.backend.runtime.plugins import offered
from tfpipe.backend.training.batches import Batches
from tfpipe.backend.training.cache.feature_cache import InputSource
from tfpipe.backend.training.feeding import Feed, Tensors, feed_of
from tfpipe.backend.training.loop import FailedCheck, Loop
from tfpipe.backend.training.metric_means import MetricMeans, Numbers
from tfpipe.backend.training.step import Alternation, Step
from tfpipe.backend.xla.jit import JitChoice, choose, compiles_whole_loop, far_slower
from tfpipe.errors import Diagnostic, listing
from tfpipe.graph.graph import Graph
from tfpipe.graph.nodes import MetricNode
from tfpipe.graph.partition import across_turns
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import TrainStage


@dataclass(frozen=True)
class TrainState:
    """All that is needed to go on from a step."""

    done: int
    values: Sequence[Any]  # of `Trainer.variables`
    metric_means: tuple[MetricMeans, MetricMeans]


class Diverged(Exception):
    """The step after `Trainer.done` is not finite. The trainer has been put back before it."""

    def __init__(self, what: str, turn: Step, located: bool = True) -> None:
        self.what = what
        self.turn = turn
        self.located = located  # False: it is some step from there on


class Trainer:
    """`period` is the number of steps that `recent` is the mean of."""

    def __init__(
        self,
        plan: StagePlan[TrainStage],
        turns: Sequence[Step],
        batches: Batches,
        input_source: InputSource,
        period: int,
    ) -> None:
        self.turns = turns
        self.step: Step | Alternation = Alternation(turns) if plan.turns else turns[0]
        self.model = model = turns[0].model
        self.steps = turns[0].steps
        self.per_epoch = batches.per_epoch
        self.period = period
        self.labels = list(plan.reported)
        self.done = 0
        self._input_source, self._inputs = input_source, plan.inputs
        self._feed: Feed | None = None  # made at the first step, when the cache is full
        self._batches = batches

        behind = [_metrics_behind(model.graph, node) for node in plan.reported.values()]
        self._metrics = [
            model.metrics[name] for name in sorted({n for names in behind for n in names})
        ]
        accumulates = list(map(bool, behind))
        self._metric_means = (
            MetricMeans.empty(self.per_epoch, accumulates),
            MetricMeans.empty(period, accumulates),
        )
        self._losses = [self.labels.index(turn.plan.stage.loss_label) for turn in turns]
        signature = {**model.signature(input_source.inputs), **input_source.cached}
        # The fused LSTM has no second derivative, which `grad` or a plugin may take.
        differentiated = model.graph.has_grad(plan.roots) or offered()
        self._fuses_layers = model.runtime.special_kernels and not differentiated
        own = [turn.own_batches for turn in turns if turn.own_batches]
        for each in own:
            for name, spec in model.signature(each.keys).items():
                signature[each.keys[name]] = tf.TensorSpec([None, *spec.shape], spec.dtype)
        self._loop = Loop(self._traced_step, signature, batches, len(self.labels), own)
        self.replicas = replicas_of(model.runtime) if signature else 1
        self.jit = choose(
            model.runtime.jit, self._loop.traced, batches.size, self.steps, self.replicas != 1
        )
        self.warnings = list(dict.fromkeys(w for turn in turns for w in turn.warnings))
        if self.jit.xla:
            self._compile()

        self.partition = across_turns([turn.partition for turn in turns])
        self.moving = [*self.partition.trained, *self.partition.updated]
        self.variables = [
            *(model.variables[name].value for name in self.moving),
            *self.step.state,
            *(variable.value for metric in self._metrics for variable in metric.variables),
        ]
        self._inspect = tf.function(
            self._values_and_finiteness, autograph=False
        ).get_concrete_function()
        self._latest_state: TrainState | None = None
        self._was_finite = np.ones(len(self.moving), bool)

    @property
    def op_types(self) -> set[str]:
        """The types of the ops that a step runs without XLA."""
        return {op.type for op in tracing.all_ops(self._loop.traced.graph)}

    @property
    def metrics(self) -> dict[str, float]:
        """The means over the current epoch, so far."""
        return dict(zip(self.labels, self._metric_means[0].means, strict=True))

    @property
    def recent(self) -> dict[str, float]:
        """The means over the current period, so far."""
        return dict(zip(self.labels, self._metric_means[1].means, strict=True))

    @property
    def latest(self) -> TrainState:
        return self._latest_state or self.snapshot()

    def snapshot(self) -> TrainState:
        """Call it after changing a variable from outside. It copies nothing until a step writes."""
        values, finite = tracing.call_flat(self._inspect, [])
        # A variable may well start at infinity, as a minimum does.
        self._was_finite = finite.numpy()
        self._latest_state = TrainState(self.done, values, self._metric_means)
        return self._latest_state

    def restore(self, state: TrainState) -> None:
        for variable, value in zip(self.variables, state.values, strict=True):
            variable.assign(value)
        self.done, self._metric_means = state.done, state.metric_means
        self.snapshot()

    def release(self) -> None:
        if self._feed:
            self._feed.release()
        self._feed = self._latest_state = None

    def next_batch(self, turn: Step) -> Mapping[str, tf.Tensor]:
        """The inputs themselves, so that a fault can be followed into the cached part."""
        if turn.own_batches:
            return turn.own_batches.batch(self.done)
        if not (rows := self._input_source.source):
            return {}
        whole = self._batches.is_whole
        examples = np.arange(rows.count) if whole else self._batches.indices(self.done, 1)[0]
        return {name: tf.constant(x) for name, x in rows.take(examples, self._inputs).items()}

    def advance(self, most: int) -> None:
        """Runs at least one step and at most `most`, and never past the end of a period.

        Checking every weight at every step would slow it. So they are checked after the call, and
        if one is not finite the steps are taken again, one by one, to find the first that fails.
        """
        good = self.latest
        if not (failure := self._try(most)):
            return
        end = self.done
        self.restore(good)
        while self.done < end:
            before = self.latest
            if again := self._try(1):
                self.restore(before)
                raise again
        self.restore(good)  # with `deterministic: false` it need not happen twice
        raise Diverged(failure.what, failure.turn, located=False)

    def rehearse(self, most: int) -> None:
        """Takes up to `most` steps without XLA, and undoes them."""
        before = self.latest
        try:
            self._try(most, xla=False)
        finally:
            self.restore(before)

    def _compile(self) -> None:
        loop = self._loop
        most = min(self.period, self.per_epoch) if self._metrics else self.period
        if slow := far_slower(loop.traced):
            self._give_up_xla(f"it is many times slower at this stage's {listing(slow, 1)}")
        elif unmatched := loop.compile(most, whole_loop=compiles_whole_loop(loop.traced)):
            self._give_up_xla(f"it may differ from TensorFlow at {listing(unmatched, 4)}")

    def _give_up_xla(self, why: str) -> None:
        self.jit = JitChoice(False, why)
        if asked := self.model.runtime.jit:
            turn = self.turns[0]
            message = f"the stage {turn.plan.stage.name!r} runs without XLA, as {self.jit.why}"
            hint = "Write `jit: auto`, which passes over such a stage without a warning."
            self.warnings.append(Diagnostic(asked.at, message, hint, "warning"))

    def _traced_step(self, batch: Tensors, step: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        with ExitStack() as kernels:
            if self._fuses_layers:
                kernels.enter_context(fused_lstms())
                if not self.model.runtime.distribute:  # replicas pool their statistics
                    kernels.enter_context(fused_batch_norms())
            return self.step(batch, step, rows)

    def _try(self, most: int, *, xla: bool = True) -> Diverged | None:
        most = min(
            most, self.steps - self.done, self.period - self.done % self.period, self._loop.most
        )
        if self._metrics:
            most = min(most, self.per_epoch - self.done % self.per_epoch)
            if self.done % self.per_epoch == 0:
                for metric in self._metrics:
                    metric.reset_state()
        if self._feed is None:
            rows, names = self._input_source.rows, self._input_source.names
            self._feed = feed_of(rows, names, self._batches, self.steps, worker_shard())
        data, indices = self._feed.at(self.done, most)
        try:
            log = (self._loop if xla else self._loop.without_xla)(data, indices, self.done)
        except FailedCheck as failed:
            # Up to that step, which TensorFlow then takes itself, to raise its own error.
            self.restore(self.latest)
            return self._try(failed.passed_steps or 1, xla=failed.passed_steps > 0)
        self.done += len(log)
        was_finite = self._was_finite
        epoch, period = (
            means.after(log, indices.shape[1] or 1, self.done) for means in self._metric_means
        )
        self._metric_means = epoch, period
        self.snapshot()
        return self._divergence(log, was_finite & ~self._was_finite)

    def _divergence(self, log: Numbers, non_finite: Any) -> Diverged | None:
        for turn, column in zip(self.turns, self._losses, strict=True):
            if (bad := log[~np.isfinite(log[:, column]), column]).size:
                return Diverged(f"{self.labels[column]} is {bad[0]}", turn)
            names = [self.moving[index] for index in np.flatnonzero(non_finite)]
            own = {*turn.partition.trained, *turn.partition.updated}
            if name := next((name for name in names if name in own), None):
                return Diverged(f"{name} is not finite", turn)
        return None

    def _values_and_finiteness(self) -> tuple[list[tf.Tensor], tf.Tensor]:
        values = [variable.read_value() for variable in self.variables]
        finite = [
            tf.reduce_all(tf.math.is_finite(value)) if value.dtype.is_floating else True
            for value in values[: len(self.moving)]
        ]
        return values, tf.stack(finite)


def _metrics_behind(graph: Graph, node: str) -> list[str]:
    return [name for name in graph.ancestors([node]) if isinstance(graph.nodes[name], MetricNode)]

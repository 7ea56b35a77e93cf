"""One training step: forward, backward, the optimizers, then `updates`.

With `alternate`, a step is several turns, each with its own loss, optimizer and exclusions.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, Final

import keras
import tensorflow as tf

from tfpipe.backend.compat import tracing
from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.core.values import Gradients
from tfpipe.backend.distribute.shards import Pass, ReplicaShard, on_every_replica
from tfpipe.backend.distribute.strategy import strategy_of
from tfpipe.backend.kernels.rewrite import rewrite_for_cpu
from tfpipe.backend.kernels.traced_ops import TracedOps
from tfpipe.backend.lowering.forward_pass import ForwardPass
from tfpipe.backend.lowering.updates import apply_updates
from tfpipe.backend.optimizers.frozen_slices import FrozenSlices
from tfpipe.backend.optimizers.optimizer import Optimizer
from tfpipe.backend.optimizers.schedules import curve
from tfpipe.backend.runtime.failures import errors_at
from tfpipe.backend.runtime.rng import RngContext
from tfpipe.backend.training.loss import Loss
from tfpipe.backend.training.loss_scale import LossScale
from tfpipe.backend.training.turn_batches import TurnBatches
from tfpipe.data.rows import Rows
from tfpipe.errors import Diagnostic
from tfpipe.graph.nodes import MetricNode
from tfpipe.graph.optimizing import optimizer_groups, undecayed
from tfpipe.graph.partition import MissingGradients, Partition
from tfpipe.graph.stages import StagePlan
from tfpipe.graph.variables import Variables
from tfpipe.spec.types import ObjectConfig, TrainStage

Batch = Mapping[str, tf.Tensor]


class Step:
    """Tracing it raises `MissingGradients` unless every trained variable gets a gradient."""

    def __init__(
        self,
        model: BuiltModel,
        plan: StagePlan[TrainStage],
        partition: Partition,
        steps: int,
        rows: Rows | None,
    ) -> None:
        self.steps = steps
        self.model = model
        self.plan = plan
        self.partition: Final = partition
        self._slices = FrozenSlices(model, partition.frozen_slices)
        self.loss = Loss(model, plan, partition, rows)
        has_own = plan.stage.has_own_data
        self.own_batches = TurnBatches(plan, rows, model.seed) if rows and has_own else None
        self._scheduled = {n: curve(fed.value, steps) for n, fed in plan.stage.scheduled.items()}
        self._rate_scale = tf.Variable(1, dtype=tf.float64, trainable=False)
        self._optimizers: list[Optimizer] = []
        self.warnings: list[Diagnostic] = []
        self._strategy = strategy_of(model.runtime)
        precision = model.runtime.precision
        self._loss_scale = LossScale() if precision and precision.value == "mixed_float16" else None

    def __call__(self, batch: Batch, step: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """Returns the batch's mean of each reported value, from before the step.

        `rows` is the size of the whole batch, of which a worker is given only its shard.
        """
        model, stage = self.model, self.plan.stage
        traced = TracedOps()
        forward = self.forward(batch, step, writes_state=True)
        given = dict(forward.values)
        if self._strategy and batch:
            work = self._pass_of_shard
            means, found, whole = on_every_replica(self._strategy, forward, batch, rows, work)
            given |= whole
        else:
            means, found = self._pass(forward)
        gradients = {name: self._slices.mask(name, gradient) for name, gradient in found.items()}
        if missing := [name for name in self.partition.trained if name not in gradients]:
            raise MissingGradients(stage.name, missing)
        if not self._optimizers:  # only now: `per_scope` may be ambiguous about what is not trained
            with tracing.outside_the_trace():
                self._optimizers = self._build_optimizers()
            self.warnings += (w for each in self._optimizers for w in each.warnings())

        def apply_gradients(gradients: Gradients) -> None:
            for optimizer in self._optimizers:
                scale = self._rate_scale.read_value()
                optimizer.take(gradients, step // stage.every, rows, scale)

        if self._loss_scale:
            self._loss_scale.apply_gradients(gradients, apply_gradients)
        else:
            apply_gradients(gradients)
        apply_updates(model, self.plan.updates, forward.mode, forward.rng_context, given)
        if model.runtime.special_kernels:
            rewrite_for_cpu(traced)
        return means

    def _pass(self, forward: ForwardPass, fraction: tf.Tensor | None = None) -> Pass:
        """Forward and backward. `fraction` is this replica's part of the batch."""
        watched = {name: self.model.variables[name].value for name in self.partition.trained}
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(watched)
            loss = self.loss(forward)
            scaled = (
                loss * tf.cast(self._loss_scale.factor, loss.dtype) if self._loss_scale else loss
            )
            if fraction is not None:
                scaled *= tf.cast(fraction, scaled.dtype)
        means = [loss, *self._metrics(forward)]
        with errors_at(self.plan.stage.loss.at, "the loss cannot be differentiated"):
            # A tape misses what `grad` reads inside a loop.
            if self.model.graph.has_grad([self.plan.loss, *self.plan.extras.values()]):
                found = dict(zip(watched, tf.gradients(scaled, [*watched.values()]), strict=True))
            else:
                found = tape.gradient(scaled, watched)
        gradients = {name: gradient for name, gradient in found.items() if gradient is not None}
        return tf.stack([tf.cast(mean, tf.float64) for mean in means]), gradients

    def _metrics(self, forward: ForwardPass) -> list[tf.Tensor]:
        """After the loss. A layer that only a metric reads leaves its running statistics alone."""
        graph, metrics = self.model.graph, list(self.plan.reported.values())[1:]
        for name in graph.ancestors(metrics, forward.mode, cut=forward.values):
            accumulates = isinstance(graph.nodes[name], MetricNode)
            with nullcontext() if accumulates else keras.StatelessScope():
                forward.compute([name])
        return [tf.reduce_mean(forward.number(name)) for name in metrics]

    def _pass_of_shard(self, shard: ReplicaShard) -> tuple[tf.Tensor, Gradients, Batch]:
        """Summed over the replicas, and with all rows of what the `updates` read of the batch."""
        if self.plan.extras:
            shard.pair_by_row([self.plan.loss, *self.plan.extras.values()])
        means, gradients = shard.summed(*self._pass(shard, shard.fraction))
        self.warnings += shard.warnings
        updating = (update.node for entry in self.plan.updates for update in entry)
        read = self.model.graph.ancestors(updating, shard.mode, cut=shard.batch)
        whole = {name: shard.all_gather(shard.batch[name]) for name in read if name in shard.batch}
        return means, gradients, whole

    def forward(self, batch: Batch, step: tf.Tensor, *, writes_state: bool) -> ForwardPass:
        types = self.model.signature(self._scheduled)
        fed = {name: tf.cast(at(step), types[name].dtype) for name, at in self._scheduled.items()}
        rng_context = RngContext(self.plan.stage.name, step)
        given = {**batch, **fed}
        return ForwardPass(
            self.model, self.partition.mode, rng_context, given, writes_state=writes_state
        )

    @property
    def state(self) -> list[tf.Variable]:
        """Every variable of its own that changes, in a fixed order. Complete once it is traced."""
        parts: list[Optimizer | LossScale] = [*self._optimizers, *filter(None, [self._loss_scale])]
        return [self._rate_scale, *(variable for part in parts for variable in part.state)]

    def learning_rate(self) -> float:
        """The stage's own rate at the next update."""
        return float(self._optimizers[0].rate() * self._rate_scale)

    def scale_rates(self, scale: float) -> None:
        """From now on, every rate is this fraction of the declared one."""
        self._rate_scale.assign(scale)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within the block, the variables hold what `finish` would leave in them."""
        before = {name: self.model.variables[name].value.read_value() for name in self._averages}
        try:
            self.finish()
            yield
        finally:
            self._write(before)

    def finish(self) -> None:
        """With `use_ema`, the stage ends on the average."""
        self._write(self._averages)

    @property
    def _averages(self) -> dict[str, tf.Variable]:
        return {n: v for optimizer in self._optimizers for n, v in optimizer.averages().items()}

    def _write(self, values: Mapping[str, tf.Tensor]) -> None:
        with self._slices.kept():
            for name, value in values.items():
                self.model.variables[name].value.assign(value)

    def _optimizer(self, config: ObjectConfig) -> Optimizer:
        stage = self.plan.stage
        batches = -(-self.steps // stage.every)
        warmup = stage.warmup.value if stage.warmup else None
        return Optimizer(config, self.model, self._slices, batches, warmup)

    def _build_optimizers(self) -> list[Optimizer]:
        """The stage's own comes first, then those of `per_scope`."""
        stage, variables = self.plan.stage, Variables(self.model.graph, self.model.info)
        exempt = undecayed(stage, variables)
        optimizers = [self._optimizer(stage.optimizer)]
        for group in optimizer_groups(stage, self.partition.trained, variables):
            optimizer = optimizers[0]
            if group.rule and group.rule.optimizer:
                optimizer = self._optimizer(group.rule.optimizer)
                optimizers.append(optimizer)
            optimizer.add(group.variables, group.rule, exempt)
        return optimizers


class Alternation:
    """Stands in for a `Step`. Each turn sees the last turn's weights."""

    def __init__(self, turns: Sequence[Step]) -> None:
        self.turns = turns
        # What a turn last reported, for the steps that it sits out.
        self._latest = [
            tf.Variable(tf.zeros(len(turn.plan.reported), tf.float64)) for turn in turns
        ]

    def __call__(self, batch: Batch, step: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """`batch` holds the stage's rows, and those of the turns that have their own."""
        own = {key for t in self.turns if t.own_batches for key in t.own_batches.keys.values()}
        shared = {name: value for name, value in batch.items() if name not in own}
        reported = [
            _take(turn, latest, batches.picked(batch), step, tf.constant(batches.size))
            if (batches := turn.own_batches)
            else _take(turn, latest, shared, step, rows)
            for turn, latest in zip(self.turns, self._latest, strict=True)
        ]
        return tf.concat(reported, 0)

    @property
    def state(self) -> list[Any]:
        return [*self._latest, *(variable for turn in self.turns for variable in turn.state)]

    def learning_rate(self) -> float:
        return self.turns[0].learning_rate()

    def scale_rates(self, scale: float) -> None:
        for turn in self.turns:
            turn.scale_rates(scale)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        with ExitStack() as stack:
            for turn in self.turns:
                stack.enter_context(turn.averaged())
            yield

    def finish(self) -> None:
        for turn in self.turns:
            turn.finish()


def _take(
    turn: Step, latest: tf.Variable, batch: Batch, step: tf.Tensor, rows: tf.Tensor
) -> tf.Tensor:
    if (every := turn.plan.stage.every) == 1:
        return turn(batch, step, rows)
    return tf.cond(
        step % every == 0,
        lambda: latest.assign(turn(batch, step, rows)).read_value(),
        latest.read_value,
    )

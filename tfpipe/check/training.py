"""Compares a few steps of a train stage, as it is declared, with the same on the plain path."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import tensorflow as tf

from tfpipe.backend.compat.tracing import on_each_op
from tfpipe.backend.training.trainer import Diverged
from tfpipe.check.results import Difference, Observed, StageCheck
from tfpipe.check.rounding import first_difference, weights_restored
from tfpipe.data.rows import Rows
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import Located, TrainStage
from tfpipe.stages.context import Context
from tfpipe.stages.train import stage as train

FEWEST_STEPS = 6
FULL_BATCHES = 2  # in the sample, which ends in a short one if the data does

# Each fast path, by its key under `runtime`, with the `--set` override that turns it off.
OVERRIDES = {
    "cache": "runtime.cache=false",
    "jit": "runtime.jit=false",
    "fused_update": "runtime.fused_update=false",
    "special_kernels": "runtime.special_kernels=false",
    "distribute": "runtime.distribute=none",
}
_SPECIAL_KERNELS = ("BlockLSTM", "FusedBatchNormV3", "_Mkl")

# With these in place of random values, dropout keeps every unit and noise adds nothing.
CONSTANT_RANDOM_OPS = {
    "StatelessRandomUniformV2": 1 - 2**-7,
    "StatelessRandomNormalV2": 0.0,
    "StatelessTruncatedNormalV2": 0.0,
}


def check_training(plan: StagePlan[TrainStage], context: Context) -> StageCheck:
    """Leaves the variables as those steps do, for the stages that follow."""
    stage = plan.stage
    if context.model.runtime.distribute:
        shared = _compare(plan, context, off=(), random=False)
        # Replicas get other random numbers by design, but the cache must be tried with randomness.
        alone = _compare(plan, context, off=("distribute", "jit"), random=True)
        paths, difference, last = shared[0], shared[1] or alone[1], alone[2]
    else:
        paths, difference, last = _compare(plan, context, off=(), random=True)
    steps = _steps(last)
    try:
        last.train(steps)
    except Diverged as diverged:
        raise train.explained(diverged, last.training.trainer, saved=False) from None
    rows = last.training.rows
    return StageCheck(
        stage.name, stage.type, paths, rows.count if rows else None, steps, difference
    )


class _Trial:
    """The stage, traced for a sample of its rows with the fast paths in `off` turned off."""

    def __init__(
        self, plan: StagePlan[TrainStage], context: Context, off: Sequence[str], random: bool
    ) -> None:
        values: dict[str, Any] = {"jit": Located(False, at=plan.stage.at), "distribute": None}
        runtime = replace(context.model.runtime, **{key: values.get(key, False) for key in off})
        self.model = replace(context.model, runtime=runtime)
        self._plan = plan
        with nullcontext() if random else on_each_op(_constant_random_op):
            self.training = train.traced(plan, replace(context, model=self.model), _sample)
        self._start = self.training.trainer.snapshot()

    @property
    def paths(self) -> dict[str, str]:
        """The fast paths that it takes, with what to call each."""
        trainer, ops = self.training.trainer, self.training.trainer.op_types
        taken = {
            "cache": self.training.cache.nodes and "the cache",
            "jit": trainer.jit.xla and "XLA",
            "fused_update": any(op.startswith("ResourceApply") for op in ops)
            and "the fused update",
            "special_kernels": any(op.startswith(_SPECIAL_KERNELS) for op in ops)
            and "special kernels",
            "distribute": (trainer.replicas or 1) > 1 and f"{trainer.replicas} replicas",
        }
        return {key: name for key, name in taken.items() if name}

    def train(self, steps: int) -> None:
        trainer, moving = self.training.trainer, len(self.training.trainer.moving)
        # The weights are as the caller has them. All else starts anew.
        values = [*trainer.snapshot().values[:moving], *self._start.values[moving:]]
        trainer.restore(replace(self._start, values=values))
        self.training.cache.release()
        self.training.cache.fill(lambda done, total: None)
        try:
            while trainer.done < steps:
                trainer.advance(steps - trainer.done)
        finally:
            trainer.release()

    def observe(self, steps: int) -> list[Observed]:
        """The variables from the inputs onward, and then the metrics. It changes no weight."""
        model, trainer = self.model, self.training.trainer
        order = {name: place for place, name in enumerate(model.graph.build_order)}
        names = sorted(model.variables, key=lambda name: order.get(model.info[name].node, 0))
        before = model.snapshot()
        with weights_restored(model):
            try:
                self.train(steps)
            except Diverged:
                return [Observed("metric", label, np.array(np.nan)) for label in trainer.labels]
            with trainer.step.averaged():
                after = model.snapshot()
                metrics = trainer.metrics | self.training.monitor.validate()
        return [
            *(Observed("variable", name, after[name], before[name]) for name in names),
            *(Observed("metric", label, np.array(value)) for label, value in metrics.items()),
        ]

    def cached(self) -> list[Observed]:
        input_source = self.training.cache.training
        self.train(0)
        values = (
            input_source.rows.take(np.arange(input_source.rows.count), input_source.cached)
            if input_source.rows
            else {}
        )
        return [Observed("node", name, value) for name, value in values.items()]

    def computed(self, nodes: Sequence[Observed]) -> Iterator[Observed]:
        """The same nodes as a step computes them."""
        rows = self.training.rows
        turn = next(turn for turn in self.training.trainer.turns if not turn.own_batches)
        batch = rows.take(np.arange(rows.count), self._plan.inputs) if rows else {}

        def forward() -> list[tf.Tensor]:
            inputs = {name: tf.constant(value) for name, value in batch.items()}
            forward = turn.forward(inputs, tf.constant(0), writes_state=False)
            return [forward.value(node.name) for node in nodes]

        for node, value in zip(nodes, tf.function(forward, autograph=False)(), strict=True):
            yield replace(node, value=np.asarray(value.numpy()))


def _compare(
    plan: StagePlan[TrainStage], context: Context, off: Sequence[str], random: bool
) -> tuple[tuple[str, ...], Difference | None, _Trial]:
    """The fast paths that were tried, the first difference, and the trial on the plain path."""
    declared = _Trial(plan, context, off, random)
    plain = _Trial(plan, context, list(OVERRIDES), random)
    paths, most = declared.paths, _steps(declared)

    def after(steps: int, trial: _Trial = declared) -> Difference | None:
        found = first_difference(trial.observe(steps), partial(plain.observe, steps), plain.model)
        return found and replace(found, step=steps)

    if difference := after(most):
        nodes = declared.cached()
        difference = (
            first_difference(nodes, lambda: list(plain.computed(nodes)), plain.model)
            or next(filter(None, map(after, range(1, most))), None)
            or difference
        )
        cures = (
            k
            for k in paths or OVERRIDES
            if not after(most, _Trial(plan, context, [*off, k], random))
        )
        keys = [cure] if (cure := next(cures, None)) else paths
        difference = replace(difference, avoided_by=tuple(OVERRIDES[key] for key in keys))
    return tuple(paths.values()) or ("the declared run",), difference, plain


def _constant_random_op(op: tf.Operation) -> list[tf.Tensor] | None:
    if op.type == "StatelessRandomUniformIntV2":
        value = op.inputs[-2]  # the lowest
    elif op.type in CONSTANT_RANDOM_OPS:
        value = tf.constant(CONSTANT_RANDOM_OPS[op.type], op.outputs[0].dtype)
    else:
        return None
    return [tf.ensure_shape(tf.fill(op.inputs[0], value), op.outputs[0].shape)]


def _sample(rows: Rows, batch_size: int) -> Rows:
    return rows.sample(FULL_BATCHES * batch_size + rows.count % batch_size)


def _steps(trial: _Trial) -> int:
    """Enough for two updates by every optimizer, if the stage has so many."""
    trainer = trial.training.trainer
    stages = [turn.plan.stage for turn in trainer.turns]
    spans = [
        stage.every * cast(int, optimizer.arguments.get("gradient_accumulation_steps") or 1)
        for stage in stages
        for optimizer in (stage.optimizer, *(rule.optimizer for rule in stage.per_scope))
        if optimizer
    ]
    return min(trainer.steps, max(FEWEST_STEPS, 2 * max(spans)))

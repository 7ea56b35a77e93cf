"""The train stage."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from tfpipe.backend.training.batches import Batches
from tfpipe.backend.training.cache.feature_cache import FeatureCache
from tfpipe.backend.training.diagnosis import find_culprit
from tfpipe.backend.training.node_times import advance_timed
from tfpipe.backend.training.step import Step
from tfpipe.backend.training.trainer import Diverged, Trainer
from tfpipe.data.rows import Rows
from tfpipe.errors import Diagnostic, RunError, listing, run_error
from tfpipe.events import Measured, Noted, Progress, TrainingStarted, Working, times_nodes
from tfpipe.graph.exclusions import partition
from tfpipe.graph.optimizing import optimizer_groups
from tfpipe.graph.partition import MissingGradients
from tfpipe.graph.stages import StagePlan
from tfpipe.runs.artifacts.tables import write_history
from tfpipe.spec.types import TrainStage
from tfpipe.stages.context import Context, Description, Outcome, Prepared, StageIO
from tfpipe.stages.describe.stage import modes, partitioned, variable_groups
from tfpipe.stages.train.frozen_check import FrozenCheck, late_warnings, record_fields
from tfpipe.stages.train.monitor import Monitor
from tfpipe.stages.train.resume import Resumer

SECONDS_A_CALL = 0.2  # long enough to hide Python, short enough for the bar and for Ctrl-C
TIMED_CALL = 3  # under `--profile`; the calls before it compile and warm up
SECONDS_A_NOTICE = 5  # while the cache is filled
FEWEST_POINTS, MOST_POINTS = 10, 200  # in a history whose period no validation sets


@dataclass(frozen=True)
class Training:
    """A traced train stage."""

    trainer: Trainer
    cache: FeatureCache
    monitor: Monitor
    rows: Rows | None
    batch_size: int | None


def traced(
    plan: StagePlan[TrainStage],
    context: Context,
    sample: Callable[[Rows, int], Rows] = lambda rows, batch_size: rows,
) -> Training:
    """It runs on what `sample` leaves of the rows, but chooses its fast paths as for all."""
    stage, model = plan.stage, context.model
    every, held_out = context.rows.get(stage.name), context.data.validation.get(stage.name)
    count = every.count if every else 1
    size = min(stage.batch_size or count, count)
    batches = Batches(count, size, stage.shuffle, model.seed, stage.name)
    steps = stage.steps or (stage.epochs or 0) * batches.per_epoch
    rows, validation_rows = every and sample(every, size), held_out and sample(held_out, size)
    period = _period(stage, steps, batches.per_epoch)
    taken = replace(batches, rows=rows.count) if rows else batches
    plans = {turn.stage.name: turn for turn in plan.turns or [plan]}
    partitions = {name: partition(turn, context.variables) for name, turn in plans.items()}
    rows_of = {name: context.rows.get(name, every) for name in plans}
    while True:  # once, and once more for each turn in which a gradient is missing
        turns = [Step(model, plans[name], partitions[name], steps, rows_of[name]) for name in plans]
        cache = FeatureCache(plan.on_stage_data, turns, batches, rows, validation_rows)
        try:
            trainer = Trainer(plan, turns, taken, cache.training, period)
            break
        except MissingGradients as missing:
            name = missing.stage
            partitions[name] = partitions[name].settled(plans[name], missing.names)
    monitor = Monitor(plan, trainer, cache.validation, context)
    late = (w for turn in turns for w in late_warnings(turn.plan, turn.partition, context))
    for warning in (*trainer.warnings, *late):
        context.listener(Noted(warning))
    return Training(trainer, cache, monitor, rows, size if rows else None)


def prepare(plan: StagePlan[TrainStage], context: Context) -> Prepared:
    stage, training = plan.stage, traced(plan, context)
    trainer, cache, monitor = training.trainer, training.cache, training.monitor

    def run(stage_io: StageIO) -> Outcome:
        try:
            _fill(cache, context)
            outcome = _run(stage, trainer, monitor, stage_io, context)
        finally:
            cache.release()
        write_history(stage_io.folder, monitor.state.history)
        return outcome

    description = _description(plan, trainer, training.batch_size, context)
    return Prepared(run, description | {"cache": cache.description})


def _run(
    stage: TrainStage, trainer: Trainer, monitor: Monitor, stage_io: StageIO, context: Context
) -> Outcome:
    decided = trainer.partition
    groups = variable_groups(decided, context)
    context.listener(TrainingStarted(trainer.steps, trainer.per_epoch, *groups))
    unchanged = FrozenCheck(context.model, decided)
    resumer = Resumer(trainer, monitor, stage_io.checkpoints, stage.checkpoint_every)
    fields = record_fields(decided, resumed_from_step=resumer.resume()) | _replica_fields(trainer)
    try:
        _train(trainer, monitor, resumer, context)
    except KeyboardInterrupt:
        resumer.save()
        raise
    except Diverged as diverged:
        details = {"steps": trainer.done, **fields}
        return Outcome(details=details, failure=explained(diverged, trainer), keep=True)
    finally:
        trainer.release()
    for warning in monitor.warnings():
        context.listener(Noted(warning))
    metrics, best = monitor.finish()
    failure = unchanged.broken(stage)
    details = {"steps": trainer.done, **best, **fields}
    proofs = (*_ending(trainer, best), *_averaging(trainer, context), *unchanged.proofs)
    return Outcome(metrics, details, () if failure else proofs, failure)


def _fill(cache: FeatureCache, context: Context) -> None:
    due = 0.0

    def listener(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            context.listener(
                Working(f"caching {listing(cache.nodes, 3)}: {done:,} of {total:,} rows")
            )
            due = time.monotonic() + SECONDS_A_NOTICE

    cache.fill(listener)


def _period(stage: TrainStage, steps: int, per_epoch: int) -> int:
    """The steps between two rows of the history."""
    if stage.validation or stage.early_stopping or stage.plateau:
        return (stage.validation and stage.validation.every) or per_epoch
    if steps < FEWEST_POINTS * per_epoch:
        return min(per_epoch, -(-steps // FEWEST_POINTS))
    return per_epoch * -(-steps // (per_epoch * MOST_POINTS))


def _train(trainer: Trainer, monitor: Monitor, resumer: Resumer, context: Context) -> None:
    if trainer.done:
        context.listener(
            Noted(Diagnostic(None, f"resuming after step {trainer.done:,}", severity="note"))
        )
    for row in monitor.state.history:
        context.listener(Measured(row))
    stride, calls = 1, 0
    while trainer.done < trainer.steps and not monitor.stopped:
        began, before = time.perf_counter(), trainer.done
        most, calls = min(stride, resumer.steps_until_due), calls + 1
        if calls == TIMED_CALL and times_nodes.get():
            context.listener(advance_timed(trainer, most))
        else:
            trainer.advance(most)
        pace = (trainer.done - before) / (time.perf_counter() - began)
        stride = max(1, int(pace * SECONDS_A_CALL))
        if trainer.done % trainer.period == 0 or trainer.done == trainer.steps:
            began = time.perf_counter()
            monitor.measure()
            seconds = time.perf_counter() - began if monitor.validated else 0.0
            context.listener(Measured(monitor.state.history[-1], seconds))
        resumer.note_progress()
        context.listener(Progress(trainer.done, trainer.metrics | monitor.validated))


def _replica_fields(trainer: Trainer) -> dict[str, int | None]:
    """Also for one replica, if the spec asks for a strategy: its writer will expect more."""
    return {"replicas": trainer.replicas} if trainer.model.runtime.distribute else {}


def _ending(trainer: Trainer, best: dict[str, int]) -> list[str]:
    parts = []
    if trainer.done < trainer.steps:
        parts.append(f"stopped at step {trainer.done:,} of {trainer.steps:,}")
    if best:
        parts.append(f"ends on the best weights, those of step {best['best_step']:,}")
    return ["; ".join(parts)] if parts else []


def _averaging(trainer: Trainer, context: Context) -> list[str]:
    averaged = any(
        group.optimizer(turn.plan.stage).arguments.get("use_ema")
        for turn in trainer.turns
        for group in optimizer_groups(turn.plan.stage, turn.partition.trained, context.variables)
    )
    line = "ends on the moving average; the training metrics are of the unaveraged weights"
    return [line] if averaged else []


def explained(diverged: Diverged, trainer: Trainer, *, saved: bool = True) -> RunError:
    stage, step = diverged.turn.plan.stage, trainer.done + 1
    kept = (
        f"The stage's weights.npz holds the weights that step {step} began with, "
        "which may themselves be the cause."
        if saved
        else "`tfpipe run` saves the weights from before such a step."
    )
    if not diverged.located:
        return run_error(stage.loss.at, f"{diverged.what} at step {step} or soon after", kept)
    message = f"{diverged.what} at step {step}"
    if culprit := find_culprit(diverged.turn, trainer.next_batch(diverged.turn), trainer.done):
        source = "the gradient of " * culprit.in_gradient + repr(culprit.node.name)
        hint = (
            "Look there for a log, a root or a division that can fail, or lower the learning rate."
        )
        return run_error(culprit.node.at, f"{message}: it began in {source}", f"{hint} {kept}")
    hint = "Lower the learning rate, clip the gradients, or check `updates` and the regularizers."
    return run_error(
        stage.at, f"{message}, though every node and gradient is finite", f"{hint} {kept}"
    )


def _description(
    plan: StagePlan[TrainStage], trainer: Trainer, batch_size: int | None, context: Context
) -> Description:
    stage, decided = plan.stage, trainer.partition
    turns = [
        {
            "name": turn.plan.stage.name,
            "every": turn.plan.stage.every,
            **({"data": str(turn.plan.stage.data)} if turn.own_batches else {}),
            **partitioned(turn.partition, context),
        }
        for turn in trainer.turns
    ]
    return {
        "optimizer": " and ".join(
            dict.fromkeys(t.plan.stage.optimizer.type for t in trainer.turns)
        ),
        "steps": trainer.steps,
        "batch_size": batch_size,
        "validation": str(stage.validation.data) if stage.validation else None,
        "xla": vars(trainer.jit),
        **_replica_fields(trainer),
        "turns": turns if plan.turns else [],
        **partitioned(decided, context),
        **modes(plan, decided.mode, context.model.graph),
    }

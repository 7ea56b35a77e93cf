"""`tfpipe check`: compares each stage's fast paths with the plain one. It imports TensorFlow."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfpipe.backend.build.builder import building
from tfpipe.backend.runtime.devices import without_tf32
from tfpipe.backend.runtime.failures import running
from tfpipe.backend.runtime.rng import seed_globals
from tfpipe.check.inference import check_inference
from tfpipe.check.results import StageCheck
from tfpipe.check.training import check_training
from tfpipe.data.load import PlanData
from tfpipe.events import Listener, Noted, Working
from tfpipe.graph import Plan
from tfpipe.graph.stages import StagePlan
from tfpipe.runs.checkpoints import Checkpoints
from tfpipe.spec.types import EvaluateStage, PredictStage, TrainStage
from tfpipe.stages import prepare_stage
from tfpipe.stages.context import Context, StageIO


def check(plan: Plan, data: PlanData, listener: Listener) -> Iterator[StageCheck]:
    """Each stage starts from the weights that the few steps of those before it have left."""
    with building(plan, data) as (plan, model):
        for warning in model.warnings:
            listener(Noted(warning))
        context = Context(plan, model, data, listener)
        for bound in plan.stages:
            listener(Working(f"checking {bound.stage.name}"))
            seed_globals(plan.spec.seed.value, bound.stage.name)
            # TF32 rounds by more than the tolerance, and each path may round differently.
            with without_tf32(), running(plan.graph, bound.stage.at):
                result = _check_stage(bound, context)
            yield result


def _check_stage(plan: StagePlan[Any], context: Context) -> StageCheck:
    stage = plan.stage
    if type(stage) is TrainStage:  # SciPy has no fast path
        return check_training(plan, context)
    if isinstance(stage, EvaluateStage | PredictStage):
        return check_inference(plan, context)
    if stage.changes_weights and not isinstance(stage, TrainStage):
        with tempfile.TemporaryDirectory(prefix="tfpipe-check-") as name:
            checkpoints = Checkpoints(Path(name), stage.name, "", [], lambda note: None)
            prepare_stage(plan, context).run(StageIO(Path(name), checkpoints))
    return StageCheck(stage.name, stage.type)

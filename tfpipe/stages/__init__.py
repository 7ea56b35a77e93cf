"""One module a stage type. Importing this package imports TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfpipe.backend.build.builder import building
from tfpipe.backend.pretrained.heads import record_class_orders
from tfpipe.backend.runtime.devices import device_name
from tfpipe.backend.runtime.failures import running
from tfpipe.backend.runtime.rng import seed_globals
from tfpipe.data.load import PlanData
from tfpipe.errors import Problems
from tfpipe.events import Listener, Noted, Working
from tfpipe.files import write_atomically
from tfpipe.graph import Plan
from tfpipe.graph.class_order import stored_orders
from tfpipe.graph.stages import StagePlan
from tfpipe.runs.artifacts.npz import read_arrays, write_arrays
from tfpipe.runs.checkpoints import Checkpoints
from tfpipe.runs.folder import GRAPH, NODES, WEIGHTS
from tfpipe.runs.record import to_text
from tfpipe.spec import types as spec
from tfpipe.stages import assign, export, load, predict
from tfpipe.stages.context import Context, Outcome, Prepared, StageIO
from tfpipe.stages.describe import stage as descriptions
from tfpipe.stages.describe.overview import overview
from tfpipe.stages.evaluate import stage as evaluate_stage
from tfpipe.stages.import_check import check_imports
from tfpipe.stages.train import scipy_fit
from tfpipe.stages.train import stage as train_stage

__all__ = ["Outcome", "Pipeline", "prepare_stage", "prepared"]

_PREPARE: Mapping[type[spec.Stage], Callable[[Any, Context], Prepared]] = {
    spec.TrainStage: train_stage.prepare,
    spec.ScipyFitStage: scipy_fit.prepare,
    spec.EvaluateStage: evaluate_stage.prepare,
    spec.PredictStage: predict.prepare,
    spec.AssignStage: assign.prepare,
    spec.LoadStage: load.prepare,
    spec.ExportStage: export.prepare,
}


@dataclass(frozen=True)
class Pipeline:
    """A built graph, with every stage ready to run on its one set of variables."""

    context: Context
    stages: Mapping[str, Prepared]

    def run(self, stage: spec.Stage, folder: Path, checkpoints: Checkpoints) -> Outcome:
        plan = self.context.plan
        seed_globals(plan.spec.seed.value, stage.name)
        with running(plan.graph, stage.at):
            outcome = self.stages[stage.name].run(StageIO(folder, checkpoints))
        if isinstance(stage, spec.TrainStage) and stage.data:
            bound = next(each for each in plan.stages if each.stage.name == stage.name)
            for part in bound.by_data:
                classes = self.context.data.source_classes.get(part.stage.data.source, {})
                record_class_orders(self.context.model, part, classes)
        device = "CPU" if isinstance(stage, spec.ExportStage) else device_name()
        return replace(outcome, details={**outcome.details, "device": device})

    def overview(self) -> dict[str, Any]:
        return overview(self.context, [stage.description for stage in self.stages.values()])

    def save_graph(self, folder: Path) -> None:
        """For TensorBoard and for the report, which then need no TensorFlow."""
        write_atomically(
            folder / GRAPH, self.context.model.ops.SerializeToString(deterministic=True)
        )
        described = overview(self.context, [])
        write_atomically(
            folder / NODES, to_text({k: v for k, v in described.items() if k != "stages"})
        )

    def load_weights(self, file: Path) -> None:
        stored = read_arrays(file)
        for name, variable in self.context.model.variables.items():
            variable.assign(stored[name])
        self.context.model.class_orders = stored_orders(file)

    def save_weights(self, folder: Path) -> None:
        model = self.context.model
        write_arrays(folder / WEIGHTS, model.snapshot(), model.class_orders)


def prepare_stage(plan: StagePlan[spec.Stage], context: Context) -> Prepared:
    stage = _PREPARE[type(plan.stage)](plan, context)
    return replace(stage, description=descriptions.common(plan, context) | stage.description)


@contextmanager
def prepared(plan: Plan, data: PlanData, listener: Listener) -> Iterator[Pipeline]:
    """Builds the graph and traces every stage, so no mistake waits behind hours of training."""
    with building(plan, data) as (plan, model):
        context = Context(plan, model, data, listener)
        for warning in context.model.warnings:
            listener(Noted(warning))
        check_imports(context)
        problems = Problems()
        stages = {}
        for bound in plan.stages:
            listener(Working(f"tracing {bound.stage.name}"))
            seed_globals(plan.spec.seed.value, bound.stage.name)
            with problems.catching(), running(plan.graph, bound.stage.at):
                stages[bound.stage.name] = prepare_stage(bound, context)
        problems.raise_errors()
        yield Pipeline(context, stages)

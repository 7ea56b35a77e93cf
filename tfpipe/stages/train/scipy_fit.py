"""Train stages that SciPy runs to convergence, and the estimates that least squares reports."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tfpipe.backend.scipy_fit.lbfgs import lbfgs
from tfpipe.backend.scipy_fit.least_squares import Solution, least_squares, uncertainty
from tfpipe.backend.scipy_fit.objective import Objective
from tfpipe.backend.scipy_fit.search import NotConverged, Search
from tfpipe.errors import Diagnostic, input_error, listing, run_error
from tfpipe.events import Noted, Progress, TrainingStarted
from tfpipe.graph.exclusions import partition
from tfpipe.graph.nodes import IS_TRAINING
from tfpipe.graph.partition import MissingGradients
from tfpipe.graph.stages import StagePlan
from tfpipe.runs.artifacts.tables import write_history
from tfpipe.spec.types import TrainStage
from tfpipe.stages.context import Context, Description, Outcome, Prepared, StageIO
from tfpipe.stages.describe.stage import modes, partitioned, variable_groups
from tfpipe.stages.train.frozen_check import FrozenCheck, late_warnings, record_fields

MOST_SHOWN = 12  # parameters, each with its error
EVALUATIONS, MEMORY = 20_000, 30
TOLERANCES = {"LeastSquares": 1e-15, "LBFGS": 1e-9}
TOLERANCES_BELOW_FLOAT64 = {"LeastSquares": 1e-7, "LBFGS": 1e-6}
SECONDS_A_REPORT = 0.2  # of progress, between the rows of the history
HISTORY_GROWTH = 1.05  # the length is not known beforehand, so the rows thin out


def prepare(plan: StagePlan[TrainStage], context: Context) -> Prepared:
    stage, rows = plan.stage, context.rows.get(plan.stage.name)
    if IS_TRAINING not in stage.feed:
        forced = context.plan.graph.in_training_mode(False)
        plan = replace(plan, mode=replace(plan.mode, training=forced))
    decided = partition(plan, context.variables, moves_state=False)
    try:
        objective = Objective(context.model, plan, decided)
    except MissingGradients as missing:
        decided = decided.settled(plan, missing.names)
        objective = Objective(context.model, plan, decided)
    _refuse_constraints(objective)
    for warning in (*late_warnings(plan, decided, context), *_warnings(objective)):
        context.listener(Noted(warning))
    most = int(_argument(stage, "max_evaluations", EVALUATIONS))

    def run(stage_io: StageIO) -> Outcome:
        context.listener(TrainingStarted(most, 1, *variable_groups(decided, context)))
        unchanged, log = FrozenCheck(context.model, decided), _Log(context)
        objective.load(rows)
        try:
            search = Search(objective, most, log.watch)
            with np.errstate(all="ignore"):  # a trial step may overflow
                outcome = _fit(search, context)
            metrics = log.add(search)  # which leaves the best values in the variables
        finally:
            objective.load(None)
        write_history(stage_io.folder, list(log.rows.values()))
        details = {"steps": search.evaluations, **outcome.details, **record_fields(decided)}
        if broken := unchanged.broken(stage):
            return Outcome(metrics, details, failure=broken)
        proofs = () if outcome.failure else (*outcome.proofs, *unchanged.proofs)
        return replace(outcome, metrics=metrics, details=details, proofs=proofs)

    description = {
        "optimizer": stage.optimizer.type,
        "steps": most,
        "converges": True,
        "batch_size": None,
        "validation": None,
        "turns": [],
        **partitioned(decided, context),
        **modes(plan, decided.mode, context.model.graph),
    }
    return Prepared(run, description)


def _argument(stage: TrainStage, name: str, default: float) -> Any:
    return stage.optimizer.arguments.get(name, default)


def _refuse_constraints(objective: Objective) -> None:
    variables, method = objective.model.variables, objective.plan.stage.optimizer
    if names := [n for n in objective.partition.trained if variables[n].constraint is not None]:
        raise input_error(
            method.at,
            f"{method.type} cannot keep the constraint on {listing(names)}",
            "Use a Variable with `bounds`, freeze it, or train with a Keras optimizer.",
        )


def _warnings(objective: Objective) -> Iterator[Diagnostic]:
    stage = objective.plan.stage
    method = stage.optimizer
    if objective.dtype.name != "float64":
        message = f"{method.type} runs in {objective.dtype.name} here, so expect few exact digits"
        hint = "Set `graph.dtype: float64`, and give no variable a narrower type."
        yield Diagnostic(method.at, message, hint, "warning")
    if objective.is_random:
        message = f"{method.type} needs a fixed function, so each random draw is made only once"
        hint = "For a new draw at each step, use a Keras optimizer."
        yield Diagnostic(stage.loss.at, message, hint, "warning")
    if objective.squares and objective.penalised:
        message = "LeastSquares does not count regularizers"
        hint = "Add the penalty to `residuals`, or use LBFGS."
        yield Diagnostic(method.at, message, hint, "warning")


class _Log:
    def __init__(self, context: Context) -> None:
        self.rows: dict[int, dict[str, float]] = {}
        self._listener = context.listener
        self._due = 0.0
        self._reported_at = 0.0

    def watch(self, search: Search) -> None:
        if search.evaluations >= self._due:
            self._due = search.evaluations * HISTORY_GROWTH
            self.add(search)
        elif time.perf_counter() - self._reported_at > SECONDS_A_REPORT:
            self._measure(search)

    def add(self, search: Search) -> dict[str, float]:
        metrics = self._measure(search)
        self.rows[search.evaluations] = {"step": search.evaluations, **metrics}
        return metrics

    def _measure(self, search: Search) -> dict[str, float]:
        metrics = search.objective.metrics(search.best)
        self._listener(Progress(search.evaluations, metrics))
        self._reported_at = time.perf_counter()
        return metrics


def _fit(search: Search, context: Context) -> Outcome:
    objective, stage = search.objective, search.objective.plan.stage
    defaults = TOLERANCES if objective.dtype.name == "float64" else TOLERANCES_BELOW_FLOAT64
    default = defaults[stage.optimizer.type]
    tolerance = max(_argument(stage, "tolerance", default), np.finfo(np.float64).eps)
    details: Description = {}
    lines: list[str] = []
    try:
        if objective.squares:
            details, lines = _estimates(search, least_squares(search, tolerance), context)
        else:
            lbfgs(search, tolerance, int(_argument(stage, "memory", MEMORY)))
    except NotConverged as stop:
        began = bool(np.isfinite(search.loss))
        message = f"{stage.optimizer.type} {'did not converge' if began else 'cannot start'}"
        kept = " The stage's weights.npz holds the best values that it found." * began
        at = stage.optimizer.at if began else stage.loss.at
        failure = run_error(at, f"{message}: {stop.why}", stop.hint + kept)
        return Outcome(details={"converged": False}, failure=failure, keep=began)
    proofs = (f"converged in {search.evaluations:,} evaluations", *lines)
    return Outcome(details={"converged": True, **details}, proofs=proofs)


def _estimates(
    search: Search, solution: Solution, context: Context
) -> tuple[Description, list[str]]:
    """The record's fields, and a line for each parameter of a small fit."""
    objective, parameters = search.objective, search.objective.parameters
    found = uncertainty(solution, search.loss, objective.epsilon)

    def warn(message: str, hint: str) -> None:
        context.listener(Noted(Diagnostic(objective.plan.stage.loss.at, message, hint, "warning")))

    if names := listing(parameters.labels(solution.on_bound), most=6):
        hint = "The other errors take that value as fixed. Widen the bounds if it is not meant."
        warn(f"there is no standard error for {names}, on a bound", hint)
    if not found.degrees_of_freedom:
        hint = "Fit more rows or fewer parameters."
        warn("there are no standard errors, as no degrees of freedom are left", hint)
    elif names := listing(parameters.labels(found.undetermined), most=6):
        hint = "The Jacobian is rank-deficient. Freeze one of them, or start elsewhere."
        warn(f"there is no standard error for {names}, which the data do not determine", hint)
    if solution.estimated:
        hint = "Look for a root or a power of zero."
        warn("some derivatives are undefined, and finite differences stand in for them", hint)

    objective.evaluate(search.best)
    variables = zip(parameters.names, parameters.variables, strict=True)
    details = {
        "values": {name: variable.numpy().tolist() for name, variable in variables},
        "standard_errors": {
            name: np.where(np.isnan(errors), np.array(None), errors).tolist()
            for name, errors in parameters.by_name(found.errors).items()
        },
        "residual_sum_of_squares": search.loss,
        "degrees_of_freedom": found.degrees_of_freedom,
    }
    if parameters.count > MOST_SHOWN:
        return details, []
    labels = parameters.labels(np.ones(parameters.count, bool))
    return details, [
        f"{label} = {value:.8g}"
        + (" (no standard error)" if np.isnan(error) else f" ± {error:.3g}")
        for label, value, error in zip(labels, search.best, found.errors, strict=True)
    ]

"""The evaluate stage."""

from __future__ import annotations

import operator
from collections.abc import Mapping

import numpy as np

from tfpipe.errors import Diagnostic, RunError
from tfpipe.graph.stages import StagePlan
from tfpipe.spec.types import EvaluateStage, Expectation
from tfpipe.stages.context import Context, Outcome, Prepared, StageIO
from tfpipe.stages.evaluate.evaluation import Evaluation

_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def prepare(plan: StagePlan[EvaluateStage], context: Context) -> Prepared:
    stage, evaluation = plan.stage, Evaluation(plan, context)

    def run(stage_io: StageIO) -> Outcome:
        scores = evaluation.measure()
        scores.write(stage_io.folder)
        metrics, details = scores.metrics, scores.details()
        missed = [_miss(e, metrics) for e in stage.expect if not _holds(e, metrics)]
        met = tuple(f"{_text(e)}, as expected" for e in stage.expect if _holds(e, metrics))
        failure = RunError(*missed) if missed else None
        # The tables are wanted most when an expectation is missed.
        return Outcome(metrics, details, met, failure, keep=bool(details))

    return Prepared(run)


def _holds(expected: Expectation, metrics: Mapping[str, float]) -> bool:
    value = metrics[expected.metric]
    return not np.isnan(value) and _COMPARISONS[expected.comparison](value, expected.bound)


def _text(expected: Expectation) -> str:
    return f"{expected.metric} {expected.comparison} {expected.bound:.15g}"


def _miss(expected: Expectation, metrics: Mapping[str, float]) -> Diagnostic:
    value = metrics[expected.metric]
    shown = f"{value:.6g}" if float(f"{value:.6g}") != expected.bound else repr(value)
    return Diagnostic(
        expected.at,
        f"expected {_text(expected)}, but it is {shown}",
        "The stages after this one did not run. Improve the model, or change `expect`.",
    )

"""What a least-squares fit says of its parameters: values, standard errors and warnings."""

from __future__ import annotations

import numpy as np

from tfpipe.backend.scipy_fit.least_squares import Solution, uncertainty
from tfpipe.backend.scipy_fit.search import Search
from tfpipe.errors import Diagnostic, listing
from tfpipe.events import Noted
from tfpipe.stages.context import Context, Description

MOST_SHOWN = 12  # parameters, each with its error


def estimates(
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

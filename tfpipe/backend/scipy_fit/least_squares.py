"""SciPy's trust-region method, and a check of its answer that does not depend on units."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from tfpipe.backend.scipy_fit.jacobian import Jacobian
from tfpipe.backend.scipy_fit.search import NotConverged, Search
from tfpipe.backend.training.metric_means import Numbers

LARGEST_JACOBIAN = 2**27  # entries: a gigabyte, of which SciPy makes several copies
POLISHING_STEPS = 5
ROUNDINGS = 100  # how many roundings a residual may be off by


@dataclass(frozen=True)
class Solution:
    jacobian: Numbers
    on_bound: npt.NDArray[np.bool_]
    estimated: bool  # some entries of the Jacobian are finite differences


def least_squares(search: Search, tolerance: float) -> Solution:
    search.begin()
    if (rows := len(search.values)) * len(search.best) > LARGEST_JACOBIAN:
        why = f"a Jacobian of {rows:,} by {len(search.best):,} is too large"
        raise NotConverged(why, "Use `optimizer: LBFGS` with a `loss`, or fit fewer rows.")
    jacobian = Jacobian(search.objective, search.best, search.values)
    first = min(1.0, search.loss**0.5)

    # SciPy also stops when its steps are merely small, as they are where the parameters differ
    # greatly in size. It then goes on in units taken from the Jacobian.
    scale: float | str = 1.0
    while True:
        before = search.loss
        _descend(search, jacobian, tolerance, scale)
        matrix = _finite(jacobian, search.best)
        settled, bound = _examine(search, matrix, tolerance, first)
        if settled:
            _land(search, bound)
            matrix = _polish(search, jacobian, np.isnan(bound), first)
            return Solution(matrix, ~np.isnan(bound), jacobian.estimated)
        if scale == "jac" and search.loss >= before * (1 - tolerance):
            raise search.stalled()
        scale = "jac"


def _descend(search: Search, jacobian: Jacobian, tolerance: float, scale: float | str) -> None:
    from scipy import optimize

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Setting `.tol` below")
        optimize.least_squares(
            search.evaluate,
            search.best,
            lambda vector: _finite(jacobian, vector),
            bounds=(search.low, search.high),
            x_scale=scale,
            ftol=tolerance,
            xtol=max(tolerance, search.objective.epsilon),
            gtol=np.finfo(np.float64).tiny,  # it is absolute, so it would depend on the units
            max_nfev=np.iinfo(np.int64).max,  # the search counts them
        )


def _finite(jacobian: Jacobian, vector: Numbers) -> Numbers:
    matrix = jacobian(vector)
    if not np.isfinite(np.square(matrix).sum()):
        hint = "Start elsewhere, or add `bounds` that keep logs, roots and divisions defined."
        raise NotConverged("the Jacobian is not finite", hint)
    return matrix


def _examine(
    search: Search, matrix: Numbers, tolerance: float, first: float
) -> tuple[bool, Numbers]:
    """Whether no parameter could still explain part of the residuals; the bound each is on."""
    vector = search.best
    lengths = np.linalg.norm(matrix, axis=0)
    if search.loss and not lengths.any():
        hint = "Start where the residuals depend on the parameters, such as away from zero."
        raise NotConverged("the Jacobian is zero, so there is no direction to go in", hint)
    steps = -(search.values @ matrix) / np.where(lengths > 0, lengths, 1) ** 2
    negligible = (100 * tolerance * search.loss + _rounding(search, matrix, first)) ** 0.5
    targets = np.clip(vector + steps, search.low, search.high)
    settled = bool((np.abs(targets - vector) * lengths <= negligible).all())
    return settled, np.where((targets == search.low) | (targets == search.high), targets, np.nan)


def _rounding(search: Search, matrix: Numbers, first: float) -> float:
    """How far rounding alone may move the sum of squares."""
    terms = float(np.linalg.norm(np.abs(matrix) @ np.abs(search.best))) + first + search.loss**0.5
    noise = ROUNDINGS * search.objective.epsilon * terms
    return noise * (search.loss**0.5 + noise)


def _polish(
    search: Search, jacobian: Jacobian, inside: npt.NDArray[np.bool_], first: float
) -> Numbers:
    """Takes Gauss-Newton steps while they shrink, and returns the last Jacobian.

    The sum of squares is flat at its minimum, so comparing sums finds only half of the digits.
    """
    matrix = _finite(jacobian, search.best)
    ceiling = search.loss + _rounding(search, matrix, first)
    step, size = _gauss_newton(matrix * inside, search.values, search.objective.epsilon)
    for _ in range(POLISHING_STEPS):
        vector = np.clip(search.best + step * inside, search.low, search.high)
        values, there = search.objective.evaluate(vector), jacobian(vector)
        if not (values @ values <= ceiling and np.isfinite(there).all()):
            break
        step, smaller = _gauss_newton(there * inside, values, search.objective.epsilon)
        if smaller >= size:
            break
        search.best, search.loss, search.values = vector, float(values @ values), values
        matrix, size = there, smaller
    return matrix


def _gauss_newton(matrix: Numbers, residuals: Numbers, epsilon: float) -> tuple[Numbers, float]:
    """The step, and how far it would move the residuals."""
    lengths = np.linalg.norm(matrix, axis=0)
    lengths[lengths == 0] = 1
    step = np.linalg.lstsq(matrix / lengths, -residuals, ROUNDINGS * epsilon)[0] / lengths
    return step, float(np.linalg.norm(matrix @ step))


def _land(search: Search, bound: Numbers) -> None:
    """SciPy stays a hair inside the bounds."""
    landed = np.where(np.isnan(bound), search.best, bound)
    values = search.objective.evaluate(landed)
    if (loss := float(values @ values)) <= search.loss * (1 + ROUNDINGS * search.objective.epsilon):
        search.best, search.loss, search.values = landed, loss, values


@dataclass(frozen=True)
class Uncertainty:
    errors: Numbers  # NaN where there is none
    degrees_of_freedom: int
    undetermined: npt.NDArray[np.bool_]  # it can change, with others, and leave the fit as it is


def uncertainty(solution: Solution, sum_of_squares: float, epsilon: float) -> Uncertainty:
    """A parameter on a bound counts as fixed there."""
    inside = ~solution.on_bound
    matrix = solution.jacobian[:, inside]
    # Columns of one length make the rank independent of units. Decomposing the Jacobian itself,
    # and not its square, keeps twice the digits.
    lengths = np.linalg.norm(matrix, axis=0)
    lengths[lengths == 0] = 1
    _, singular, directions = np.linalg.svd(matrix / lengths, full_matrices=False)
    kept = singular > singular.max(initial=0) * epsilon * max(10, len(matrix) ** 0.5)
    freedom = len(matrix) - int(kept.sum())

    undetermined, errors = np.zeros(len(inside), bool), np.full(len(inside), np.nan)
    undetermined[inside] = 1 - np.square(directions[kept]).sum(axis=0) > 1000 * epsilon
    if freedom:
        spread = np.linalg.norm(directions[kept] / singular[kept, None], axis=0) / lengths
        errors[inside] = spread * (sum_of_squares / freedom) ** 0.5
    errors[undetermined] = np.nan
    return Uncertainty(errors, freedom, undetermined)

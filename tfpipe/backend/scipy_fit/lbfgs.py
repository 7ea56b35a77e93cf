"""SciPy's L-BFGS-B, with a stopping rule that one short step cannot satisfy."""

from __future__ import annotations

from collections import deque

import numpy as np

from tfpipe.backend.scipy_fit.search import Search
from tfpipe.backend.training.metric_means import Numbers

WINDOW = 10  # iterations, over which progress is measured
STILL_FALLING = 1e-3  # of the loss: a fall that counts, however small the loss is
PROBE = 1e-4  # of the parameters' size: the distance over which curvature is measured


def lbfgs(search: Search, tolerance: float, memory: int) -> None:
    search.begin()
    first = min(1.0, abs(search.loss))
    while True:
        before = search.loss
        level = _levels_off(search, tolerance, memory)
        negligible = max(tolerance, 100 * search.objective.epsilon) * max(abs(search.loss), first)
        fell = before - search.loss > negligible
        # A loss also levels off against a wall, and a line search also fails at a minimum, once
        # only rounding is left. The gradient tells which it is.
        allowed = max(negligible, STILL_FALLING * abs(search.loss) * level)
        if (level or not fell) and _promised_fall(search) <= allowed:
            return
        if not fell:
            raise search.stalled()


def _levels_off(search: Search, tolerance: float, memory: int) -> bool:
    from scipy import optimize

    losses: deque[float] = deque([search.loss], maxlen=WINDOW + 1)
    unit = np.linalg.norm(search.values[1:]) or 1  # SciPy's first step depends on the loss's units
    wall = (search.loss + (abs(search.loss) or unit)) / unit

    def evaluate(vector: Numbers) -> tuple[float, Numbers]:
        values = search.evaluate(vector) / unit
        # The line search backs away from a high loss, but not from a NaN.
        return (values[0], values[1:]) if np.isfinite(values).all() else (wall, 0 * vector)

    def is_level() -> bool:
        size = abs(search.loss)
        small = min(tolerance * max(size, 1), max(tolerance, STILL_FALLING) * size)
        return len(losses) > WINDOW and losses[0] - losses[-1] <= small

    def after_iteration(_: Numbers) -> None:
        losses.append(search.loss)
        if is_level():
            raise StopIteration

    endless = np.iinfo(np.int32).max  # the search counts the evaluations
    optimize.minimize(
        evaluate,
        search.best,
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(search.low, search.high),
        callback=after_iteration,
        options={"maxcor": memory, "ftol": 0, "gtol": 0, "maxls": 50}
        | {"maxfun": endless, "maxiter": endless},
    )
    return is_level()


def _promised_fall(search: Search) -> float:
    """How much lower the loss would get downhill, by its slope and its curvature."""
    vector, gradient = search.best, search.values[1:]
    blocked = np.where(gradient > 0, vector <= search.low, vector >= search.high)
    downhill = np.where(blocked, 0, -gradient)
    if not (length := np.linalg.norm(downhill)):
        return 0.0
    reach = PROBE * max(float(np.linalg.norm(vector)), PROBE)
    probe = np.clip(vector + downhill / length * reach, search.low, search.high)
    slope = gradient @ (probe - vector)
    curvature = (search.objective.evaluate(probe)[1:] - gradient) @ (probe - vector)
    return float(slope**2 / (2 * curvature)) if curvature > 0 else np.inf

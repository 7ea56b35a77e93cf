"""Tells a real difference from rounding, by measuring how far rounding moves the same results.

No fixed tolerance can: Adam makes a full step of a gradient that is nothing but rounding error, as
that of a bias before a batch normalization is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.check.results import Difference, Observed

Trial = Callable[[], Sequence[Observed]]

TOLERANCE = 3e-4  # of an array's norm, or of that of a variable's change
LAST_PLACES = 8  # by which storing a variable at each step may round it
MOST_PERTURBATIONS = 8
MARGIN = 10  # times what a perturbation changes


def first_difference(
    trial: Sequence[Observed], plain: Trial, model: BuiltModel
) -> Difference | None:
    """`plain` is called again, on perturbed weights, while something is left to explain."""
    expected = {(each.kind, each.name): each for each in plain()}
    gaps = {
        key: gap
        for each in trial
        if (key := (each.kind, each.name)) in expected
        and (gap := _distance(each, expected[key])) > _tolerance(expected[key])
    }
    for seed in range(MOST_PERTURBATIONS):
        if not gaps:
            break
        with _perturbed(model, seed):
            for each in plain():
                if (key := (each.kind, each.name)) in gaps:
                    noise = _distance(each, expected[key])
                    if np.isfinite(noise) and gaps[key] <= MARGIN * noise:
                        del gaps[key]
    for each in trial:
        if (key := (each.kind, each.name)) in gaps:
            largest = float(np.abs(_errors(each, expected[key])).max())
            return Difference(*key, largest if np.isfinite(largest) else None)
    return None


@contextmanager
def weights_restored(model: BuiltModel) -> Iterator[None]:
    before = {name: variable.value.read_value() for name, variable in model.variables.items()}
    try:
        yield
    finally:
        for name, value in before.items():
            model.variables[name].value.assign(value)


@contextmanager
def _perturbed(model: BuiltModel, seed: int) -> Iterator[None]:
    """Moves every weight in the last places of the type that the layers compute in."""
    precision, generator = model.runtime.precision, np.random.default_rng(seed)
    with weights_restored(model):
        for name, variable in model.variables.items():
            if model.info[name].kind == "trainable":
                dtype = precision.value.removeprefix("mixed_") if precision else variable.dtype
                factor = 1 + _epsilon(dtype) * generator.uniform(-2, 2, variable.shape)
                value = np.asarray(variable.value.numpy())
                variable.value.assign(model.bounded(name, tf.cast(value * factor, value.dtype)))
        yield


def _epsilon(dtype: Any) -> float:
    """Keras passes some constants through float32, so nothing finer is asked of float64."""
    return {"bfloat16": 2**-7, "float16": 2**-10}.get(tf.as_dtype(dtype).name, 2**-23)


def _change(observed: Observed) -> Any:
    value = observed.value.astype(np.result_type(observed.value.dtype, np.float64))
    if observed.start is None:
        return value
    return value - np.where(np.isfinite(observed.start), observed.start, 0).astype(value.dtype)


def _errors(first: Observed, second: Observed) -> Any:
    """Infinite where the two cannot be subtracted, unless they are the same there."""
    if first.value.shape != second.value.shape:
        return np.array(np.inf)
    if first.value.dtype.kind in "OSU":
        return np.where(first.value == second.value, 0, np.inf)
    one, other = _change(first), _change(second)
    same = (one == other) | (np.isnan(one) & np.isnan(other))
    with np.errstate(invalid="ignore"):
        return np.where(same, 0, np.nan_to_num(one - other, nan=np.inf, posinf=np.inf))


def _distance(first: Observed, second: Observed) -> float:
    with np.errstate(over="ignore"):
        return float(np.linalg.norm(_errors(first, second).ravel()))


def _tolerance(expected: Observed) -> float:
    if expected.value.dtype.kind in "OSUbiu":
        return 0.0

    def norm(array: Any) -> float:
        return float(np.linalg.norm(array[np.isfinite(array)]))

    size = norm(_change(Observed(expected.kind, expected.name, expected.value)))
    return TOLERANCE * norm(_change(expected)) + LAST_PLACES * _epsilon(expected.value.dtype) * size

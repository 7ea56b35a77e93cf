"""Numbers that change over a stage: learning rates, and scheduled placeholders."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.layers.objects import make
from tfpipe.backend.runtime.failures import errors_at
from tfpipe.spec.keras import catalog
from tfpipe.spec.types import ObjectConfig, Ramp

# From a count that starts at 0 to a float64 scalar.
Curve = Callable[[tf.Tensor], tf.Tensor]


def rate_curve(rate: float | ObjectConfig, updates: int, warmup: float | None) -> Curve:
    """A schedule begins where the warm-up ends. A `warmup` below 1 is a fraction of the updates."""
    if not warmup:
        return curve(rate, updates)
    rising = int(warmup) if warmup >= 1 else max(1, round(warmup * updates))
    after = curve(rate, updates - rising)

    def warmed(count: tf.Tensor) -> tf.Tensor:
        # From 1, as a rate of zero wastes an update, and Ftrl divides by it.
        fraction = tf.cast(tf.minimum(count + 1, rising), tf.float64) / rising
        return fraction * after(tf.maximum(count - rising, 0))

    return warmed


def curve(declared: float | Ramp | ObjectConfig, length: int) -> Curve:
    """`length` is that of a ramp or a schedule that gives none."""
    if isinstance(declared, Ramp):
        return _ramp(declared, declared.steps or length)
    if isinstance(declared, ObjectConfig):
        return _schedule(declared, length)
    return lambda count: _exact(declared)


def _ramp(ramp: Ramp, steps: int) -> Curve:
    def value(count: tf.Tensor) -> tf.Tensor:
        start, end = _exact(ramp.start), _exact(ramp.end)
        done = tf.cast(tf.minimum(count, steps - 1), tf.float64) / max(steps - 1, 1)
        if ramp.curve == "exponential":
            between = start * (end / start) ** done
        else:
            fraction = (1 - tf.cos(math.pi * done)) / 2 if ramp.curve == "cosine" else done
            between = start + (end - start) * fraction
        return tf.where(count >= steps - 1, end, between)

    return value


def _schedule(config: ObjectConfig, length: int) -> Curve:
    if signature := catalog.keras_class(config.type):
        arguments = {name: _in_float64(name, value) for name, value in config.arguments.items()}
        if "decay_steps" in signature.parameters and arguments.get("decay_steps") is None:
            warms_up = arguments.get("warmup_target") is not None  # else Keras ignores the steps
            rising = (arguments.get("warmup_steps") or 0) * warms_up
            arguments["decay_steps"] = max(1, length - rising)
        config = replace(config, arguments=arguments)
    schedule = make(config, "schedule")

    def value(count: tf.Tensor) -> tf.Tensor:
        with errors_at(config.at, f"{config.type} cannot be computed"):
            return tf.reshape(tf.cast(schedule(count), tf.float64), [])

    return value


def _in_float64(name: str, value: Any) -> Any:
    """A Keras schedule computes in the type of its first value, even if that is an integer."""
    if name == "values" and isinstance(value, tuple):
        return tuple(_in_float64(name, item) for item in value)
    is_count = name.endswith("_steps")
    return np.float64(value) if type(value) in (int, float) and not is_count else value


def _exact(number: float) -> tf.Tensor:
    return tf.constant(number, tf.float64)

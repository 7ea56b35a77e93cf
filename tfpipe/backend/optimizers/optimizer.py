"""From gradients to new weights: accumulation, clipping, the update itself, and the average.

Keras's optimizers make only the update. Their own accumulation advances schedules and averages at
every batch, and their `global_clipnorm` could not span variables that have different rates.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfpipe.backend.compat.keras_optimizers import exempt_from_decay, renamed
from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.core.values import Gradients
from tfpipe.backend.layers.objects import make
from tfpipe.backend.optimizers.frozen_slices import FrozenSlices
from tfpipe.backend.optimizers.fused import apply_fused, can_fuse
from tfpipe.backend.optimizers.schedules import Curve, rate_curve
from tfpipe.backend.runtime.failures import errors_at
from tfpipe.errors import Diagnostic
from tfpipe.spec.types import ObjectConfig, ScopeRule


def _summed_rows(gradient: Any, optimizer: Any) -> Any:
    """The gradient in a form that gives the update of the dense one.

    An embedding's gradient lists a row once for each lookup, and Keras's optimizers would square
    those parts separately. Most of them pass over the whole table anyway, so it stays sparse only
    for those that leave a row with no gradient alone.
    """
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    if type(optimizer) is keras.optimizers.SGD and not optimizer.momentum:
        return gradient  # linear, so the parts add up
    if type(optimizer) is keras.optimizers.Adagrad:
        return _summed_into_first(gradient)
    return tf.convert_to_tensor(gradient)


def _summed_into_first(gradient: tf.IndexedSlices) -> tf.IndexedSlices:
    """A row's later entries become zeros. XLA could not compile `tf.unique`, which drops them."""
    rows, count = gradient.indices, tf.size(gradient.indices)
    first = tf.math.unsorted_segment_min(tf.range(count), rows, gradient.dense_shape[0])
    values = tf.math.unsorted_segment_sum(gradient.values, tf.gather(first, rows), count)
    return tf.IndexedSlices(values, rows, gradient.dense_shape)


@dataclass(frozen=True)
class Group:
    """Variables that share a rate, and the Keras optimizer that moves them."""

    variables: Mapping[str, Any]
    optimizer: Any
    rate: Curve
    may_fuse: bool

    def apply(self, gradients: Gradients, rate: tf.Tensor, count: tf.Tensor) -> None:
        """The one place where a gradient changes a weight."""
        optimizer = self.optimizer
        own = [_summed_rows(gradients[name], optimizer) for name in self.variables]
        if self.may_fuse and can_fuse(optimizer, own):
            apply_fused(optimizer, own, [*self.variables.values()], rate, count)
            return
        optimizer.learning_rate.assign(tf.cast(rate, optimizer.learning_rate.dtype))
        if isinstance(optimizer, keras.optimizers.ScheduleFreeAdamW):
            self._start_from_the_weights()
        with renamed(self.variables):
            optimizer.apply(own, [*self.variables.values()])

    def _start_from_the_weights(self) -> None:
        """It copies the weights when it is built, which is before any earlier stage has run."""
        copies = [slot for slot in self.optimizer.variables if slot.name.endswith("_momentum")]
        first = tf.equal(self.optimizer.iterations.value, 0)
        for copy, variable in zip(copies, self.variables.values(), strict=True):
            copy.assign(tf.where(first, variable.value, copy.value))


class Optimizer:
    """One `optimizer` of the spec. `batches` is how many it will be given in all."""

    def __init__(
        self,
        config: ObjectConfig,
        model: BuiltModel,
        slices: FrozenSlices,
        batches: int,
        warmup: float | None,
    ) -> None:
        self._config = config
        self._model = model
        self._slices = slices
        self._batches = batches
        self._warmup = warmup
        self._options = self._keras()  # never built: it checks the arguments, and has the defaults
        self._accumulation_steps: int = self._options.gradient_accumulation_steps or 1
        given: Any = config.arguments.get("learning_rate")
        self._declared = float(self._options.learning_rate) if given is None else given
        self._rate = self._curve(self._declared)
        self._updates = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._rows = tf.Variable(0, dtype=tf.float64, trainable=False)  # of those in `_sums`
        self._groups: list[Group] = []
        self._variables: dict[str, tf.Variable] = {}
        self._sums: dict[str, tf.Variable] = {}
        # Those with `overwrite_with_gradient`, as float8's scales. Keras accumulates their maximum.
        self._overwritten: dict[str, tf.Variable] = {}
        self._maxima: dict[str, tf.Variable] = {}
        self._averages: dict[str, tf.Variable] = {}

    def add(self, names: Collection[str], rule: ScopeRule | None, exempt: Collection[str]) -> None:
        """Adds these variables, at the rule's rate. Those in `exempt` do not decay.

        It is never given a frozen variable, so no decay, momentum or average can reach one.
        """
        variables = {name: self._model.variables[name] for name in names}
        for name in [n for n, variable in variables.items() if variable.overwrite_with_gradient]:
            self._overwritten[name] = variables.pop(name).value
            if self._accumulation_steps > 1:
                self._maxima[name] = _zeros_like(self._overwritten[name])
        if not variables:
            return
        declared = self._declared
        if rule and rule.learning_rate is not None:
            declared = rule.learning_rate
        with self._errors_at_config(), renamed(variables):
            optimizer = self._bare(scheduled=isinstance(declared, ObjectConfig))
            if all(variable.dtype == "float64" for variable in variables.values()):
                _widen_betas(optimizer)
            exempt_from_decay(optimizer, [variables[n] for n in variables if n in exempt])
            optimizer.build([*variables.values()])
            for name, variable in variables.items():
                self._variables[name] = variable.value
                if self._accumulation_steps > 1:
                    self._sums[name] = _zeros_like(variable.value)
                if self._options.use_ema:
                    self._averages[name] = _zeros_like(variable.value)
        rate, scale = self._curve(declared), (rule and rule.scale) or 1.0
        may_fuse = self._model.runtime.fused_update
        self._groups.append(Group(variables, optimizer, lambda at: rate(at) * scale, may_fuse))

    def warnings(self) -> Iterator[Diagnostic]:
        for pattern in _excluded_layers(self._options):
            with self._errors_at_config():
                matches = any(re.search(pattern, name) for name in self._model.variables)
            if not matches:
                message = f"'{pattern}' in `exclude_layers` matches no variable"
                hint = "It is searched for in names such as encoder.fc.kernel."
                yield Diagnostic(self._config.at, message, hint, "warning")

    @property
    def state(self) -> list[tf.Variable]:
        slots = (slot.value for group in self._groups for slot in group.optimizer.variables)
        return [self._updates, *self._accumulated, *slots, *self._averages.values()]

    @property
    def _accumulated(self) -> list[tf.Variable]:
        return [self._rows, *self._sums.values(), *self._maxima.values()]

    def rate(self) -> tf.Tensor:
        """The declared rate at the next update."""
        return self._rate(self._updates.read_value())

    def averages(self) -> Mapping[str, tf.Variable]:
        """Empty without `use_ema`, and before the first update."""
        return self._averages if self._averages and int(self._updates) else {}

    def take(
        self, gradients: Gradients, index: tf.Tensor, rows: tf.Tensor, scale: tf.Tensor
    ) -> None:
        """Takes the gradients of the batch at `index`, which has so many rows."""
        own = {name: gradients[name] for name in (*self._variables, *self._overwritten)}
        if self._accumulation_steps == 1:
            self._update(own, scale)
            return
        weight = tf.cast(rows, tf.float64)
        self._rows.assign_add(weight)
        for name, total in self._sums.items():
            total.assign_add(tf.convert_to_tensor(own[name]) * tf.cast(weight, total.dtype))
        for name, most in self._maxima.items():
            most.assign(tf.maximum(most, tf.convert_to_tensor(own[name])))
        due = ((index + 1) % self._accumulation_steps == 0) | (index + 1 == self._batches)
        tf.cond(due, lambda: self._update_from_sums(scale), lambda: None)

    def _update_from_sums(self, scale: tf.Tensor) -> None:
        means = {name: s / tf.cast(self._rows, s.dtype) for name, s in self._sums.items()}
        self._update(means | self._maxima, scale)
        for total in self._accumulated:
            total.assign(tf.zeros_like(total))

    def _update(self, gradients: Gradients, scale: tf.Tensor) -> None:
        count = self._updates.read_value()
        with self._errors_at_config(), self._slices.kept():
            for name, variable in self._overwritten.items():
                variable.assign(tf.convert_to_tensor(gradients[name]))
            gradients = _clipped({name: gradients[name] for name in self._variables}, self._options)
            for group in self._groups:
                group.apply(gradients, group.rate(count) * scale, count)
            for name, variable in self._variables.items():
                if self._model.has_bounds(name):
                    variable.assign(self._model.bounded(name, variable.read_value()))
            self._average(count)
        self._updates.assign_add(1)

    def _average(self, count: tf.Tensor) -> None:
        for name, average in self._averages.items():
            variable = self._variables[name]
            momentum = tf.constant(self._options.ema_momentum, average.dtype)
            moved = momentum * average + (1 - momentum) * variable
            # Rounding could put the mean of two values on a bound just beyond it.
            average.assign(self._model.bounded(name, tf.where(count == 0, variable, moved)))
            if period := self._options.ema_overwrite_frequency:
                variable.assign(tf.where((count + 1) % period == 0, average, variable))

    def _curve(self, rate: float | ObjectConfig) -> Curve:
        return rate_curve(rate, -(-self._batches // self._accumulation_steps), self._warmup)

    def _keras(self) -> Any:
        arguments = self._config.arguments.items()
        fixed = {k: v for k, v in arguments if k != "learning_rate" or isinstance(v, float)}
        if fixed.get("gradient_accumulation_steps") == 1:  # Keras refuses it, but a sweep wants it
            del fixed["gradient_accumulation_steps"]
        if "learning_rate" in self._config.arguments:
            fixed.setdefault("learning_rate", 1.0)  # a plugin's optimizer may have no default
        return make(replace(self._config, arguments=fixed), "optimizer")

    def _bare(self, *, scheduled: bool) -> Any:
        """A Keras optimizer with clipping, accumulation and averaging off: this class does them."""
        optimizer = self._keras()
        optimizer.clipnorm = optimizer.clipvalue = optimizer.global_clipnorm = None
        optimizer.gradient_accumulation_steps, optimizer.use_ema = None, False
        if optimizer.weight_decay:  # a Python float would pass through float32
            optimizer.weight_decay = np.float64(optimizer.weight_decay)
        if scheduled and isinstance(optimizer, keras.optimizers.Adafactor):
            optimizer.relative_step = False  # as in Keras, a schedule replaces its own
        if isinstance(optimizer, keras.optimizers.Muon):
            optimizer.exclude_layers = _excluded_layers(optimizer)
        return optimizer

    def _errors_at_config(self) -> Any:
        return errors_at(self._config.at, f"{self._config.type} cannot train these variables")


def _widen_betas(optimizer: Any) -> None:
    """Keras casts a Python float by way of float32, which leaves Adam's step with five digits."""
    if type(optimizer).__module__.startswith("keras.") and hasattr(optimizer, "beta_2"):
        optimizer.beta_1, optimizer.beta_2 = np.array([optimizer.beta_1, optimizer.beta_2], float)


def _excluded_layers(optimizer: Any) -> list[str]:
    """Muon's patterns. Where Keras's paths have a slash, the spec's names have a dot."""
    patterns = optimizer.exclude_layers if isinstance(optimizer, keras.optimizers.Muon) else []
    return [pattern.replace("/", r"\.") for pattern in tf.nest.flatten(patterns)]


def _clipped(gradients: Gradients, options: Any) -> Gradients:
    if not (gradients and (options.clipvalue or options.clipnorm or options.global_clipnorm)):
        return gradients
    # A sparse gradient may list a row twice, and it is their sum that must be clipped.
    dense = {name: tf.convert_to_tensor(gradient) for name, gradient in gradients.items()}
    if most := options.clipvalue:
        return {name: tf.clip_by_value(g, -most, most) for name, g in dense.items()}
    if most := options.clipnorm:
        return {name: tf.clip_by_norm(g, most) for name, g in dense.items()}
    squares = [tf.cast(tf.reduce_sum(tf.square(g)), tf.float64) for g in dense.values()]
    most = tf.constant(options.global_clipnorm, tf.float64)
    factor = most / tf.maximum(tf.sqrt(tf.add_n(squares)), most)
    return {name: g * tf.cast(factor, g.dtype) for name, g in dense.items()}


def _zeros_like(variable: tf.Variable) -> tf.Variable:
    return tf.Variable(tf.zeros(variable.shape, variable.dtype), trainable=False)

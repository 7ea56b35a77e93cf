"""The common optimizers' updates, each as one kernel for a variable where Keras runs a dozen.

They are Keras's own formulas on Keras's own slots, so the two differ in rounding only.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.compat import keras_optimizers


def can_fuse(optimizer: Any, gradients: Sequence[Any]) -> bool:
    """Exact types only, as a subclass may have another formula."""
    if type(optimizer) is keras.optimizers.SGD:
        # Without momentum, Keras touches just the rows that a sparse gradient names.
        return bool(optimizer.momentum) or all(isinstance(g, tf.Tensor) for g in gradients)
    return (
        type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW) and not optimizer.amsgrad
    )


def apply_fused(
    optimizer: Any,
    gradients: Sequence[Any],
    variables: Sequence[Any],
    rate: tf.Tensor,
    count: tf.Tensor,
) -> None:
    """`count` is the number of earlier updates."""
    is_adam = isinstance(optimizer, keras.optimizers.Adam)
    dtypes = {variable.dtype for variable in variables}
    rates = {dtype: tf.cast(rate, dtype) for dtype in sorted(dtypes)}
    arguments = {d: _adam_arguments(optimizer, count, d) for d in rates} if is_adam else {}
    for gradient, variable in zip(gradients, variables, strict=True):
        own_rate, dense = rates[variable.dtype], tf.convert_to_tensor(gradient)
        if optimizer.weight_decay and keras_optimizers.decays(optimizer, variable):
            decay = tf.constant(optimizer.weight_decay, variable.dtype) * own_rate
            tf.raw_ops.ResourceApplyGradientDescent(
                var=variable.handle, alpha=decay, delta=variable.value
            )
        slots = [slot.handle for slot in keras_optimizers.slots(optimizer, variable)]
        if is_adam:
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=slots[0],
                v=slots[1],
                lr=own_rate,
                grad=dense,
                **arguments[variable.dtype],
            )
        elif slots:
            tf.raw_ops.ResourceApplyKerasMomentum(
                var=variable.handle,
                accum=slots[0],
                lr=own_rate,
                grad=dense,
                momentum=tf.constant(optimizer.momentum, variable.dtype),
                use_nesterov=optimizer.nesterov,
            )
        else:
            tf.raw_ops.ResourceApplyGradientDescent(
                var=variable.handle, alpha=own_rate, delta=dense
            )
        if variable.constraint is not None:
            variable.assign(variable.constraint(variable))


def _adam_arguments(optimizer: Any, count: tf.Tensor, dtype: str) -> dict[str, tf.Tensor]:
    first, second = (tf.constant(beta, dtype) for beta in (optimizer.beta_1, optimizer.beta_2))
    step = tf.cast(count + 1, dtype)
    return {
        "beta1": first,
        "beta2": second,
        "beta1_power": tf.pow(first, step),
        "beta2_power": tf.pow(second, step),
        "epsilon": tf.constant(optimizer.epsilon, dtype),
    }

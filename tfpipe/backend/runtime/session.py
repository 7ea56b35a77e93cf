"""The global settings and random generators during a run, put back when it ends."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import keras
import numpy as np
import tensorflow as tf

from tfpipe.backend.compat import float64, keras_3_15, random_state, tensorflow_2_19
from tfpipe.backend.kernels.strided import safe_strided_gradients
from tfpipe.backend.runtime import devices, rng
from tfpipe.spec.types import Spec


@contextmanager
def session(spec: Spec) -> Iterator[None]:
    policy, dtype, precision = spec.seed, spec.graph.dtype, spec.runtime.precision
    with ExitStack() as undo:
        undo.callback(keras.config.set_dtype_policy, keras.config.dtype_policy())
        undo.callback(keras.config.set_floatx, keras.config.floatx())
        undo.callback(_set_determinism, random_state.is_op_determinism_enabled())
        if keras.config.is_traceback_filtering_enabled():
            undo.callback(keras.config.enable_traceback_filtering)
        # Its wrapper buries the cause of an error in a dump of the call's arguments.
        keras.config.disable_traceback_filtering()
        undo.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", category=UserWarning, module=r"keras\.")
        undo.enter_context(keras_3_15.corrected())
        undo.enter_context(tensorflow_2_19.corrected())
        undo.enter_context(safe_strided_gradients())
        keras.config.set_floatx(dtype)
        if dtype == "float64":
            undo.enter_context(float64.exact_constants())
        keras.config.set_dtype_policy(precision.value if precision else dtype)
        _set_determinism(policy.deterministic)
        if policy.deterministic:
            undo.enter_context(devices.deterministic_placement())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        undo.enter_context(random_state.own_global_seeds())
        rng.seed_globals(policy.value, "build")
        yield


def _set_determinism(on: bool) -> None:
    if on:
        tf.config.experimental.enable_op_determinism()
    else:
        random_state.disable_op_determinism()

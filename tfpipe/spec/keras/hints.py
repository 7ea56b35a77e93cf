"""Hints for names and arguments that users know from Keras, TensorFlow and NumPy."""

from __future__ import annotations

import re

from tfpipe.spec.keras import catalog

_DECLARE_INPUT = "Declare inputs under graph.inputs: `x: {shape: [64]}`."
_FOR_CLASS = {
    "Lambda": "Write the function as an expression: `doubled: x * 2`.",
    "Input": _DECLARE_INPUT,
    "InputLayer": _DECLARE_INPUT,
    "Sequential": "Write a chain: `{in: x, layers: [...]}`.",
    "Model": "Write a scope: `{nodes: {...}, output: NAME}`.",
}
_INPUT_SIZES = ("input_shape", "input_dim", "input_length", "batch_input_shape")

_FUNCTION_SPELLINGS = {
    "mse": "mean_squared_error",
    "mae": "mean_absolute_error",
    "mape": "mean_absolute_percentage_error",
    "msle": "mean_squared_logarithmic_error",
    "kld": "kl_divergence",
    "bce": "binary_crossentropy",
    "concat": "concatenate",
    "cat": "concatenate",
    "pow": "power",
    "clip_by_value": "clip",
    "clamp": "clip",
    "gather": "take",
}
_LIBRARIES = ("tf", "tensorflow", "keras", "K", "ops", "np", "numpy", "math", "torch")


def for_class(name: str) -> str:
    """Advice for a `type` that is no class here; empty if there is none."""
    if name in _FOR_CLASS:
        return _FOR_CLASS[name]
    if loss := catalog.loss_of_class(name):
        return f"A loss is a function here: write the node as `{example_call(loss)}`."
    return ""


def for_argument(name: str) -> str:
    """Advice for an argument that a layer does not have."""
    if name in _INPUT_SIZES:
        return f"Remove it: a layer takes its shape from what it reads. {_DECLARE_INPUT}"
    return ""


def function_meant(name: str) -> str | None:
    """The function that goes by this name elsewhere: `mean` for `tf.reduce_mean`."""
    *modules, last = name.split(".")
    if modules and modules[0] not in (*_LIBRARIES, "losses"):
        return None
    bare = catalog.loss_of_class(last) or re.sub("^reduce_", "", last)
    bare = _FUNCTION_SPELLINGS.get(bare.lower(), bare)
    inner = [f"{module}.{bare}" for module in modules[-1:]]
    return next((found for found in (*inner, bare) if found in catalog.functions()), None)


def example_call(function: str) -> str:
    """A call with the arguments that the function needs."""
    needed = catalog.functions()[function].required
    if f"losses.{function.removeprefix('losses.')}" in catalog.functions():
        needed = ("y", "fit", *needed[2:])
    return f"{function}({', '.join(needed)})"

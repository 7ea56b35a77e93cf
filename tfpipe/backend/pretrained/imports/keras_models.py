"""Loads a Keras model from a file, from keras.applications or from a plugin's function."""

from __future__ import annotations

import inspect
import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import keras

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.pretrained.keras_files import Unloadable, load_model
from tfpipe.backend.runtime.failures import cause_of, errors_at
from tfpipe.backend.runtime.plugins import offered
from tfpipe.errors import input_error, run_error, suggest
from tfpipe.spec.types import Located
from tfpipe.spec.types.imports import PRETRAINED


def load_file(path: Located[Path]) -> Any:
    try:
        model = load_model(path.value, offered())
    except Unloadable as error:
        hint = error.hint or "Where it loads, call `model.export(FOLDER)`, and import the folder."
        message = f"{path.value.name} cannot be imported: {error}"
        raise input_error(path.at, message, hint) from error
    if not model.built:
        message = f"{path.value.name} was saved before it was built, so it has no weights"
        raise input_error(path.at, message, "Call the model once, and save it again.")
    return _unfrozen(model)


def load_application(
    name: Located[str], arguments: Mapping[str, Any]
) -> tuple[Any, Mapping[int, Any]]:
    """Also gives the initializers of its variables, if it came without values for them."""
    make = getattr(keras.applications, name.value)
    known = inspect.signature(make).parameters
    if unknown := next((key for key in arguments if key not in known), None):
        message = f"{name.value} has no argument {unknown!r}"
        raise input_error(name.at, message, suggest(unknown, known, "arguments"))
    given = {k: str(value) if isinstance(value, Path) else value for k, value in arguments.items()}
    try:
        with (
            keras_layers.fresh_automatic_names(),
            keras_layers.recorded_initializers() as initializers,
            redirect_stdout(io.StringIO()),  # a download's progress bar
        ):
            model = make(**given)
    except Exception as error:  # Keras reports a failed download as a bare Exception
        if "URL fetch failure" in str(error):
            raise run_error(
                name.at,
                f"the weights of {name.value} cannot be downloaded: {cause_of(error)}",
                "Check the connection, or fetch the file and write `arguments: {weights: FILE}`.",
            ) from error
        message = f"{name.value} refuses its arguments: {cause_of(error)}"
        raise input_error(name.at, message, "See its page in Keras's documentation.") from error
    return _unfrozen(model), initializers if given.get("weights", PRETRAINED) is None else {}


def build_model(function: Located[str], arguments: Mapping[str, Any]) -> Any:
    name = function.value
    with keras_layers.fresh_automatic_names(), errors_at(function.at, f"{name} fails"):
        model = offered()[name](**arguments)
    if not isinstance(model, keras.Model):
        message = f"{name} returns {type(model).__name__}, where a `type` needs a keras.Model"
        raise input_error(function.at, message, f"In an expression, write {name}(...).")
    if not model.built:
        hint = "Start it with a keras.Input, or call it once before returning it."
        raise input_error(function.at, f"{name} returns a model that is not built", hint)
    return _unfrozen(model)


def _unfrozen(model: Any) -> Any:
    """Stages say what is frozen, whatever the model was when it was saved."""
    for layer in keras_layers.all_layers(model):
        layer.trainable = True
    return model

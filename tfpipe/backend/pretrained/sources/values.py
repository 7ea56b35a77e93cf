"""Turns what a user gives for a tensor into an array of the tensor's type, losing nothing."""

from __future__ import annotations

import json
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.errors import input_error

_CONSTANT_HINT = "Write a number, true or false, a list such as [1, 2], or the path of a .npy file."


def constant_for(name: str, text: str, spec: tf.TensorSpec) -> np.ndarray:
    """The value of `--constant NAME=TEXT`."""
    subject = f"the constant {name}={text}"
    given = _read_npy(Path(text)) if text.endswith(".npy") else _parse(text, spec.dtype, subject)
    value = cast(given, spec.dtype, subject)
    if value.ndim == 0 and spec.shape.is_fully_defined():
        return np.full(spec.shape.as_list(), value, value.dtype)
    check_shape(value, spec, subject)
    return value


def cast(given: np.ndarray, dtype: tf.DType, subject: str) -> np.ndarray:
    """A float may be rounded to a coarser float. Any other change of value is refused."""
    is_text = given.dtype.kind in "SUO"
    if is_text and dtype == tf.string:
        encoded = [v if isinstance(v, bytes) else str(v).encode() for v in given.flat]
        return np.array(encoded, object).reshape(given.shape)
    is_number = dtype.is_bool or dtype.is_integer or dtype.is_floating or dtype.is_complex
    if is_number and given.dtype.kind in ("biufc" if dtype.is_complex else "biuf"):
        with warnings.catch_warnings(action="ignore"):
            value = given.astype(dtype.as_numpy_dtype)
        if dtype.is_floating or dtype.is_complex:
            if np.array_equal(np.isfinite(value), np.isfinite(given)):
                return value
        elif np.array_equal(value, given):
            return value
    wanted = "true or false" if dtype.is_bool else f"values that {dtype.name} holds exactly"
    raise input_error(None, f"{subject} does not fit the type {dtype.name}", f"Give {wanted}.")


def check_shape(value: np.ndarray, spec: tf.TensorSpec, subject: str) -> None:
    if not spec.shape.is_compatible_with(value.shape):
        raise input_error(
            None,
            f"{subject} has the shape {list(value.shape)}",
            f"The model takes {spec.shape.as_list()} there.",
        )


def read_numpy(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    """An .npy file's array, or an .npz file's arrays. Never a pickle, which could run code."""
    try:
        with path.open("rb") as file:
            found = np.load(file, allow_pickle=False)
            if isinstance(found, np.ndarray):
                return found
            return {name: np.asarray(found[name]) for name in found.files}
    except OSError as error:
        cause = error.strerror or "it is damaged"
        raise input_error(None, f"{path} cannot be read: {cause}", "Check the path.") from error
    except Exception as error:  # zipfile, zlib and NumPy's parser each raise their own
        raise input_error(
            None,
            f"{path} is not a NumPy file of numbers or text, or it is damaged",
            "Write it with numpy.save or numpy.savez, from arrays whose dtype is not object.",
        ) from error


def _read_npy(path: Path) -> np.ndarray:
    found = read_numpy(path)
    if isinstance(found, dict):
        raise input_error(None, f"{path} holds several arrays", "Write one with numpy.save.")
    return found


def _parse(text: str, dtype: tf.DType, subject: str) -> np.ndarray:
    if dtype == tf.string and not text.startswith("["):
        return np.array(text)
    try:
        # JSON tells how lists nest; Python reads the numbers, so `.5` and `1.` will do.
        quoted = text if dtype == tf.string else re.sub(r"[^\s,\[\]]+", r'"\g<0>"', text)
        nested = json.loads(quoted)
        return np.array(nested, str) if dtype == tf.string else np.array(_numbers(nested))
    except (ValueError, RecursionError):
        message = f"{subject} is not a value of the type {dtype.name}"
        raise input_error(None, message, _CONSTANT_HINT) from None


def _numbers(nested: Any) -> Any:
    if isinstance(nested, list):
        return [_numbers(each) for each in nested]
    if nested.lower() in ("true", "false"):
        return nested.lower() == "true"
    return int(nested) if re.fullmatch(r"[-+]?\d+", nested) else float(nested)

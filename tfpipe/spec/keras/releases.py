"""What Keras 3.15 lacks or computes wrongly. The catalog describes 3.16."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from tfpipe.errors import Position, Problems

# Classes and functions, and arguments after a colon. A test holds it against the installed Keras.
ADDED = {
    *("GroupedQueryAttention", "Mosaic", "TernaryDense"),
    *("column_stack", "copysign", "cov", "float_power", "gammainc", "lgamma", "matrix_power"),
    *("image.reconstruct_patches", "linalg.matrix_power"),
    *("sparse_categorical_focal_crossentropy", "losses.sparse_categorical_focal_crossentropy"),
    *("amax:initial", "amin:initial", "top_k:is_stable"),
    "losses.sparse_categorical_crossentropy:label_smoothing",
}

_LAST_AXIS = "smooths labels by the size of the last axis, whatever `axis` is"
_INFINITY = "takes an infinity for the largest finite number"
# By the last part of the name, with the arguments without which the fault cannot show.
_FAULTS: dict[str, tuple[str, tuple[str, ...]]] = {
    "AugMix": ("picks its augmentations once, and not anew for each batch", ()),
    "R2Score": ("miscounts rows that have weights or several columns", ("num_regressors",)),
    "argpartition": ("gives wrong indices", ()),
    "categorical_crossentropy": (_LAST_AXIS, ("label_smoothing", "axis")),
    "categorical_focal_crossentropy": (_LAST_AXIS, ("label_smoothing", "axis")),
    "correlate": ("gives wrong values if the second operand is the longer", ()),
    "gaussian_blur": ("swaps height and width in `kernel_size` and `sigma`", ()),
    "isclose": ("takes every number for close to an infinity", ()),
    "map_coordinates": ("reflects wrongly at the edges", ("fill_mode",)),
    "nancumprod": (_INFINITY, ()),
    "nancumsum": (_INFINITY, ()),
    "nextafter": ("gives back its first operand, unless that is float64", ()),
    "rot90": ("scrambles an array that is not square, if `k` is 2", ("k",)),
    "sparsemax": ("gives values that do not add up to 1", ()),
    "tversky": ("swaps `alpha` and `beta`", ()),
    "unravel_index": ("gives wrong coordinates for indices of several axes", ()),
}
_UPGRADE = 'Run pip install "keras>=3.16,<3.17", which leaves TensorFlow as it is.'


@cache
def older_keras() -> str | None:
    """The installed version, if it is older than the catalog's. Keras is not imported."""
    from importlib.metadata import version  # slow to import

    return found if (found := version("keras")).startswith("3.15.") else None


def is_lacking(name: str) -> bool:
    return name in ADDED and bool(older_keras())


def check(name: str, at: Position, arguments: Mapping[str, Position], problems: Problems) -> None:
    """Reports what the installed Keras cannot do, in one use of a class or a function."""
    uses = [(name, name, at)]
    uses += [(f"{name}:{key}", f"`{key}` of {name}", where) for key, where in arguments.items()]
    for entry, what, where in uses:
        if is_lacking(entry):
            message = f"{what} needs Keras 3.16, and {older_keras()} is installed"
            problems.error(where, message, _UPGRADE)
    fault, needed = _FAULTS.get(name.rpartition(".")[2], ("", ()))
    if fault and arguments.keys() >= set(needed) and older_keras():
        problems.warn(at, f"in Keras {older_keras()}, {name} {fault}", _UPGRADE)

"""The catalogue of functions against NumPy, in narrow integers and in float64."""

import inspect
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.compat import float64
from tfpipe.backend.lowering import functions
from tfpipe.spec.keras import catalog, releases

RANDOM = np.random.default_rng(0)
NAMES = [
    name
    for name in catalog.functions()
    if name not in ("classes", "grad", *functions.RANDOM_FUNCTIONS)
    and not name.startswith(("nn.", "linalg."))
    and not releases.is_lacking(name)
]
# These have no value to compare, leave its order or sign open, or differ from NumPy by design.
UNDEFINED = {"empty", "empty_like", "dtype", "argpartition", "nonzero", "array", "unique"}
UNDEFINED |= {"eig", "eigh", "svd", "lstsq", "histogram"}
# Keras makes floats of their integers, where NumPy does not, or takes floats only.
OF_FLOATS = {"reciprocal", "det", "inv", "qr", "slogdet", "solve"}
OPTIONS = {
    "shape": [3, 3],
    "newshape": [9],
    "repeats": 2,
    "shift": 1,
    "n": 2,
    "N": 3,
    "k": 1,
    "axis": 0,
    "axis1": 0,
    "axis2": 1,
    "source": 0,
    "destination": 1,
    "axes": [0],
    "indices_or_sections": 3,
    "indices": [2, 0],
    "pad_width": [[1, 1], [1, 1]],
    "num_classes": 3,
    "subscripts": "ij,jk->ik",
    "q": 0.3,
    "bins": [0.1, 0.7],
}
DATA = {"x", "x1", "x2", "y", "a", "b", "y_true", "y_pred", "target", "output", "array"}
VECTORS = {"correlate", "vander", "bincount"}
LISTS = {"stack", "concatenate", "hstack", "vstack", "dstack", "column_stack"}


def arguments(name, first, second, constant):
    """Operands and the required options, in order; None if the function needs others."""
    if name in VECTORS:
        first, second = first[0], second[0]
    special = {
        "clip": [first, -constant, constant],
        "where": [first > second, first, -constant],
        "einsum": ["ij,jk->ik", first, second],
        "take_along_axis": [first, np.zeros((3, 1), "int32"), 1],
        "meshgrid": [first[0], second[0]],
        "searchsorted": [np.sort(first.ravel()), second[0]],
        **{key: [[first, second]] for key in LISTS},
    }
    if name in special:
        return special[name]
    operands, found = iter([first, second]), []
    for key, parameter in inspect.signature(functions.lookup(name)).parameters.items():
        if parameter.default is not parameter.empty or parameter.kind == parameter.VAR_KEYWORD:
            break
        if key not in DATA and key not in OPTIONS:
            return None
        found.append(next(operands) if key in DATA else OPTIONS[key])
    return found


def ours(name, given, floatx, **keywords):
    def tensor(value):
        return tf.constant(value) if isinstance(value, np.ndarray) else value

    bound = functions.bind(name, tf.nest.map_structure(tensor, given), keywords)
    return tf.nest.flatten(functions.call(name, bound, floatx, None))


def numpys(name, given, **keywords):
    function = getattr(np, name, None) or getattr(np.linalg, name, None)
    try:
        with warnings.catch_warnings(action="ignore"):
            return tf.nest.flatten(function(*given, **keywords))
    except (TypeError, ValueError, IndexError):
        return None


def differs(got, wanted, tolerance):
    def same(a, b):
        a = np.asarray(a)
        if a.shape != np.shape(b):
            return False
        if a.dtype.kind in "iub":
            return np.array_equal(a, b)
        return np.allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=True)

    return len(got) != len(wanted) or not all(map(same, got, wanted))


@pytest.fixture
def in_float64():
    keras.config.set_floatx("float64")
    with float64.exact_constants():
        yield
    keras.config.set_floatx("float32")


def widest(value):
    is_integers = isinstance(value, np.ndarray) and value.dtype.kind in "iu"
    return value.astype("int64") if is_integers else value


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_no_function_wraps_a_narrow_integer(in_float64, dtype):
    top = min(np.iinfo(dtype).max, 1000)
    first, second = RANDOM.integers(top // 2, top, (2, 3, 3)).astype(dtype)
    first[0, 0] = -128 if dtype != "uint8" else 0
    keep_their_type = ("bitwise", "left_shift", "right_shift", "ldexp", "nextafter")
    wrong, compared = [], 0
    for name in sorted(set(NAMES) - UNDEFINED - OF_FLOATS):
        small = name in ("power", "float_power")
        given = arguments(name, first, second % 4 if small else second, 40_000)
        if not given or name.startswith(keep_their_type):
            continue
        cases = [given]
        if functions.broadcasts(name, functions.bind(name, given, {})) and name != "clip":
            cases += [] if small else [[first, 40_000], [-3, second]]
        for case in cases:
            if (wanted := numpys(name, tf.nest.map_structure(widest, case))) is None:
                continue
            got = ours(name, case, tf.float64)
            compared += 1
            if differs(got, wanted, 1e-9):
                wrong.append(name)
    assert not wrong
    assert compared > 200


def test_no_function_rounds_to_float32(in_float64):
    first, second = RANDOM.uniform(0.1, 0.9, (2, 3, 3))
    first = first @ first.T / 3 + np.eye(3) / 10
    first[0, 0] = 0.7
    wrong, compared = [], 0
    for name in sorted(set(NAMES) - UNDEFINED):
        given = arguments(name, first, second, 0.3)
        if not given or (wanted := numpys(name, given)) is None:
            continue
        got = ours(name, given, tf.float64)
        compared += 1
        if differs(got, wanted, 1e-13):
            wrong.append(name)
    assert not wrong
    assert compared > 150

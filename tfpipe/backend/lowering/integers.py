"""Gives the integers that a function takes a type in which its result does not wrap around."""

from __future__ import annotations

import tensorflow as tf

from tfpipe.backend.core.values import Value, as_dtype, common_dtype, tensors_in
from tfpipe.graph.graph import depth_first

# These widen as the operators do.
_ARITHMETIC = {
    *("add", "subtract", "multiply", "floor_divide", "power", "square", "negative"),
    *("abs", "absolute", "round", "fmod", "gcd", "lcm", "diff", "ptp", "vander", "matrix_power"),
    *("matmul", "dot", "vdot", "inner", "outer", "tensordot", "einsum", "kron", "cross"),
    *("bincount", "segment_sum", "segment_prod"),
}
# These accumulate in int64, as in NumPy.
_TOTALS = {
    *("sum", "prod", "cumsum", "cumprod", "trace"),
    *("nansum", "nanprod", "nancumsum", "nancumprod"),
}
# These cannot overflow, so they widen only where one operand does not fit the type of another.
_COMPARING = {
    *("equal", "not_equal", "greater", "greater_equal", "less", "less_equal", "isin", "isclose"),
    *("maximum", "minimum", "fmax", "fmin", "clip", "where", "select", "mod"),
    *("max", "min", "amax", "amin", "searchsorted", "divide", "true_divide", "divide_no_nan"),
    *("append", "concatenate", "stack", "hstack", "vstack", "dstack", "column_stack", "pad"),
}
_OPERANDS = (
    *("x", "x1", "x2", "xs", "a", "operands", "data", "weights", "x_min", "x_max", "initial"),
    *("choicelist", "default", "sorted_sequence", "values", "constant_values"),
)
_ACCUMULATOR = "accumulator"


def widen(name: str, given: dict[str, Value], floatx: tf.DType) -> None:
    """Converts the operands among the arguments of the function `name`, in place."""
    keys = [key for key in _OPERANDS if given.get(key) is not None]
    if name == "bincount":
        keys = [key for key in keys if key == "weights"]
    leaves = tf.nest.flatten([given[key] for key in keys])
    if not leaves or not are_integers(leaves) or given.get("dtype"):
        return
    if name == "var":  # Keras 3.15 computes it in float32, whatever the default float is
        given["x"] = as_dtype(given["x"], floatx)
        return
    dtype = common_dtype(leaves, floatx)
    if name in _TOTALS:
        # A count of booleans fits int32, and nothing is wider than uint64.
        if dtype != tf.bool and (x := _as_integer_tensor(given["x"], dtype)).dtype.size < 8:
            given["x"] = as_total(x)
        return
    if name in _COMPARING and _fit_one_type(leaves):
        return
    if name in _ARITHMETIC or name in _COMPARING:
        dtype = tf.int32 if dtype == tf.bool and name != "diff" else dtype
        for key in keys:
            several = key in ("xs", "operands", "choicelist") or name == "stack"
            if several and not tf.is_tensor(given[key]):
                given[key] = [as_dtype(item, dtype) for item in given[key]]
            elif tensors_in(given[key]) or key in ("x", "x1", "x2", "a"):
                given[key] = as_dtype(given[key], dtype)


def as_total(narrow: tf.Tensor) -> tf.Tensor:
    return tf.cast(narrow, tf.int64, name=_ACCUMULATOR)


def is_widened_total(tensor: tf.Tensor) -> bool:
    """Whether it is int64 only because a total of narrower integers went into it."""
    if not tf.is_symbolic_tensor(tensor):
        return False

    def wide_sources(op: tf.Operation) -> list[tf.Operation]:
        return [operand.op for operand in op.inputs if operand.dtype == tf.int64]

    ops = depth_first([tensor.op], wide_sources)
    has_total = any(op.name.rpartition("/")[2].startswith(_ACCUMULATOR) for op in ops)
    return has_total and all(wide_sources(op) or op.type in ("Const", "Cast") for op in ops)


def _as_integer_tensor(value: Value, dtype: tf.DType) -> tf.Tensor:
    return value if tf.is_tensor(value) else as_dtype(value, dtype)


def are_integers(value: Value) -> bool:
    return all(
        leaf.dtype.is_integer or leaf.dtype.is_bool if tf.is_tensor(leaf) else isinstance(leaf, int)
        for leaf in tf.nest.flatten(value)
    )


def _fit_one_type(leaves: list[Value]) -> bool:
    dtype, *others = {tensor.dtype for tensor in tensors_in(leaves)} or {tf.int32}
    low, high = (0, 1) if dtype.is_bool else (dtype.min, dtype.max)
    return not others and all(low <= leaf <= high for leaf in leaves if not tf.is_tensor(leaf))

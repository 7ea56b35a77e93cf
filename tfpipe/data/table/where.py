"""Evaluates `where` over a table's columns with NumPy."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tfpipe.data.table.columns import Array, Column, Kind, WrittenColumn
from tfpipe.data.table.dates import are_other_dates, parse_dates
from tfpipe.data.table.table import Table
from tfpipe.errors import input_error, suggest
from tfpipe.spec.expressions import (
    Call,
    Conditional,
    Ellipsis_,
    Expression,
    Index,
    Items,
    Literal,
    Name,
    Operation,
    Slice,
)

# A column stays unread until its use says whether it is text or numbers.
Value: TypeAlias = Column | Array

_COMPARISONS: dict[str, Callable[..., Any]] = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt,
    "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide,
    "//": np.floor_divide, "%": np.mod, "**": np.float_power,
}  # fmt: skip
_ARITY = {
    **dict.fromkeys(("abs", "ceil", "floor", "round", "sign", "sqrt", "square", "exp"), 1),
    **dict.fromkeys(("log", "log2", "log10", "sin", "cos", "tan"), 1),
    **dict.fromkeys(("isnan", "isinf", "isfinite"), 1),
    **dict.fromkeys(("minimum", "maximum"), 2),
}
_NOUNS = {"number": "a number", "flag": "true or false", "text": "text"}


def row_mask(condition: Expression, table: Table) -> Array:
    """A boolean for each row: whether the condition is true of it."""
    flags = _read(_evaluate(condition, table), "flag", condition)
    return np.broadcast_to(flags, table.count).copy()


def _evaluate(expression: Expression, table: Table) -> Value:
    def numbers(*operands: Expression) -> list[Array]:
        return [_read(_evaluate(each, table), "number", each) for each in operands]

    match expression:
        case Literal(str() as text):
            return np.array(text, dtype=object)
        case Literal(None):
            hint = "To find missing values, write isnan(column)."
            raise input_error(expression.at, "null cannot stand in 'where'", hint)
        case Literal(value):
            if np.array(value).dtype == object:
                raise input_error(expression.at, "this number does not fit in 64 bits")
            return np.array(value)
        case Name("pi") if "pi" not in table.names:
            return np.array(np.pi)
        case Name(name):
            return table.column(name, expression.at, "Text goes in quotes.")
        case Index((Name(name) as target, *axes)):
            return _index(table.column(name, target.at), axes, expression)
        case Operation((operand,), "not"):
            return ~row_mask(operand, table)
        case Operation((operand,), sign):
            return _calculate(_ARITHMETIC[sign], np.array(0), *numbers(operand))
        case Operation((left, right), "and" | "or" as word):
            # As in Python, the right side sees only the rows that the left leaves open.
            flags = row_mask(left, table)
            undecided = np.flatnonzero(flags if word == "and" else ~flags)
            flags[undecided] = row_mask(right, table.take(undecided))
            return flags
        case Operation((left, Items(choices)), "in"):
            subject, flags = _evaluate(left, table), np.zeros(table.count, dtype=bool)
            for choice in choices:
                flags |= _compare("==", subject, _evaluate(choice, table), choice)
            return flags
        case Operation((_, right), "in"):
            raise input_error(right.at, "'in' needs a list", "For example: label in [1, 7].")
        case Operation((left, right), symbol) if symbol in _COMPARISONS:
            return _compare(symbol, _evaluate(left, table), _evaluate(right, table), expression)
        case Operation(operands, symbol) if symbol in _ARITHMETIC:
            return _calculate(_ARITHMETIC[symbol], *numbers(*operands))
        case Conditional((condition, then, otherwise)):
            return _choose(row_mask(condition, table), then, otherwise, table)
        case Call(Name(name), arguments):
            _check_call(expression)
            if name == "isnan" and isinstance(column := _evaluate(arguments[0], table), Column):
                return _scalar_column(column).missing()
            return _calculate(getattr(np, name), *numbers(*arguments))
    raise input_error(expression.at, "this is not supported in 'where'")


def _kind(value: Value) -> Kind:
    if isinstance(value, Column):
        return value.kind()
    if value.dtype == object:
        return "text"
    return "flag" if value.dtype == bool else "number"


def _read(value: Value, kind: Kind, expression: Expression) -> Array:
    if isinstance(value, Column):
        column = _scalar_column(value)
        return column.numbers_or_nan() if kind == "number" else column.read(kind)
    if _kind(value) != kind and (_kind(value), kind) != ("flag", "number"):
        message = f"expected {_NOUNS[kind]} here, but got {_NOUNS[_kind(value)]}"
        hint = "Write a comparison, such as label < 5." if kind == "flag" else ""
        raise input_error(expression.at, message, hint)
    return value


def _scalar_column(column: Column) -> Column:
    if column.row_shape:
        pick = ", ".join([":", *"0" * len(column.row_shape)])
        message = f"each row of {column.name!r} has the shape {list(column.row_shape)}"
        raise input_error(column.at, message, f"Pick one value a row: {column.name}[{pick}].")
    return column


def _compare(symbol: str, left: Value, right: Value, expression: Expression) -> Array:
    # A side whose type is known decides how a file's cells are read.
    known = [side for side in (left, right) if not isinstance(side, WrittenColumn)]
    kinds = {_kind(side) for side in known or (left, right)}
    kind: Kind = "text" if "text" in kinds else "flag" if kinds == {"flag"} else "number"
    first, second = _read(left, kind, expression), _read(right, kind, expression)
    if first.dtype.kind == second.dtype.kind == "f":
        # In its own precision, a float32 cell of 0.1 equals the 0.1 of the spec.
        if first.ndim > second.ndim:
            second = second.astype(first.dtype)
        elif second.ndim > first.ndim:
            first = first.astype(second.dtype)
    flags = np.asarray(_COMPARISONS[symbol](first, second), dtype=bool)
    return _as_dates(symbol, (left, right), (first, second), flags) if kind == "text" else flags


def _as_dates(
    symbol: str, sides: tuple[Value, Value], texts: tuple[Array, Array], as_text: Array
) -> Array:
    """Two dates compare by value, and a date with a missing value as a number would with NaN."""
    if any(each.ndim == 0 and not parse_dates(each) for each in texts):
        return as_text
    first, second = map(parse_dates, texts)
    flags = as_text
    if first and second:
        by_value = _COMPARISONS[symbol](first.order(second), 0)
        flags = np.where(first.valid & second.valid, by_value, flags)
    for dates, other in zip((second, first), sides, strict=True):
        if dates and isinstance(other, Column):
            if symbol not in ("==", "!="):
                hint = "Save the dates as ISO 8601, such as 2024-03-02."
                other.refuse(are_other_dates(other.texts()), "has no order as a date", hint)
            flags = np.where(dates.valid & other.missing(), symbol == "!=", flags)
    return flags


def _calculate(function: Callable[..., Any], *operands: Array) -> Array:
    """In int64 where that is exact, else in float64, so that nothing wraps around."""
    result = np.asarray(function(*(each.astype(np.float64) for each in operands)))
    whole = all(np.can_cast(each.dtype, np.int64) for each in operands)
    if whole and (np.abs(result) < 2.0**63).all():
        return np.asarray(function(*(each.astype(np.int64) for each in operands)))
    return result


def _choose(flags: Array, then: Expression, otherwise: Expression, table: Table) -> Array:
    first = _evaluate(then, table.take(np.flatnonzero(flags)))
    second = _evaluate(otherwise, table.take(np.flatnonzero(~flags)))
    kind = _kind(first if flags.any() else second)
    chosen, rest = _read(first, kind, then), _read(second, kind, otherwise)
    result = np.empty(table.count, dtype=np.result_type(chosen, rest))
    result[flags], result[~flags] = chosen, rest
    return result


def _index(column: Column, axes: list[Expression], expression: Expression) -> Array:
    first = axes[0] if axes else None
    every_row = isinstance(first, Ellipsis_) or (
        isinstance(first, Slice)
        and all(isinstance(end, Literal) and end.value is None for end in first.operands)
    )
    picks = [
        axis.value
        for axis, size in zip(axes[1:], column.row_shape, strict=False)
        if isinstance(axis, Literal) and type(axis.value) is int and -size <= axis.value < size
    ]
    if not (every_row and len(picks) == len(axes) - 1 == len(column.row_shape)):
        message = f"each row of {column.name!r} has the shape {list(column.row_shape)}"
        hint = "In 'where', an index picks one value of every row, as in x[:, 0]."
        raise input_error(expression.at, message, hint)
    index: tuple[slice | int, ...] = (slice(None), *picks)
    kind = column.kind()
    return (column.numbers_or_nan() if kind == "number" else column.read(kind))[index]


def _check_call(call: Call) -> None:
    name = call.function.text
    if name not in _ARITY:
        hint = suggest(name, _ARITY, "functions")
        raise input_error(call.function.at, f"'where' has no function {name!r}", hint)
    if call.keywords or len(call.arguments) != _ARITY[name]:
        usage = f"{name}({', '.join('xy'[: _ARITY[name]])})"
        raise input_error(call.at, f"in 'where', {name} is called as {usage}")

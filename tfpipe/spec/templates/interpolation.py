"""The value of what stands inside `${...}`: plain arithmetic on params, within fixed limits."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tfpipe.errors import input_error, suggest
from tfpipe.spec.expressions import (
    Call,
    Conditional,
    Expression,
    Index,
    Items,
    Literal,
    Name,
    Operation,
    Slice,
)
from tfpipe.spec.yaml.limits import MAX_DIGITS, Budget, measure, scalar_size
from tfpipe.spec.yaml.scalars import from_python
from tfpipe.spec.yaml.tree import Tree, plain


def _power(base: Any, exponent: Any) -> Any:
    if abs(base) > 1 and type(base**0 * exponent) is int:
        if exponent * math.log10(abs(base)) > MAX_DIGITS:
            raise OverflowError
    elif base < 0 and exponent % 1:
        raise ValueError("a negative number has no fractional power")
    return base**exponent


def _round(number: Any, digits: int | None = None) -> Any:
    if digits is not None and abs(digits) > MAX_DIGITS:
        raise OverflowError
    return round(number, digits)


def _remainder(left: Any, right: Any) -> Any:
    if isinstance(left, str):  # Python would format it
        raise TypeError("'%' takes numbers")
    return left % right


_UNARY: dict[str, Callable[..., Any]] = {"-": operator.neg, "+": operator.pos, "not": operator.not_}
_BINARY: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": _remainder, "**": _power, "==": operator.eq, "!=": operator.ne,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "in": lambda item, among: item in among,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs, "ceil": math.ceil, "exp": math.exp, "float": float, "floor": math.floor,
    "int": int, "len": len, "log": math.log, "log2": math.log2, "log10": math.log10,
    "max": max, "min": min, "round": _round, "sqrt": math.sqrt,
}  # fmt: skip


@dataclass(frozen=True)
class Evaluator:
    look_up: Callable[[Name], Tree]
    budget: Budget

    def compute(self, expression: Expression) -> Any:
        try:
            value = self._apply(expression)
            if isinstance(value, int) and abs(value) >= 10**MAX_DIGITS:
                raise OverflowError
        except OverflowError:
            hint = f"A computed number has at most {MAX_DIGITS} digits."
            raise input_error(expression.at, "this number is too large to compute", hint) from None
        except LookupError:
            raise input_error(expression.at, "there is no item at this index") from None
        except (ZeroDivisionError, TypeError, ValueError) as error:
            raise input_error(expression.at, f"cannot compute this: {error}") from None
        self.budget.spend(
            len(value) if isinstance(value, list) else scalar_size(value), expression.at
        )
        return value

    def _apply(self, expression: Expression) -> Any:
        compute = self.compute
        match expression:
            case Literal(value):
                return value
            case Name():
                return plain(self.look_up(expression))
            case Items(items):
                return list(map(compute, items))
            case Conditional((condition, if_true, if_false)):
                return compute(if_true if compute(condition) else if_false)
            case Operation((left, right), "and"):
                return compute(left) and compute(right)
            case Operation((left, right), "or"):
                return compute(left) or compute(right)
            case Operation((operand,), symbol):
                return _UNARY[symbol](compute(operand))
            case Operation((left, right), symbol) if symbol in _BINARY:
                operands = compute(left), compute(right)
                if symbol == "*":
                    self._count_repeats(expression, *operands)
                return _BINARY[symbol](*operands)
            case Index((whole, Slice(bounds))):
                return compute(whole)[slice(*map(compute, bounds))]
            case Index((whole, index)):
                return compute(whole)[compute(index)]
            case Call(function, arguments, keywords) if not keywords:
                if function.text not in _FUNCTIONS:
                    hint = suggest(function.text, _FUNCTIONS, "functions of ${...}")
                    raise input_error(function.at, f"unknown function {function.text!r}", hint)
                return _FUNCTIONS[function.text](*map(compute, arguments))
        raise input_error(expression.at, "this is not supported inside ${...}")

    def _count_repeats(self, product: Expression, left: Any, right: Any) -> None:
        for part, times in ((left, right), (right, left)):
            if isinstance(part, list | str) and isinstance(times, int) and times > 0:
                self.budget.spend(measure(from_python(part, product.at)).values * times, product.at)

"""The walk over an expression, which a run and the Keras export share."""

from __future__ import annotations

from abc import ABC, abstractmethod

from tfpipe.backend.core.values import Value
from tfpipe.spec import expressions as ex


class ExpressionVisitor(ABC):
    """Takes containers apart and skips decided branches. A subclass makes the ops."""

    @abstractmethod
    def lower(self, part: ex.Expression) -> Value:
        """The value as an operand: under mixed precision, in float32."""

    def lower_without_widening(self, part: ex.Expression) -> Value:
        """With mixed precision, what one layer hands to the next stays in 16 bits."""
        match part:
            case ex.Items():
                return self.operands(part)
            case ex.Dictionary():
                return dict(zip(part.keys, self.operands(part), strict=True))
            case ex.Slice():
                return slice(*self.operands(part))
            case ex.Operation():
                return self.operation(part, self.operands(part))
            case ex.Conditional():
                return self._conditional(part)
            case ex.Index():
                return self.index(part)
            case ex.Call():
                return self.call(part)
        return self.leaf(part)

    def operands(self, part: ex.Expression) -> list[Value]:
        return [self.lower(each) for each in part.children()]

    def _conditional(self, part: ex.Conditional) -> Value:
        condition, if_true, if_false = part.operands
        decided = self.static_value(condition)
        test = self.lower(condition) if decided is None else decided
        if isinstance(test, int | float):
            return self.lower(if_true if test else if_false)
        return self.select(part, [test, self.lower(if_true), self.lower(if_false)])

    @abstractmethod
    def static_value(self, condition: ex.Expression) -> Value:
        """What the stage's mode makes of it, or None."""

    @abstractmethod
    def leaf(self, part: ex.Expression) -> Value: ...

    @abstractmethod
    def operation(self, part: ex.Operation, operands: list[Value]) -> Value: ...

    @abstractmethod
    def select(self, part: ex.Conditional, operands: list[Value]) -> Value: ...

    @abstractmethod
    def index(self, part: ex.Index) -> Value: ...

    @abstractmethod
    def call(self, part: ex.Call) -> Value: ...


def split_arguments(part: ex.Call, operands: list[Value]) -> tuple[list[Value], dict[str, Value]]:
    """A call's operands by position, and by keyword."""
    count = len(part.arguments)
    return operands[:count], dict(zip(part.keywords, operands[count:], strict=True))

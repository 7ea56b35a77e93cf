"""The expression language: a subset of Python's, parsed into a typed tree and never evaluated."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tfpipe.errors import Position


@dataclass(frozen=True)
class Expression:
    at: Position = field(compare=False, repr=False, kw_only=True)

    def children(self) -> tuple[Expression, ...]:
        return ()

    def map(self, change: Callable[[Expression], Expression]) -> Expression:
        """A copy with `change` applied to each direct child."""
        return self

    def walk(self) -> Iterator[Expression]:
        pending = [self]
        while pending:
            yield (part := pending.pop())
            pending.extend(reversed(part.children()))


class Invalid(Expression):
    """Stands where a mistake has been reported already, so that it is not reported again."""


@dataclass(frozen=True)
class Literal(Expression):
    value: bool | int | float | str | None


@dataclass(frozen=True)
class Name(Expression):
    """A dotted name as written. `pi` is one too, so that a node or a column can take its place."""

    text: str


class Ellipsis_(Expression):
    """`...` in an index."""


@dataclass(frozen=True)
class Compound(Expression):
    operands: tuple[Expression, ...]

    def children(self) -> tuple[Expression, ...]:
        return self.operands

    def map(self, change: Callable[[Expression], Expression]) -> Expression:
        return replace(self, operands=tuple(map(change, self.operands)))


class Items(Compound):
    """A list or a tuple."""


@dataclass(frozen=True)
class Dictionary(Compound):
    """A mapping under a layer's `in`. The operands are its values."""

    keys: tuple[str, ...]


@dataclass(frozen=True)
class Operation(Compound):
    """One operand: `-`, `+`, `not`. Two: `+ - * / // % ** @ == != < <= > >= and or`, `in`."""

    operator: str


class Conditional(Compound):
    """The operands are the condition, the value if it is true, and the value if it is false."""


class Index(Compound):
    """The first operand is indexed by the others, one an axis."""


class Slice(Compound):
    """The operands are start, stop and step; one left out is `Literal(None)`."""


@dataclass(frozen=True)
class Call(Expression):
    function: Name
    arguments: tuple[Expression, ...]
    keywords: Mapping[str, Expression]
    keyword_at: Mapping[str, Position] = field(compare=False, repr=False)

    def children(self) -> tuple[Expression, ...]:
        return (*self.arguments, *self.keywords.values())

    def map(self, change: Callable[[Expression], Expression]) -> Expression:
        return replace(
            self,
            arguments=tuple(map(change, self.arguments)),
            keywords={name: change(value) for name, value in self.keywords.items()},
        )

"""The nodes of a graph: flat, under their full dotted names, with every name resolved."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

from tfpipe.spec.expressions import Expression
from tfpipe.spec.types import (
    Constant,
    InputDecl,
    Located,
    Lora,
    ObjectConfig,
    Positioned,
    VariableDecl,
)
from tfpipe.spec.types.imports import ImportDecl

IS_TRAINING = "is_training"
LOOKUPS = ("StringLookup", "IntegerLookup", "TextVectorization")

Rewrite: TypeAlias = Callable[[Expression], Expression]


@dataclass(frozen=True)
class Ref(Expression):
    """The value of a node."""

    node: str


@dataclass(frozen=True)
class ImportRef(Ref):
    """A name inside an import that is not loaded yet. Until then, it reads the whole import."""

    part: str


@dataclass(frozen=True)
class Weight(Expression):
    """One variable of a layer. Whether the layer has it is known only once the layer is built."""

    layer: str
    variable: str


@dataclass(frozen=True)
class Classes(Expression):
    """The labels behind an input's indices. It does not read the input."""

    input: str


@dataclass(frozen=True)
class Vocabulary(Expression):
    """A lookup layer's tokens, by index. It does not read the layer's input."""

    layer: str


@dataclass(frozen=True, kw_only=True)
class Node(Positioned):
    name: str
    scope: str = ""
    copy_of: str | None = None  # set on what a reuse makes: the declared node behind it
    training: bool | None = None
    seed: int | None = None

    @property
    def origin(self) -> str:
        """The node that owns this one's variables."""
        return self.copy_of or self.name

    @property
    def expressions(self) -> tuple[Expression, ...]:
        """What the node's value is computed from."""
        return ()

    def rewrite(self, change: Rewrite) -> Self:
        return self


class InvalidNode(Node):
    """Its mistake has been reported; nothing that reads it is checked further."""


@dataclass(frozen=True, kw_only=True)
class InputNode(Node):
    decl: InputDecl


@dataclass(frozen=True, kw_only=True)
class PlaceholderNode(Node):
    default: Constant
    dtype: str


@dataclass(frozen=True, kw_only=True)
class ExpressionNode(Node):
    expression: Expression
    inline: bool = False  # written in a stage, so it has no name that a user could refer to

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return (self.expression,)

    def rewrite(self, change: Rewrite) -> Self:
        return replace(self, expression=change(self.expression))


@dataclass(frozen=True, kw_only=True)
class CallNode(Node):
    """A Keras object, called with one argument or with keywords."""

    config: ObjectConfig
    argument: Expression | None = None
    keywords: Mapping[str, Expression] = field(default_factory=dict)

    @property
    def expressions(self) -> tuple[Expression, ...]:
        first = () if self.argument is None else (self.argument,)
        return (*first, *(self.keywords[name] for name in sorted(self.keywords)))

    def rewrite(self, change: Rewrite) -> Self:
        return replace(
            self,
            argument=self.argument and change(self.argument),
            keywords={name: change(value) for name, value in self.keywords.items()},
        )

    def wired(self, wiring: Expression | Mapping[str, Expression]) -> Self:
        if isinstance(wiring, Expression):
            return replace(self, argument=wiring, keywords={})
        return replace(self, argument=None, keywords=wiring)


@dataclass(frozen=True, kw_only=True)
class LayerNode(CallNode):
    vectors: Located[Path] | None = None


class MetricNode(CallNode):
    pass


@dataclass(frozen=True, kw_only=True)
class ImportNode(CallNode, InvalidNode):
    """A model that is not loaded yet. Like an invalid node, it defers its readers' checks."""

    decl: ImportDecl
    # On a copy: what its `reuse` names, maybe an inner layer. Only the hashes of a run read it.
    reused_as: str | None = None


@dataclass(frozen=True, kw_only=True)
class ImportedConfig(ObjectConfig):
    """The config of an imported layer, with the Keras layer that is built already."""

    layer: Any = field(compare=False, repr=False)
    # By the variable's `id`, for those that came with no values.
    initializers: Mapping[int, Any] = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class StoredValue(ObjectConfig):
    """The initializer of an imported graph's variable: the array that its file holds."""

    value: Any = field(compare=False, repr=False)


@dataclass(frozen=True)
class ImportedNodes:
    """A loaded import's nodes. `entry` is the one that takes the import's `in`."""

    entry: LayerNode
    others: tuple[Node, ...]
    output: Expression


@dataclass(frozen=True, kw_only=True)
class VariableNode(Node):
    """`initial` is read once, at the start, so it is not among the node's `expressions`."""

    decl: VariableDecl
    initial: Expression | None

    def rewrite(self, change: Rewrite) -> Self:
        return replace(self, initial=self.initial and change(self.initial))


@dataclass(frozen=True, kw_only=True)
class ScopeNode(Node):
    output: Expression | None
    first: str | None = None  # a chain's first entry
    lora: Lora | None = None

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return () if self.output is None else (self.output,)

    def rewrite(self, change: Rewrite) -> Self:
        return replace(self, output=self.output and change(self.output))


def join(scope: str, name: str) -> str:
    return f"{scope}.{name}" if scope else name


def is_under(name: str, scope: str) -> bool:
    """Whether `name` is `scope` itself or lies beneath it."""
    return not scope or name == scope or name.startswith(f"{scope}.")


def lineage(name: str) -> list[str]:
    """The name and its enclosing scopes: `a.b.c`, `a.b`, `a`."""
    segments = name.split(".")
    return [".".join(segments[:end]) for end in range(len(segments), 0, -1)]

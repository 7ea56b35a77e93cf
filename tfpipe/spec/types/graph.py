"""The `graph` section."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from tfpipe.spec.expressions import Expression
from tfpipe.spec.types.selectors import Selector
from tfpipe.spec.types.values import Constant, Located, ObjectConfig, Positioned, Shape


@dataclass(frozen=True, kw_only=True)
class InputDecl(Positioned):
    shape: Shape  # without the batch axis
    dtype: str


@dataclass(frozen=True, kw_only=True)
class PlaceholderDecl(Positioned):
    default: Constant
    dtype: str


@dataclass(frozen=True, kw_only=True)
class Decl(Positioned):
    """An entry of `nodes`, or of a chain's `layers`."""

    training: bool | None = None
    seed: int | None = None


class InvalidDecl(Decl):
    """A declaration too wrong to read. Its name, and any name beneath it, still resolves."""


@dataclass(frozen=True, kw_only=True)
class ExpressionDecl(Decl):
    expression: Expression


# What `in` holds: one argument (a YAML list is `Items`), keyword arguments, or, within a chain,
# nothing, which stands for the entry before.
Wiring: TypeAlias = Expression | Mapping[str, Expression] | None


@dataclass(frozen=True, kw_only=True)
class LayerDecl(Decl):
    config: ObjectConfig
    wiring: Wiring
    vectors: Located[Path] | None = None  # absolute; what an Embedding starts from


@dataclass(frozen=True, kw_only=True)
class MetricDecl(Decl):
    config: ObjectConfig
    wiring: Wiring


@dataclass(frozen=True, kw_only=True)
class VariableDecl(Decl):
    """Has a `value`, or an `initializer`. With both `value` and `shape`, the value fills it."""

    value: Expression | None  # numbers and lists are `Literal` and `Items`
    initializer: ObjectConfig | None
    shape: tuple[int, ...] | None
    dtype: str
    trainable: bool = True
    bounds: Located[tuple[float, float]] | None = None  # an open end is infinite


@dataclass(frozen=True, kw_only=True)
class Lora(Positioned):
    rank: int
    alpha: float
    layers: tuple[Selector, ...]  # empty for the default targets


@dataclass(frozen=True, kw_only=True)
class ChainDecl(Decl):
    wiring: Wiring
    layers: Mapping[str, Decl]  # in order, under their given or automatic names
    lora: Lora | None = None


@dataclass(frozen=True, kw_only=True)
class ScopeDecl(Decl):
    nodes: Mapping[str, Decl]
    output: Expression | None
    lora: Lora | None = None


@dataclass(frozen=True, kw_only=True)
class ReuseDecl(Decl):
    target: Located[str]
    wiring: Wiring


@dataclass(frozen=True, kw_only=True)
class GraphSpec:
    dtype: str = "float32"
    inputs: Mapping[str, InputDecl | InvalidDecl] = field(default_factory=dict)
    placeholders: Mapping[str, PlaceholderDecl | InvalidDecl] = field(default_factory=dict)
    nodes: Mapping[str, Decl] = field(default_factory=dict)
    valid: bool = True  # False: a whole section was unreadable, so any name may exist

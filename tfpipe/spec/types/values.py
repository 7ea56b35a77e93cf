"""The values that every section is made of."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

from tfpipe.errors import Position
from tfpipe.spec.keras.catalog import PluginSymbol

T = TypeVar("T")

Scalar: TypeAlias = bool | int | float | str
Constant: TypeAlias = "Scalar | tuple[Constant, ...]"
Shape: TypeAlias = tuple[int | None, ...]
Argument: TypeAlias = "Scalar | ObjectConfig | tuple[Argument, ...] | Mapping[str, Argument] | None"


@dataclass(frozen=True, kw_only=True)
class Positioned:
    """`at` is the position of the value's key, or of the value itself if it has no key."""

    at: Position = field(compare=False, repr=False)


@dataclass(frozen=True)
class Located(Positioned, Generic[T]):
    value: T


@dataclass(frozen=True)
class ObjectConfig(Positioned):
    """A Keras class and its arguments. `at` is the class name."""

    type: str
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    argument_at: Mapping[str, Position] = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True)
class SeedPolicy:
    value: int = 0
    deterministic: bool = True
    threads: Located[int] | None = None  # None: the cores available
    split: int = 0


@dataclass(frozen=True, kw_only=True)
class Plugin(Positioned):
    path: Path | None = None  # None: it could not be read
    installed_as: str | None = None
    sources: tuple[Path, ...] = ()  # its own file, and those that it imports from beside it
    symbols: tuple[PluginSymbol, ...] = ()
    depends_on: tuple[Path, ...] = ()  # files, folders and globs that it reads

    @property
    def files(self) -> tuple[Path, ...]:
        """All that decides what it does."""
        return (*self.sources, *self.depends_on)


def shape_of(value: Constant) -> tuple[int, ...] | None:
    """The shape of nested lists; None for a list whose rows differ in length."""
    if not isinstance(value, tuple):
        return ()
    inner = {shape_of(item) for item in value} or {()}
    only = inner.pop()
    return None if inner or only is None else (len(value), *only)

"""The `data` section."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfpipe.spec.expressions import Expression, Name
from tfpipe.spec.hub import Preset
from tfpipe.spec.types.values import Constant, Located, Positioned, Scalar


@dataclass(frozen=True, kw_only=True)
class Binding(Positioned):
    """Where one graph input comes from: columns, globs over columns, or an array."""

    columns: tuple[Located[str], ...]
    classes: tuple[Scalar, ...] | None = None  # empty for `auto`
    spellings: Mapping[str, Located[Scalar]] = field(default_factory=dict)
    ahead: int | tuple[int, ...] | None = None  # None: the window itself
    tokenizer: Preset | None = None
    pad: Located[Scalar] | None = None
    pixels: Located[str] | None = None


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a table. An option that is None is detected from the content."""

    columns: Located[tuple[str, ...]] | None = None
    missing: Located[tuple[Scalar, ...]] | None = None
    delimiter: Located[str] | None = None
    decimal: Located[str] | None = None
    encoding: Located[str] | None = None
    skip: Located[int] | None = None
    sheet: Located[str | int] | None = None


@dataclass(frozen=True, kw_only=True)
class Window(Positioned):
    length: int
    stride: int = 1


@dataclass(frozen=True, kw_only=True)
class Split(Positioned):
    fractions: Mapping[str, float]
    consecutive: bool  # written as a list: the parts are runs of rows, in this order


@dataclass(frozen=True, kw_only=True)
class Fold(Positioned):
    part: str
    count: int
    index: int


class CallResult:
    """Where the engine leaves a function's rows, so that a plan hashes and reads the same ones."""

    rows: Any = None

    def __reduce__(self) -> tuple[type[CallResult], tuple[()]]:
        return CallResult, ()  # another process calls the function itself


@dataclass(frozen=True, kw_only=True)
class PythonCall(Positioned):
    function: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    depends_on: tuple[Path, ...] | None = None  # None: the rows themselves are hashed
    result: CallResult = field(default_factory=CallResult, compare=False, repr=False)

    def keywords(self) -> dict[str, Any]:
        """A copy, which the function may change."""
        return deepcopy(dict(self.arguments))

    def __str__(self) -> str:
        return f"{self.function}()"


@dataclass(frozen=True, kw_only=True)
class DataSource(Positioned):
    name: str
    path: Located[Path] | None = None  # absolute; a file, a glob or a folder
    files: Mapping[str, Located[Path]] | None = None  # the same, by part
    paired: Mapping[str, Located[Path]] | None = None  # a `path` by column, paired by stem
    values: Mapping[str, Located[Constant]] | None = None
    python: PythonCall | None = None
    inputs: Mapping[str, Binding] = field(default_factory=dict)
    split: Split | None = None
    stratify: Located[str] | None = None
    group: Located[str] | None = None
    fold: Fold | None = None
    where: Expression | None = None
    window: Window | None = None
    stream: Located[bool] | None = None
    read_as: Located[str] | None = None
    sample_rate: Located[int] | None = None
    skip_broken: Located[bool] | None = None
    reading: ReadOptions = ReadOptions()
    valid: bool = True
    by: tuple[Located[str], ...] = field(default=(), compare=False)  # of the stages that read it

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(self.split.fractions if self.split else self.files or ())

    def columns_for(self, input: str) -> list[str]:
        """The names and globs that fill a graph input."""
        binding = self.inputs.get(input)
        return [each.value for each in binding.columns] if binding else [input]

    def columns_used(self, inputs: Iterable[str]) -> list[str]:
        """The names and globs that are read to fill these inputs, to filter and to divide."""
        keys = [key.value for key in (self.stratify, self.group, *self.by) if key]
        parts = self.where.walk() if self.where else ()
        tested = [part.text for part in parts if isinstance(part, Name)]
        return [*(column for name in inputs for column in self.columns_for(name)), *keys, *tested]

    @property
    def paths(self) -> list[tuple[str | None, Located[Path]]]:
        """Each with the part that it holds, in order of name."""
        return [(None, self.path)] if self.path else [*sorted((self.files or {}).items())]


@dataclass(frozen=True)
class DataRef(Positioned):
    source: str
    part: str | None = None

    def __str__(self) -> str:
        return f"{self.source}.{self.part}" if self.part else self.source

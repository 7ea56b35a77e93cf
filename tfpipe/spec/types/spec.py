"""A whole spec."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfpipe.spec.hub import Preset
from tfpipe.spec.types.data import DataSource
from tfpipe.spec.types.graph import GraphSpec
from tfpipe.spec.types.stages import Stage
from tfpipe.spec.types.values import Located, Plugin, SeedPolicy


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """The `runtime` section. A field that is None has its default."""

    jit: Located[bool] | None = None
    cache: bool = True
    fused_update: bool = True
    special_kernels: bool = True
    precision: Located[str] | None = None  # one of Keras's mixed policies
    distribute: Located[str] | None = None
    replicas: Located[int] | None = None


@dataclass(frozen=True, kw_only=True)
class Spec:
    name: str
    seed: SeedPolicy
    data: Mapping[str, DataSource]
    graph: GraphSpec
    stages: tuple[Stage, ...]
    runtime: Runtime = field(default_factory=Runtime)
    plugins: tuple[Plugin, ...] = ()
    all_stages: tuple[Stage, ...] = ()  # with those that say `skip`, in their places

    def plugin_of(self, symbol: str) -> Plugin:
        return next(p for p in self.plugins if any(each.name == symbol for each in p.symbols))

    @property
    def tokenizers(self) -> dict[str, Preset]:
        """By the graph input that each fills."""
        bindings = (each for source in self.data.values() for each in source.inputs.items())
        return {name: binding.tokenizer for name, binding in bindings if binding.tokenizer}

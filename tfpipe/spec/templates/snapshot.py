"""A spec and its bases as they were when read."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tfpipe.errors import Diagnostic, InputError, Problems, Source
from tfpipe.spec.templates.extends import read_extended
from tfpipe.spec.yaml.tree import Map


@dataclass(frozen=True)
class SpecSnapshot:
    """A sweep loads its spec again and again, and must not see an edit that is made meanwhile."""

    file: Path | Source
    tree: Map  # before overrides and templates
    diagnostics: tuple[Diagnostic, ...]

    @classmethod
    def of(cls, file: Path | Source | SpecSnapshot) -> SpecSnapshot:
        """If nothing can be read, raises the mistakes found so far."""
        if isinstance(file, SpecSnapshot):
            return file
        problems = Problems()
        try:
            return cls(file, read_extended(file, problems), tuple(problems.diagnostics))
        except InputError as error:
            problems.add(*error.diagnostics)
            raise InputError(*problems.diagnostics) from None

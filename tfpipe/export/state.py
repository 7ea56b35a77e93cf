"""What an export does about state that a model keeps between calls: warn, or make it explicit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.backend.graphdef.model import Arrays, Model
from tfpipe.backend.graphdef.passes.state import (
    StateVariable,
    UnsupportedState,
    find_state,
    make_state_explicit,
)
from tfpipe.backend.pretrained.sources import function as function_source
from tfpipe.backend.pretrained.sources.source import Source
from tfpipe.errors import Diagnostic, Position, input_error, listing

CALLS = 4


@dataclass(frozen=True)
class ExplicitState:
    """A model whose state is inputs and outputs, and the original's calls to compare it with."""

    model: Model
    variables: Sequence[StateVariable]
    source: Source

    @classmethod
    def of(cls, source: Source, variables: Sequence[StateVariable]) -> ExplicitState:
        try:
            return cls(make_state_explicit(source.model, variables), variables, source)
        except UnsupportedState as error:
            raise input_error(
                None,
                f"the state cannot become inputs and outputs: {error}",
                "Without --state, every call starts from the saved values.",
            ) from None

    @property
    def initial(self) -> Arrays:
        return {each.input: self.source.model.variables[each.node] for each in self.variables}

    @property
    def carried(self) -> dict[str, str]:
        """Each input of state, with the output that the next call takes it from."""
        return {each.input: each.output for each in self.variables}

    def original_calls(self, samples: Arrays) -> list[Arrays]:
        """The original's outputs and variables after each call, as it keeps its own state."""
        calls = self.source.run_calls([samples] * CALLS, [each.node for each in self.variables])
        return [
            {**outputs, **{each.output: values[each.node] for each in self.variables}}
            for outputs, values in calls
        ]

    def write_initial(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            n: v.astype(bytes) if v.dtype == object else v for n, v in self.initial.items()
        }
        np.savez(path, **arrays)


def dropped(variables: Sequence[StateVariable], at: Position | None, hint: str) -> Diagnostic:
    names = listing((repr(each.name) for each in variables), 5)
    message = (
        f"the model keeps state between calls in {names}, "
        "but the export starts every call from the same values"
    )
    return Diagnostic(at, message, hint, "warning")


def dropped_state(function: Any, at: Position) -> list[Diagnostic]:
    """The warning for an export stage's ConcreteFunction, if it keeps state."""
    hint = "To carry it on, make the state an input of the graph, and its new value an output."
    kept = find_state(function_source.read(function))
    return [dropped(kept, at, hint)] if kept else []

"""An external model, loaded and ready to export."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfpipe.backend.graphdef.model import Arrays, CallRunner, Model
from tfpipe.errors import Diagnostic


@dataclass(frozen=True)
class Source:
    model: Model  # with the constants in it
    run_calls: CallRunner  # the graph as it was stored, fed those constants
    files: Sequence[Path]  # what it was read from
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names of inputs
    defaults: Arrays = field(default_factory=dict)  # usual values of inputs, where one is known
    diagnostics: Sequence[Diagnostic] = ()

    def run(self, feeds: Arrays) -> Arrays:
        """One call, from the saved state."""
        [(outputs, _)] = self.run_calls([feeds], ())
        return outputs


def unreached(name: str) -> Diagnostic:
    message = f"the outputs do not depend on {name!r}, so its constant changes nothing"
    return Diagnostic(None, message, severity="note")


def unused_input(name: str) -> Diagnostic:
    message = f"the outputs do not depend on {name!r}, so it is not an input of the export"
    return Diagnostic(None, message, severity="note")

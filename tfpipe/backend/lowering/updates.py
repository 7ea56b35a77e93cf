"""The `updates` of a stage."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfpipe.backend.core.built_model import Program
from tfpipe.backend.core.values import Value, fitted_to
from tfpipe.backend.lowering.expressions import find_variable
from tfpipe.backend.lowering.forward_pass import Trace
from tfpipe.backend.runtime.failures import blamed_on
from tfpipe.backend.runtime.rng import Moment
from tfpipe.graph.graph import Setting
from tfpipe.graph.stages import Assignment


def apply_updates(
    program: Program,
    entries: Sequence[Sequence[Assignment]],
    setting: Setting,
    moment: Moment,
    batch: Mapping[str, Value],
) -> None:
    """Each entry has a trace of its own, which sees the last entry's result and not its own."""
    for entry in entries:
        trace = Trace(program, replace(setting, stopped=frozenset()), moment, batch)
        results = []
        for update in entry:
            variable = find_variable(program.variables, update.variable, update)
            value = trace.value(update.node)
            with blamed_on(update.at, f"{update.variable!r} cannot take this value"):
                value = fitted_to(value, variable.dtype, tuple(variable.shape))
            results.append((variable, program.bounded(update.variable, value)))
        for variable, value in results:
            variable.assign(value)

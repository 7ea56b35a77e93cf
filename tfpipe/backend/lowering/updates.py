"""The `updates` of a stage."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfpipe.backend.core.built_model import BuiltModel
from tfpipe.backend.core.values import Value, cast_and_broadcast
from tfpipe.backend.lowering.expressions import find_variable
from tfpipe.backend.lowering.forward_pass import ForwardPass
from tfpipe.backend.runtime.failures import errors_at
from tfpipe.backend.runtime.rng import RngContext
from tfpipe.graph.graph import ForwardMode
from tfpipe.graph.stages import Assignment


def apply_updates(
    model: BuiltModel,
    entries: Sequence[Sequence[Assignment]],
    mode: ForwardMode,
    rng_context: RngContext,
    batch: Mapping[str, Value],
) -> None:
    """Each entry has its own forward pass, which sees the last entry's result and not its own."""
    for entry in entries:
        forward = ForwardPass(model, replace(mode, stopped=frozenset()), rng_context, batch)
        results = []
        for update in entry:
            variable = find_variable(model.variables, update.variable, update.at)
            value = forward.value(update.node)
            with errors_at(update.at, f"{update.variable!r} cannot take this value"):
                value = cast_and_broadcast(value, variable.dtype, tuple(variable.shape))
            results.append((variable, model.bounded(update.variable, value)))
        for variable, value in results:
            variable.assign(value)

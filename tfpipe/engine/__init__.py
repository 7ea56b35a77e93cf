"""Runs a plan's stages in order, reusing what is finished and resuming what is not."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfpipe import events
from tfpipe.engine.execution import Execution
from tfpipe.engine.interrupts import interrupting_on_sigterm
from tfpipe.engine.prepare import built
from tfpipe.engine.workers import distributed, release_workers, run_as_worker
from tfpipe.errors import input_error, suggest
from tfpipe.graph import Plan
from tfpipe.spec.types import Stage

__all__ = ["Run", "built", "execute", "up_to"]


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, and the contents of its `run.json`."""

    path: Path
    record: dict[str, Any] = field(repr=False)


def up_to(stages: tuple[Stage, ...], until: str | None) -> tuple[Stage, ...]:
    names = [stage.name for stage in stages]
    if until is not None and until not in names:
        message = f"--until names {until!r}, which is not a stage"
        raise input_error(None, message, suggest(until, names, "stages"))
    return stages if until is None else stages[: names.index(until) + 1]


def execute(
    plan: Plan,
    *,
    out: Path | None = None,
    fresh: bool = False,
    until: str | None = None,
    listener: events.Listener = lambda event: None,
) -> Run:
    count = len(up_to(plan.spec.stages, until))
    for warning in plan.warnings:
        listener(events.Noted(warning))
    with distributed(plan, listener) as (plan, group), interrupting_on_sigterm():
        if group and group.cluster.rank:
            return Run(*run_as_worker(plan, group, listener))
        execution = Execution(plan, listener, out=out, fresh=fresh, group=group)
        execution.run(plan.stages[:count])
        run = Run(execution.folder.path.resolve(), execution.record.to_json())
        if group:
            release_workers(group, run.path, run.record)
    return run

"""A cross-validation: the plan of each fold, its run, and the summary of them all."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfpipe import engine, events
from tfpipe.engine.execution import Execution
from tfpipe.errors import Diagnostic, RunError, input_error, suggest
from tfpipe.graph import Plan, load_plan
from tfpipe.runs.compare.spread import spread
from tfpipe.runs.folder import RUNS
from tfpipe.spec import Override, SpecSnapshot
from tfpipe.spec.types import EvaluateStage, Stage, TrainStage


@dataclass(frozen=True)
class FoldRun:
    path: Path
    record: Mapping[str, Any]
    missed: tuple[Diagnostic, ...] = ()  # its expectations that did not hold


@dataclass(frozen=True)
class CrossValidation:
    spec: SpecSnapshot
    overrides: Sequence[Override]
    until: str | None
    count: int
    stages: tuple[Stage, ...]  # those that run
    source: str
    part: str

    @classmethod
    def of(
        cls,
        path: Path,
        overrides: Sequence[Override],
        until: str | None,
        count: int,
        part: str | None,
    ) -> CrossValidation:
        if count < 2:
            raise input_error(None, f"--folds is {count}", "Give 2 or more.")
        plan = load_plan(path, overrides)
        stages = engine.up_to(plan.spec.stages, until)
        source, part = _folded(plan, stages, part)
        return cls(plan.loaded.snapshot, overrides, until, count, stages, source, part)

    def leaks(self) -> Iterator[Diagnostic]:
        """Warnings for the stages that learn from the rows on which the folds are scored."""
        for stage in self.stages:
            if not isinstance(stage, TrainStage):
                continue
            steers = stage.early_stopping or stage.plateau
            for ref in stage.reads if steers else stage.learns_from:
                if ref.source == self.source and ref.part in (None, self.part):
                    message = f"{stage.name!r} learns from the rows of the fold"
                    hint = "The scores will be too good. Give it another part of `split`."
                    yield Diagnostic(ref.at, message, hint, "warning")

    def check(self, out: Path | None, fresh: bool) -> None:
        """Refuses, before the first fold runs, a folder that a later one could not use."""
        for index in range(1, self.count):
            plan, folder = self._plan(index), _folder(out, index)
            if (folder or RUNS / plan.spec.name).exists():
                execution = Execution(plan, lambda event: None, out=folder, fresh=fresh)
                execution.check(plan.stages[: len(self.stages)])

    def _plan(self, index: int) -> Plan:
        fold = json.dumps({"part": self.part, "count": self.count, "index": index})
        override = Override.parse(f'data."{self.source}".fold={fold}')
        plan = load_plan(self.spec, [*self.overrides, override])
        if (how := plan.spec.runtime.distribute) and how.value == "multi_worker":
            hint = "Set runtime.distribute to none."
            raise input_error(how.at, "crossval cannot run on several workers", hint)
        return plan

    def run(self, index: int, out: Path | None, fresh: bool, listener: events.Listener) -> FoldRun:
        """A missed `expect` is part of the result. Any other failure is raised."""
        finished: list[FoldRun] = []

        def listen(event: events.Event) -> None:
            if isinstance(event, events.RunFinished):
                finished.append(FoldRun(event.path.resolve(), event.record))
            listener(event)

        plan, folder = self._plan(index), _folder(out, index)
        try:
            engine.execute(plan, out=folder, fresh=fresh, until=self.until, listener=listen)
        except RunError as error:
            stages = plan.spec.stages
            bounds = {e.at for s in stages if isinstance(s, EvaluateStage) for e in s.expect}
            if any(found.at not in bounds for found in error.diagnostics):
                raise
            missed = (Diagnostic(d.at, f"fold {index}: {d.message}") for d in error.diagnostics)
            return replace(finished[0], missed=tuple(missed))
        return finished[0]

    def summary(self, runs: Sequence[FoldRun]) -> dict[str, Any]:
        evaluated = (stage.name for stage in self.stages if isinstance(stage, EvaluateStage))
        return {
            "name": runs[0].record["name"],
            "status": "failed" if any(run.missed for run in runs) else "succeeded",
            "part": f"{self.source}.{self.part}",
            "folds": [
                {"index": index, "path": str(run.path), "status": run.record["status"]}
                for index, run in enumerate(runs)
            ],
            "metrics": {name: _across(runs, name) for name in evaluated},
        }


def _folder(out: Path | None, index: int) -> Path | None:
    return out / f"fold-{index}" if out else None


def _folded(plan: Plan, stages: Sequence[Stage], wanted: str | None) -> tuple[str, str]:
    """The source and the part that become the fold."""
    scored = [stage.data for stage in stages if isinstance(stage, EvaluateStage) and stage.data]
    if not scored:
        hint = "Add one, such as {type: evaluate, data: SOURCE.test, metrics: [loss]}."
        raise input_error(None, "no evaluate stage that reads data would run", hint)
    read = {ref.source for stage in stages for ref in stage.reads}
    parts = {
        f"{name}.{part}": (name, part)
        for name, source in plan.spec.data.items()
        if name in read and source.split and len(source.split.fractions) > 1
        for part in source.split.fractions
    }
    name = str(scored[-1]) if wanted is None else wanted
    if name in parts:
        return parts[name]
    hint = "Give the source a `split`, such as {train: 0.8, test: 0.2}, and evaluate on one part."
    raise input_error(
        scored[-1].at if wanted is None else None,
        f"{name!r} cannot be the fold: it is not a part of a `split` that the stages read",
        f"Choose one with --part. {suggest(name, parts, 'parts')}" if parts else hint,
    )


def _across(runs: Sequence[FoldRun], stage: str) -> dict[str, Any]:
    found = [s["metrics"] for run in runs for s in run.record["stages"] if s["name"] == stage]
    labels = dict.fromkeys(label for metrics in found for label in metrics)
    return {label: spread([metrics.get(label) for metrics in found]) for label in labels}

"""The trials of a sweep, each checked, and what can be told of them before they run."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfpipe.engine import up_to
from tfpipe.engine.inputs import HashedInputs
from tfpipe.engine.prepare import with_local_replicas
from tfpipe.engine.sweep.space import check_distinct
from tfpipe.errors import Position, Problems, Source, input_error
from tfpipe.graph import Plan, load_plan
from tfpipe.runs.cache.digest import digest
from tfpipe.runs.cache.stage_keys import StageKeys
from tfpipe.runs.folder import RUNS
from tfpipe.runs.ownership import check_free
from tfpipe.spec import Override, SpecSnapshot
from tfpipe.spec.types import Stage
from tfpipe.spec.yaml.reader import read_tree
from tfpipe.spec.yaml.tree import Seq, plain

_EXAMPLE = "Write PATH=A,B, such as params.width=32,64 or seed.value=0,1,2."


@dataclass(frozen=True)
class Trial:
    values: Mapping[str, Any]  # by path
    plan: Plan
    overrides: tuple[Override, ...]
    stages: tuple[Stage, ...]  # those that run
    folder: Path
    threads: int
    work: Mapping[str, str]  # by stage, a hash that is equal in the trials that share the stage


def read_axis(text: str) -> list[Override]:
    """`PATH=A,B` as one override for each value. The values are the items of a YAML list."""
    path, _, written = text.partition("=")
    source = Source(f"--over {path.strip()}", f"{path}=[{written}]", Path.cwd())
    problems = Problems()
    values = read_tree(source, problems, len(path) + 1)
    problems.raise_errors()
    if not isinstance(values, Seq) or not values.items:
        raise input_error(Position(source, 0, len(path)), "this gives no values", _EXAMPLE)
    check_distinct(values.items)
    keys = Override.parse(source.text, "--over").keys
    return [Override(keys, value) for value in values.items]


def trials_of(
    spec: Path | SpecSnapshot,
    fixed: Sequence[Override],
    axes: Sequence[Sequence[Override]],
    until: str | None,
) -> list[Trial]:
    return every_trial(SpecSnapshot.of(spec), fixed, [axes], until)


def every_trial(
    spec: SpecSnapshot,
    fixed: Sequence[Override],
    grids: Sequence[Sequence[Sequence[Override]]],
    until: str | None,
) -> list[Trial]:
    """Of grids over the same paths. Raises one error with the mistakes of every trial."""
    taken = {override.path for override in fixed}
    for first, *_ in grids[0]:
        if first.path in taken:
            hint = "Give all its values in one `--over` or `--search`, and no `--set`."
            raise input_error(first.keys[0].at, f"{first.path} is given twice", hint)
        taken.add(first.path)
    # The workers inherit it, and a source's function starts TensorFlow in this process too.
    # Without it, the first to start would take all of a card's memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    problems = _DistinctProblems()
    trials = []
    for chosen in (chosen for axes in grids for chosen in itertools.product(*axes)):
        with problems.catching():
            trials.append(_trial(spec, fixed, chosen, until))
    problems.raise_errors()
    return trials


class _DistinctProblems(Problems):
    """Each trial is loaded anew, so one mistake comes as several that only read alike."""

    @property
    def diagnostics(self) -> list[Any]:
        return list({str(found): found for found in super().diagnostics}.values())


def _trial(
    spec: SpecSnapshot, fixed: Sequence[Override], chosen: Sequence[Override], until: str | None
) -> Trial:
    overrides = (*fixed, *chosen)
    plan = with_local_replicas(load_plan(spec, overrides))
    stages = up_to(plan.spec.stages, until)
    inputs = HashedInputs.of(plan)
    keys, folder = inputs.keys, RUNS / plan.spec.name / inputs.run_id
    check_free(folder, plan.loaded.resolved(folder), stages, inputs.files)
    return Trial(
        values={override.path: plain(override.value) for override in chosen},
        plan=plan,
        overrides=overrides,
        stages=stages,
        folder=folder,
        threads=keys.threads,
        work=dict(itertools.islice(_work(keys), len(stages))),
    )


def _work(keys: StageKeys) -> Iterator[tuple[str, str]]:
    """The stage that last changed the weights stands for their hash, which is not yet known.

    The first weights count as equal, since graphs that differ may well start from the same.
    """
    weights = ""
    for bound in keys.plan.stages:
        work = digest([keys.plan.spec.name, bound.stage.name, keys.stage(bound, weights)])
        yield bound.stage.name, work
        if bound.stage.changes_weights:
            weights = work

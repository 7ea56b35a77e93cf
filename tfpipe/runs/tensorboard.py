"""Writes a run's `tensorboard/` folder as the run goes."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfpipe import events
from tfpipe.files import is_plain_file
from tfpipe.graph import Plan
from tfpipe.runs import summaries
from tfpipe.runs.artifacts.tables import read_history
from tfpipe.runs.folder import BUILD, GRAPH, TENSORBOARD
from tfpipe.spec.yaml.tree import plain

_FILE = "events.out.tfevents.{}.tfpipe"
_NOT_SETTINGS = {"name", "type", "from", "expect", "checkpoint_every", "skip", "before", "after"}


class TensorBoardLog:
    """A listener. Every run writes all events anew, so none is ever there twice.

    Each stage's curves are in a folder of their own, as each counts its steps from 0.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._run = Path()
        self._name = ""
        self._stage = ""
        self._has_rows = False

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self._begin(event.path)
            case events.StageStarted():
                if not self._stage:  # the build is in place by now
                    self._add("", [summaries.graph((self._run / BUILD / GRAPH).read_bytes())])
                self._stage, self._has_rows = event.name, False
            case events.Measured():
                self._add_rows([event.row])
            case events.StageFinished():
                self._finish_stage(event.record)

    def _begin(self, run: Path) -> None:
        # A TensorBoard that is watching goes on only to a file whose name sorts later.
        self._run, self._name = run, _FILE.format(f"{time.time():.6f}")
        in_use = {TENSORBOARD, *(stage.name for stage in self._plan.spec.stages)}
        for earlier in event_files(run):
            earlier.unlink()
            if earlier.parent.name not in in_use:
                with suppress(OSError):  # it holds other files too
                    earlier.parent.rmdir()
        self._add("", [summaries.hyperparameters(settings_of(self._plan))])

    def _finish_stage(self, record: Mapping[str, Any]) -> None:
        # Reused stages and fits tell no rows. With no weights, a history is an earlier run's.
        if not self._has_rows and record["weights_sha256"]:
            self._add_rows(read_history(self._run / self._stage))
        metrics = record["metrics"].items()
        if final := {f"{self._stage}/{k}": value for k, value in metrics if value is not None}:
            self._add("", [summaries.scalars(final, record.get("steps", 0))])

    def _add_rows(self, rows: Sequence[Mapping[str, float]]) -> None:
        if rows:
            self._has_rows = True
            self._add(self._stage, list(map(_scalars, rows)))

    def _add(self, folder: str, messages: Sequence[bytes]) -> None:
        """Appends, since TensorBoard follows a growing file, and passes over a torn last record."""
        path = self._run / TENSORBOARD / folder / self._name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(summaries.framed([*([] if file.tell() else summaries.opening()), *messages]))


def event_files(run: Path) -> list[Path]:
    """tfpipe's own, and none through a link."""
    root = run / TENSORBOARD
    folders = [] if root.is_symlink() else [root, *root.glob("*")]
    named = (p for f in folders if not f.is_symlink() for p in f.glob(_FILE.format("*")))
    return [path for path in named if is_plain_file(path) and _holds_events(path)]


def _holds_events(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(64)
    return not head or summaries.FILE_VERSION.encode() in head


def _scalars(row: Mapping[str, float]) -> bytes:
    return summaries.scalars({k: v for k, v in row.items() if k != "step"}, int(row["step"]))


def settings_of(plan: Plan) -> dict[str, summaries.ForwardMode]:
    """The params, the seed and the stages' single values, by the path that `--set` takes."""
    written = plain(plan.loaded.tree)
    stages = {entry.get("name", entry.get("type")): entry for entry in written.get("stages", ())}
    found = {"params": written.get("params"), "seed.value": plan.spec.seed.value}
    for stage in plan.spec.stages:
        entry = stages.get(stage.name, {})
        found |= {f"stages.{stage.name}.{k}": entry[k] for k in entry.keys() - _NOT_SETTINGS}
    return dict(sorted(pair for path, value in found.items() for pair in _leaves(path, value)))


def _leaves(path: str, value: Any) -> Iterator[tuple[str, summaries.ForwardMode]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(f"{path}.{key}", inner)
    elif isinstance(value, list):
        if not any(isinstance(item, dict | list) for item in value):
            yield path, f"[{', '.join(map(str, value))}]"
    elif value is not None:
        yield path, value

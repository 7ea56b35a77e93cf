"""Where a run's time went, measured between its events."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from tfpipe import events
from tfpipe.cli.display.tables import table
from tfpipe.cli.terminal import Line, Span
from tfpipe.wording import counted

_START, _RECORDS = "starting and checking the spec", "keeping the run's folder"
_FIRST, _STEPS, _REST = "first call (compiling)", "steps", "the rest"
_TIMING = "timing the nodes"
MOST_NODES = 12


@dataclass
class _Part:
    seconds: float = 0.0
    steps: int = 0
    examples: int = 0


class Profile:
    """A `Listener`. Each interval counts toward exactly one activity, so they add up."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self._since = clock()
        self._parts: dict[tuple[str, str], _Part] = defaultdict(_Part)  # by stage and activity
        self._stage, self._doing = "", _START
        self._rows = 0
        self._training: events.TrainingStarted | None = None
        self._step: int | None = None
        self._timed: dict[str, events.NodesTimed] = {}  # by stage

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Working():
                self._switch_to(event.what.partition(": ")[0])  # a count may follow
            case events.RunStarted() | events.RunFinished():
                self._switch_to(_RECORDS)
            case events.StageStarted():
                self._switch_to(_REST if event.type == "train" else event.type)
                self._stage, self._rows = event.name, event.rows or 0
            case events.TrainingStarted():
                self._switch_to(_FIRST)
                self._training, self._step = event, None
            case events.Progress():
                self._advance(event.step)
            case events.NodesTimed():  # the profiler slows these steps, so the pace omits them
                self._doing, self._step, self._timed[self._stage] = _TIMING, event.step, event
                self._switch_to(_STEPS)
            case events.Measured(validation_seconds=seconds) if seconds:
                self._parts[self._stage, self._doing].seconds -= seconds
                self._parts[self._stage, "validation"].seconds += seconds
            case events.StageFinished():
                if event.record["status"] == "reused":
                    self._doing = "reused"
                elif self._doing == _STEPS:  # what follows the last call holds no step
                    self._doing = _REST
                self._switch_to(_RECORDS)
                self._stage, self._training = "", None

    def _switch_to(self, activity: str) -> None:
        now = self._clock()
        self._parts[self._stage, self._doing].seconds += now - self._since
        self._since, self._doing = now, activity

    def _advance(self, step: int) -> None:
        if self._training is None:
            return
        self._switch_to(_STEPS)
        if self._step is not None:
            part = self._parts[self._stage, _STEPS]
            part.steps += step - self._step
            part.examples = part.steps * self._rows // self._training.steps_per_epoch
        self._step = step

    def lines(self, *, symbols: bool) -> list[Line]:
        total = sum(part.seconds for part in self._parts.values())
        if not total:
            return []
        stages = list(dict.fromkeys(stage for stage, _ in self._parts))
        keys = sorted(self._parts, key=lambda key: (stages.index(key[0]), key[1] == _REST))
        rows: list[list[str | Span]] = [
            [
                f"{stage}: {activity}" if stage else activity,
                f"{part.seconds:.2f}",
                f"{part.seconds / total:.0%}",
                Span(_pace(part, "µs" if symbols else "us"), "dim"),
            ]
            for stage, activity in keys
            for part in [self._parts[stage, activity]]
        ]
        rows.append([Span("in all", "bold"), f"{total:.2f}", "100%", ""])
        by_node = (line for each in self._timed.items() for line in _by_node(*each))
        return [[], *table(["where the time went", "seconds", "share", ""], rows), *by_node]


def _by_node(stage: str, timed: events.NodesTimed) -> list[Line]:
    nodes = sorted(timed.nodes, key=lambda node: -node.forward - node.backward)
    if not (total := sum(node.forward + node.backward for node in nodes)):
        return []
    if len(rest := nodes[MOST_NODES:]) > 1:
        sums = sum(node.forward for node in rest), sum(node.backward for node in rest)
        nodes[MOST_NODES:] = [events.NodeTime(f"({len(rest):,} more)", *sums)]
    rows = [
        [node.name, *(f"{seconds / total:.1%}" if seconds else "" for seconds in parts)]
        for node in nodes
        for parts in [(node.forward, node.backward, node.forward + node.backward)]
    ]
    title = f"{stage}: op time by node" + ", without XLA" * timed.is_compiled
    return [[], *table([title, "forward", "backward", "share"], rows)]


def _pace(part: _Part, unit: str) -> str:
    if not (part.steps and part.seconds):
        return ""
    pace = f"{counted(part.steps, 'step')}, {part.seconds / part.steps * 1e6:,.1f} {unit} a step"
    if not part.examples:
        return pace
    return f"{pace}, {part.examples / part.seconds:,.0f} examples a second"

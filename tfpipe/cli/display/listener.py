"""Turns a run's events into progress on standard error and results on standard output."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Protocol, assert_never

from tfpipe import events
from tfpipe.cli.diagnostics import render
from tfpipe.cli.display.state import StageState, TimedProgress
from tfpipe.cli.display.summary import run_summary, stage_summary
from tfpipe.cli.terminal import Line, Span, Stream, Terminal
from tfpipe.errors import Diagnostic, listing
from tfpipe.wording import named_numbers

_SECONDS_BETWEEN_LINES = 10


class PlainProgress:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._last_line_time = 0.0

    def show(self, stage: StageState | None, work: str) -> None:
        if work:
            self._print(f"{stage.started.name}: {work}" if stage else work)
        elif stage and stage.latest:
            waited = stage.latest.time - self._last_line_time
            if stage.latest is stage.first or waited >= _SECONDS_BETWEEN_LINES:
                self._last_line_time = stage.latest.time
                parts = stage.place, named_numbers(stage.latest.progress.metrics), stage.time_left
                self._print(f"{stage.started.name}: {', '.join(filter(None, parts))}")
        elif stage and not stage.training:
            self._print(f"{stage.started.name}: started")

    def clear(self) -> None:
        """A log keeps its lines."""

    def close(self) -> None:
        """The stream belongs to the caller."""

    def _print(self, text: str) -> None:
        self._stream.print([[Span(text)]])


class ProgressView(Protocol):
    def show(self, stage: StageState | None, work: str) -> None: ...

    def clear(self) -> None:
        """Makes room for lines that stay."""

    def close(self) -> None: ...


class RunDisplay:
    """A `Listener`. Close it before anything else is printed.

    A `temporary` run's folder is about to be removed, so none of its files is named.
    """

    def __init__(
        self,
        terminal: Terminal,
        clock: Callable[[], float] = time.monotonic,
        *,
        temporary: bool = False,
    ) -> None:
        self._temporary = temporary
        self._terminal = terminal
        self._clock = clock
        self._began = clock()
        self._progress = _progress_view(terminal.messages)
        self._folder: Path | None = None
        self._stage: StageState | None = None
        self._stopped: events.StageFinished | None = None
        self._work = ""
        self._noted: set[Diagnostic] = set()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Working():
                self._show(self._stage, event.what)
            case events.Noted():
                self._note(event.diagnostic)
            case events.RunStarted():
                self._start_run(event)
            case events.StageStarted():
                self._show(StageState(event))
            case events.TrainingStarted() | events.Progress():
                self._advance(event)
            case events.StageFinished(record) if record["status"] == "failed":
                self._stopped = event  # only the run's end tells a failure from an interruption
            case events.StageFinished():
                self._finish_stage(event)
            case events.RunFinished():
                self._finish_run(event)
            case events.Measured() | events.NodesTimed():
                return
            case _:
                assert_never(event)

    def close(self) -> None:
        self._progress.close()

    def _show(self, stage: StageState | None, work: str = "") -> None:
        self._stage, self._work = stage, work
        self._progress.show(stage, work)

    def _note(self, diagnostic: Diagnostic) -> None:
        # Building the graph finds the plan's warnings a second time.
        if diagnostic not in self._noted:
            self._noted.add(diagnostic)
            self._print_above_progress([*render(diagnostic), []])

    def _start_run(self, event: events.RunStarted) -> None:
        self._folder, self._work = event.path, ""
        title = [Span(event.name, "bold"), Span(f"  {listing(event.stages)}", "dim")]
        self._print_above_progress([title, []])

    def _print_above_progress(self, lines: list[Line]) -> None:
        self._progress.clear()
        self._terminal.messages.print(lines)
        if self._terminal.messages.is_terminal and (self._stage or self._work):
            self._progress.show(self._stage, self._work)

    def _advance(self, event: events.TrainingStarted | events.Progress) -> None:
        if self._stage is None:
            return
        if isinstance(event, events.TrainingStarted):
            self._show(replace(self._stage, training=event))
        else:
            reading = TimedProgress(event, self._clock())
            self._show(replace(self._stage, first=self._stage.first or reading, latest=reading))

    def _finish_stage(self, event: events.StageFinished, *, interrupted: bool = False) -> None:
        self._progress.clear()
        results = self._terminal.results
        event, folder = (
            (replace(event, files=()), None) if self._temporary else (event, self._folder)
        )
        symbols = results.shows_symbols
        results.print(
            stage_summary(event, self._stage, folder, symbols=symbols, interrupted=interrupted)
        )
        self._stage, self._work = None, ""

    def _finish_run(self, event: events.RunFinished) -> None:
        if self._stopped:
            self._finish_stage(self._stopped, interrupted=event.record["status"] == "interrupted")
        self._progress.clear()
        if not self._temporary:
            self._terminal.results.print([run_summary(event, self._clock() - self._began)])
            self._terminal.answer(event.record)


def note_printer(terminal: Terminal) -> events.Listener:
    """For a command that shows no progress: it prints the warnings and notes alone."""

    def listener(event: events.Event) -> None:
        if isinstance(event, events.Noted):
            terminal.messages.print(render(event.diagnostic))

    return listener


def _progress_view(stream: Stream) -> ProgressView:
    if stream.is_terminal and stream.file:
        from tfpipe.cli.display.live import LiveProgress  # rich, which a log does without

        return LiveProgress(stream.file, symbols=stream.shows_symbols)
    return PlainProgress(stream)

"""Progress that redraws in place, for a terminal."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.constrain import Constrain
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from tfpipe.cli.display.state import StageState
from tfpipe.cli.display.summary import variable_lines
from tfpipe.cli.terminal import Line, Span, printable
from tfpipe.wording import named_numbers

_METRICS_BESIDE_THE_BAR = 2
_VALIDATION = "validation"


class LiveProgress:
    def __init__(self, file: TextIO, *, symbols: bool) -> None:
        self._file = file
        # A descriptor of its own: number 2 is diverted while TensorFlow is imported.
        self._own_file = os.fdopen(
            os.dup(file.fileno()), "w", encoding=file.encoding, errors="backslashreplace"
        )
        self._console = Console(file=self._own_file, markup=False, emoji=False, highlight=False)
        self._spinner = Spinner("dots" if symbols else "line", style="cyan")
        self._live: Live | None = None

    def show(self, stage: StageState | None, work: str) -> None:
        # Room for an echoed ^C, which would otherwise wrap and leave a stale line behind.
        view = Constrain(Group(*self._view(stage, work)), max(1, self._console.width - 4))
        if self._live:
            self._live.update(view)
        else:
            self._live = Live(view, console=self._console, transient=True, refresh_per_second=8)
            self._live.start(refresh=True)

    def clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def close(self) -> None:
        self.clear()
        # A logger made meanwhile still writes through the console.
        self._console.file = self._file
        self._own_file.close()

    def _view(self, stage: StageState | None, work: str) -> Iterator[RenderableType]:
        if stage is None:
            yield _row(self._spinner, _text([Span(work)]))
            return
        title = [Span(stage.started.name, "bold"), Span(f"  {stage.activity}")]
        yield _row(self._spinner, _text(title))
        if stage.training:
            yield from map(_text, variable_lines(stage.training))
        if work:
            yield _text([Span(f"    {work}", "dim")])
        elif stage.training:
            yield from self._bar(stage, stage.training.steps)

    def _bar(self, stage: StageState, steps: int) -> Iterator[RenderableType]:
        width = max(8, min(30, self._console.width - 62))
        bar = ProgressBar(steps, stage.step, width, complete_style="cyan", finished_style="cyan")
        trained, validated = (
            named_numbers(dict(islice(metrics.items(), _METRICS_BESIDE_THE_BAR)))
            for metrics in stage.metrics
        )
        place = f" {stage.place:{len(_VALIDATION) if validated else 1}}  "
        words = [Span(place), Span(trained), Span(f"  {stage.time_left}", "dim")]
        yield _row("   ", bar, _text(words), fixed=(3, width))
        if validated:  # on a line of its own, so that each number is under its counterpart
            words = [Span(f" {_VALIDATION}".ljust(len(place)), "dim"), Span(validated)]
            yield _row("   ", "", _text(words), fixed=(3, width))


def _row(*parts: RenderableType, fixed: tuple[int, ...] = (1,)) -> Table:
    """The first parts have fixed widths, so that only the last is cut on a narrow screen."""
    row = Table.grid(padding=(0, 1), expand=True)
    for width in fixed:
        row.add_column(width=width, no_wrap=True)
    row.add_column(ratio=1, no_wrap=True)
    row.add_row(*parts)
    return row


def _text(line: Line) -> Text:
    spans = ((printable(span.text), span.style) for span in line)
    return Text.assemble(*spans, no_wrap=True, overflow="ellipsis")

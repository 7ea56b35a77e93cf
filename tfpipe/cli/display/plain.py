"""Progress as a few plain lines, for a log."""

from __future__ import annotations

from tfpipe.cli.display.state import StageState
from tfpipe.cli.terminal import Stream
from tfpipe.cli.text import Span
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

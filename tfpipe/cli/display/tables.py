"""Plain tables with aligned columns."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

from tfpipe.cli.terminal import Line, Span, display_width, printable
from tfpipe.wording import number

_WIDEST = 48  # characters of a value


def table(
    header: Sequence[str], rows: Iterable[Sequence[str | Span]], *, left: int = 1
) -> list[Line]:
    """The first `left` columns are aligned to the left, and the others to the right."""
    grid = [[Span(title, "dim") for title in header], *([*map(_span, row)] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*grid, strict=True)]
    return [_line(row, widths, left) for row in grid]


def _line(row: Sequence[Span], widths: Sequence[int], left: int) -> Line:
    line, owed = [], 0  # padding is written only before text, so no line ends in spaces
    for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
        spare = width - _width(cell)
        before, after = (0, spare) if column < left else (spare, 0)
        owed += before
        if cell.text:
            line += [Span(" " * owed), cell]
            owed = 0
        owed += after + 2
    return line


def _span(cell: str | Span) -> Span:
    return cell if isinstance(cell, Span) else Span(cell)


def _width(cell: Span) -> int:
    return display_width(printable(cell.text))


def value_text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST // 2]}...{text[3 - _WIDEST // 2 :]}"


def metric_text(value: float | None) -> str:
    return "-" if value is None else number(value)

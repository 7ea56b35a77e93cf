"""Shows a diagnostic to a person, with its source line marked, or to an editor, as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfpipe.cli.terminal import Line, Span, Style, Terminal, display_width, printable
from tfpipe.errors import Diagnostic, Position
from tfpipe.wording import counted

_STYLES: dict[str, Style] = {"error": "red", "warning": "yellow", "note": "cyan"}
_WINDOW = 90  # characters of a source line
_LEAD = 30  # of which before the span, when the line must be cut
_CUT = "..."


def report(terminal: Terminal, diagnostics: Sequence[Diagnostic]) -> None:
    """Prints a command's diagnostics, and their JSON if that was asked for."""
    errors = sum(found.severity == "error" for found in diagnostics)
    lines: list[Line] = []
    for found in diagnostics:
        lines += [*([[]] if lines else []), *render(found)]
    if errors > 1:
        lines += [[], [Span(counted(errors, "error"), "red")]]
    terminal.messages.print(lines)
    terminal.answer({"ok": not errors, "diagnostics": list(map(as_json, diagnostics))})


def render(diagnostic: Diagnostic) -> Iterator[Line]:
    at, style = diagnostic.at, _STYLES[diagnostic.severity]
    cause, *details = diagnostic.message.split("\n")
    place = [Span(f"{at}: ", "bold")] if at else []
    yield [*place, Span(f"{diagnostic.severity}: ", style), Span(cause)]
    yield from ([Span(f"  {detail}")] for detail in details)
    if at and at.line_text.strip():
        yield from _excerpt(at, style)
    if diagnostic.hint:
        yield from ([Span(f"  {part}", "cyan")] for part in diagnostic.hint.split("\n"))


def as_json(diagnostic: Diagnostic) -> dict[str, object]:
    at = diagnostic.at
    end = Position(at.source, at.end, at.end) if at else None
    return {
        "file": at and at.source.name,
        "line": at and at.line,
        "column": at and at.column,
        "end_line": end and end.line,
        "end_column": end and end.column,
        "severity": diagnostic.severity,
        "message": diagnostic.message,
        "hint": diagnostic.hint,
    }


def _excerpt(at: Position, style: Style) -> Iterator[Line]:
    before, marked, after = (printable(part.replace("\t", "    ")) for part in _window(at))
    gutter = f"  {at.line} | "
    yield [Span(gutter, "dim"), Span(before + marked + after)]
    yield [
        Span("| ".rjust(len(gutter)), "dim"),
        Span(" " * display_width(before)),
        Span("^" * max(1, display_width(marked)), style),
    ]


def _window(at: Position) -> tuple[str, str, str]:
    """The span's first line as what is before, in and after the span, cut to fit a screen."""
    text, start = at.line_text, at.column - 1
    end = start + max(0, at.end - at.start)
    left = 0 if end <= _WINDOW else max(0, min(start - _LEAD, len(text) - _WINDOW))
    right = left + _WINDOW
    return (
        (_CUT if left else "") + text[left:start],
        text[start : min(end, right)],
        text[end:right] + (_CUT if right < len(text) else ""),
    )

"""Common YAML syntax errors, explained in the user's terms rather than the parser's."""

from __future__ import annotations

import re

from yaml import MarkedYAMLError

from tfpipe.errors import Diagnostic, Position, Source
from tfpipe.spec.yaml.limits import too_deep

_OPENER = {")": "(", "]": "[", "}": "{"}
_PUNCTUATION = re.compile(r""""[^"\n]*"|'[^'\n]*'|[][(){},\n]""")
_NEXT = re.compile(r" *+(.?)")
_ENTRY = re.compile(r" *+[^#\n]")
_ODD_SPACE = re.compile("[\\xa0\\u2000-\\u200b\\u202f\\u3000]")
_QUOTE_IT = "If this is an expression or text, put all of it in quotes."
_LINE_UP = "Entries of one mapping or list start in the same column."


def is_cut_short(at: Position, value: str) -> bool:
    """Whether unquoted text inside `{}` or `[]` looks like only the start of an expression."""
    following = _NEXT.match(at.source.text, at.end)
    assert following
    return following[1] in ("[", "{") or value.count("(") > value.count(")")


def expression_end(text: str, start: int) -> tuple[int, bool]:
    """Where the expression that begins at `start` stops, and whether its brackets match."""
    opened: list[str] = []
    for found in _PUNCTUATION.finditer(text, start):
        char = found[0]
        if char in _OPENER.values():
            opened.append(char)
        elif not opened and char in (",", "\n", "]", "}"):
            return start + len(text[start : found.start()].rstrip()), True
        elif char in _OPENER and (not opened or opened.pop() != _OPENER[char]):
            return found.start(), False
    return len(text), False


def needs_quotes(at: Position) -> Diagnostic:
    written = " ".join(at.source.text[at.start : at.end].split())
    cause = "a comma" if "," in written else "brackets"
    quote = "'" if '"' in written else '"'
    message = f"inside {{}} or [], an expression with {cause} needs quotes"
    return Diagnostic(at, message, f"Write {quote}{written}{quote}." if len(written) < 100 else "")


def explain(error: MarkedYAMLError, source: Source, offset: int) -> Diagnostic:
    """`offset` is where in the source the parser began."""

    def place(index: int) -> Position:
        start = min(offset + index, len(source.text))
        return Position(source, start, min(start + 1, len(source.text)))

    at = place(error.problem_mark.index if error.problem_mark else 0)
    began = place(error.context_mark.index) if error.context_mark else at
    problem, context = error.problem or "", error.context or ""
    line = at.line_text
    indent = line[: len(line) - len(line.lstrip())]
    starts_line = at.column <= len(indent) + 1

    if "nesting depth" in problem:  # libyaml looks ahead, so it may notice first
        return too_deep(at)
    if line.startswith("```"):
        return Diagnostic(at, "this is a Markdown code fence, not YAML", "Remove the line.")
    if "quoted scalar" in context and "escape" in problem:
        hint = "In double quotes a backslash starts an escape. Use single quotes, or / in a path."
        return Diagnostic(at, "this backslash cannot be read", hint)
    if "quoted scalar" in context:
        return Diagnostic(began, "this quote is never closed")
    if "flow" in context and began != at and (began.line < at.line or at.start == at.end):
        bracket = source.text[began.start : began.end]
        hint = f"Close it, or look for a missing comma up to line {at.line}."
        return Diagnostic(began, f"this {bracket!r} is never closed", hint)
    if "\t" in indent or source.text.startswith("\t", at.start):
        tab = place(_line_start(at) - offset + line.index("\t"))
        return Diagnostic(tab, "a tab cannot indent YAML", "Indent with spaces.")
    if space := _ODD_SPACE.search(source.text, _entry_above(at), at.end + 1):
        message = "this looks like a space, but YAML reads it as part of a word"
        return Diagnostic(Position(source, *space.span()), message, "Type a plain space instead.")
    if "simple key" in context:
        hint = "Write 'key: value', with a space after the colon. To go on with a value, indent it."
        return Diagnostic(began, "this line has no ':', or has lost its indent", hint)
    if "mapping values" in problem:
        return _stray_colon(at, len(indent))
    if starts_line and ("block" in context or "document start" in problem):
        return Diagnostic(at, "the indent of this line matches nothing above it", _LINE_UP)
    if "alias" in context:
        return Diagnostic(began, "text that starts with '*' needs quotes")
    return Diagnostic(at, f"cannot read the YAML: {problem}", _QUOTE_IT)


def _line_start(at: Position) -> int:
    return at.source.line_starts[at.line - 1]


def _entry_above(at: Position) -> int:
    """The start of the nearest line above that is neither empty nor a comment."""
    starts = reversed(at.source.line_starts[: at.line - 1])
    return next((start for start in starts if _ENTRY.match(at.source.text, start)), 0)


def _stray_colon(at: Position, indent: int) -> Diagnostic:
    if ": " in at.line_text[: at.column - 1] or at.line == 1:
        return Diagnostic(at, "a second ': ' cannot stand on this line", _QUOTE_IT)
    key = Position(at.source, _line_start(at) + indent, at.start)
    message = "this line is indented too far, or the line above has lost its indent or its ':'"
    return Diagnostic(key, message, _LINE_UP)

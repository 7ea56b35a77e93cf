"""A diagram in the languages of Graphviz and Mermaid. Boxes are numbered, so no name is syntax."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator

from tfpipe.drawing.diagram import EDGE_COLOURS, EDGE_MEANINGS, Box, Diagram

_DOT_STYLES = {"data": "solid", "update": "bold", "order": "dashed"}
_MERMAID_ARROWS = {"data": "-->", "update": "==>", "order": "-.->"}
# What some versions of Mermaid act on even in an escaped label. A space of no width defuses it.
_MERMAID_OPENERS = re.compile(
    r"""
      \*+(?=[^*\s]) | \b_+(?=[^_\s])  # emphasis
    | www(?=\.) | :(?=//) | ](?=\()   # links
    | \$(?=\$) | \\(?=n) | :(?=fa-)   # a formula, a line break, an icon
    | direction(?=\s)                 # a statement
    """,
    re.VERBOSE,
)


def _identifiers(diagram: Diagram) -> dict[str, str]:
    return {box.key: f"n{index}" for index, box in enumerate(diagram.boxes)}


def _legend(diagram: Diagram) -> list[str]:
    arrows = [f"{_DOT_STYLES[kind]}: {EDGE_MEANINGS[kind]}" for kind in diagram.edge_kinds]
    return [*arrows, *([f"shaded: {diagram.shading}"] if diagram.shading else [])]


def dot(diagram: Diagram) -> str:
    ids = _identifiers(diagram)

    def label(*lines: str) -> str:
        # Graphviz expands \N and its like even in an HTML label.
        first, *rest = (html.escape(line).replace("\\", "\\\\") for line in lines)
        return f"<{'<br/>'.join([f'<b>{first}</b>', *rest])}>"

    def declare(box: Box, indent: str) -> Iterator[str]:
        fill, border = box.colours
        looks = [f"label={label(*box.lines)}", f'fillcolor="{fill}"', f'color="{border}"']
        if box.kind != "group":
            yield f"{indent}{ids[box.key]} [{', '.join(looks)}];"
            return
        yield f"{indent}subgraph cluster_{ids[box.key]} {{"
        yield f'{indent}  graph [{", ".join(looks)}, style="rounded,filled", labeljust=l];'
        for child in diagram.children[box.key]:
            yield from declare(child, f"{indent}  ")
        yield f"{indent}}}"

    lines = [
        "digraph pipeline {",
        f"  graph [label={label(diagram.title, *_legend(diagram))}, labelloc=t];",
        '  graph [fontname="Helvetica", fontsize=12];',
        '  node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=11];',
        *(line for box in diagram.children[""] for line in declare(box, "  ")),
        *(
            f"  {ids[edge.source]} -> {ids[edge.target]} "
            f'[style={_DOT_STYLES[edge.kind]}, color="{EDGE_COLOURS[edge.kind]}"];'
            for edge in diagram.edges
        ),
        "}",
    ]
    return "\n".join(lines) + "\n"


def mermaid(diagram: Diagram) -> str:
    ids = _identifiers(diagram)

    def declare(box: Box, indent: str) -> Iterator[str]:
        if box.kind != "group":
            yield f"{indent}{ids[box.key]}{_mermaid_label(*box.lines)}"
            return
        yield f"{indent}subgraph {ids[box.key]}{_mermaid_label(*box.lines)}"
        for child in diagram.children[box.key]:
            yield from declare(child, f"{indent}  ")
        yield f"{indent}end"

    lines = [
        # Or the lines of a box are broken.
        *("---", "config: {flowchart: {wrappingWidth: 500}}", "---"),
        "flowchart TB",
        f"  legend{_mermaid_label(diagram.title, *_legend(diagram))}",
        *(line for box in diagram.children[""] for line in declare(box, "  ")),
        *(f"  {ids[e.source]} {_MERMAID_ARROWS[e.kind]} {ids[e.target]}" for e in diagram.edges),
        "  style legend fill:none,stroke:none",
        *(
            f"  style {ids[box.key]} fill:{box.colours[0]},stroke:{box.colours[1]},color:#0f172a"
            for box in diagram.boxes
        ),
    ]
    return "\n".join(lines) + "\n"


def _mermaid_label(*lines: str) -> str:
    defused = (_MERMAID_OPENERS.sub("\\g<0>\ufeff", line) for line in lines)
    first, *rest = (re.sub(r"[^\w ,.?=/-]", lambda m: f"#{ord(m[0])};", line) for line in defused)
    return '["' + "<br/>".join([f"<b>{first}</b>", *rest]) + '"]'

"""A line chart as inline SVG. The page's style sheet gives it its colours."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfpipe.report.axes import Point, Scale, thinned
from tfpipe.report.markup import Html, tag
from tfpipe.wording import abridged, number

WIDTH, HEIGHT = 480, 236
LEFT, RIGHT, TOP, BOTTOM = 54, 466, 22, 212
PADDING = 8  # between the extreme values and the frame
CHARACTER = 6.5  # a generous width


@dataclass(frozen=True)
class Line:
    label: str
    style: str  # CSS classes
    points: Sequence[Point]
    best: Point | None = None


@dataclass(frozen=True)
class Band:
    """The steps that a stage covers."""

    name: str
    start: float
    end: float


@dataclass(frozen=True)
class _Frame:
    steps: Scale
    values: Scale

    def x(self, step: float) -> float:
        return LEFT + self.steps.share(step) * (RIGHT - LEFT)

    def y(self, value: float) -> float:
        return BOTTOM - PADDING - self.values.share(value) * (BOTTOM - TOP - 2 * PADDING)


def chart(title: str, lines: Sequence[Line], bands: Sequence[Band], last_step: float) -> Html:
    values = Scale.around([value for line in lines for _, value in line.points])
    frame = _Frame(Scale(0, max(last_step, 1)), values)
    picture = tag(
        "svg",
        (_band(band, frame, shaded=index % 2 == 1) for index, band in enumerate(bands)),
        _axes(frame),
        (_line(line, frame) for line in lines),
        (_best(line.best, line, frame) for line in lines if line.best),
        viewBox=f"0 0 {WIDTH} {HEIGHT}",
        role="img",
        aria_label=f"{title} by step",
    )
    caption = tag("figcaption", title, tag("small", "log scale") if values.log else None)
    return tag("figure", caption, picture, class_="card chart")


def _band(band: Band, frame: _Frame, shaded: bool) -> Html:
    x, width = frame.x(band.start), frame.x(band.end) - frame.x(band.start)
    room = int((width - 6) / CHARACTER)
    name = abridged(band.name, room, "…")
    return tag(
        "g",
        tag("title", band.name),
        tag("rect", x=x, y=0, width=width, height=BOTTOM, class_="band" if shaded else "clear"),
        tag("text", name, x=x + 6, y=14, class_="stage") if room > 1 else None,
    )


def _axes(frame: _Frame) -> Iterator[Html]:
    for value in frame.values.ticks():
        y = frame.y(value)
        yield tag("line", x1=LEFT, x2=RIGHT, y1=y, y2=y, class_="rule")
        yield tag("text", f"{value:.6g}", x=LEFT - 7, y=y + 4, text_anchor="end")
    yield tag("line", x1=LEFT, x2=RIGHT, y1=BOTTOM, y2=BOTTOM, class_="axis")
    for step in frame.steps.ticks():
        if step == int(step):
            label = f"{step:,.0f}" if step else "step 0"
            yield tag("text", label, x=frame.x(step), y=BOTTOM + 17, text_anchor="middle")


def _line(line: Line, frame: _Frame) -> Html:
    places = [f"{frame.x(x):.1f},{frame.y(y):.1f}" for x, y in thinned(line.points)]
    lone = len(places) == 1  # drawn as a line of no length, whose round caps make a dot
    return tag(
        "polyline",
        tag("title", f"{line.label}: ends at {number(line.points[-1][1])}"),
        points=" ".join(places * 2 if lone else places),
        class_=f"{line.style} lone" if lone else line.style,
    )


def _best(best: Point, line: Line, frame: _Frame) -> Html:
    step, value = best
    title = tag("title", f"{line.label}: {number(value)} at the best step, {step:,.0f}")
    return tag("circle", title, cx=frame.x(step), cy=frame.y(value), r=4, class_=line.style)

"""A line chart as inline SVG: scales, ticks and downsampling. The style sheet colours it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tfpipe.report.markup import Html, tag
from tfpipe.wording import abridged, number

Point: TypeAlias = tuple[float, float]

MOST_POINTS = 400  # in a line, which is about as many as a chart has pixels
LOG_FROM = 30  # the ratio of largest to smallest at which a linear scale hides the small values
WIDTH, HEIGHT = 480, 236
LEFT, RIGHT, TOP, BOTTOM = 54, 466, 22, 212
PADDING = 8  # between the extreme values and the frame
CHARACTER = 6.5  # a generous width


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    log: bool = False

    @classmethod
    def around(cls, values: Sequence[float]) -> Scale:
        low, high = min(values), max(values)
        if low > 0 and high >= LOG_FROM * low:
            return cls(low, high, log=True)
        if high - low <= 1e-9 * abs(high) + 1e-300:
            margin = abs(high) / 10 if abs(high) > 1e-290 else 1
            return cls(low - margin, high + margin)
        return cls(low, high)

    def fraction(self, value: float) -> float:
        """0 at the low end, and 1 at the high one."""
        at, low, high = (math.log(v) if self.log else v for v in (value, self.low, self.high))
        return (at - low) / (high - low)

    def ticks(self) -> list[float]:
        if self.log:
            first, last = math.ceil(math.log10(self.low)), math.floor(math.log10(self.high))
            if last - first >= 2:
                return [10.0**power for power in range(first, last + 1, (last - first) // 6 + 1)]
            near = (lead * 10.0**power for power in range(first - 1, last + 1) for lead in (1, 3))
            return [tick for tick in near if self.low <= tick <= self.high]
        rough = (self.high - self.low) / 6
        unit = 10.0 ** math.floor(math.log10(rough))
        gap = next(unit * lead for lead in (1, 2, 5, 10) if unit * lead >= rough)
        first, last = math.ceil(self.low / gap), math.floor(self.high / gap + 1e-9)
        return [gap * index for index in range(first, last + 1)]


def thinned(points: Sequence[Point]) -> list[Point]:
    """Keeps both ends, and each chunk's lowest and highest, so that no spike is lost."""
    if len(points) <= MOST_POINTS:
        return list(points)
    length = math.ceil(len(points) / (MOST_POINTS // 2 - 1))
    kept = {points[0], points[-1]}
    for start in range(0, len(points), length):
        chunk = points[start : start + length]
        kept.update(pick(chunk, key=lambda point: point[1]) for pick in (min, max))
    return sorted(kept)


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
        return LEFT + self.steps.fraction(step) * (RIGHT - LEFT)

    def y(self, value: float) -> float:
        return BOTTOM - PADDING - self.values.fraction(value) * (BOTTOM - TOP - 2 * PADDING)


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

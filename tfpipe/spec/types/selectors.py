"""Selectors: patterns over dotted names, with `*` inside a segment and `**` across segments.

In `freeze` and `only`, one may end in an index, which picks a part of a variable.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from tfpipe.errors import Diagnostic, InputError, Position, input_error
from tfpipe.spec.types.values import Located

_SEGMENT = re.compile(r"\*\*|(?!.*\*\*)[\w*-]+")
_INDEXED = re.compile(r"([^\[\]]+)\[([^\[\]]*)\]")
_AXIS = re.compile(r" *(-?[0-9]{1,18})? *(:)? *(?(2)(-?[0-9]{1,18})?) *")

Box = tuple[range, ...]  # one range an axis
_Ends = tuple[int | None, int | None]  # where an index starts and stops on one axis


@dataclass(frozen=True)
class Selector(Located[str]):
    """A parsed selector. A malformed one matches nothing; the plan reports it if its stage runs."""

    segments: tuple[str, ...] = field(default=(), compare=False)
    index: str = field(default="", compare=False)  # `:, 2:4` in `fc.kernel[:, 2:4]`
    axes: tuple[_Ends, ...] = field(default=(), compare=False)
    mistakes: tuple[Diagnostic, ...] = field(default=(), compare=False)

    @classmethod
    def parse(cls, text: Located[str], *, takes_index: bool = False) -> Selector:
        try:
            indexed = takes_index and "[" in text.value
            pattern, index, axes = _axes(text) if indexed else (text.value, "", ())
            return cls(text.value, _segments(pattern, text.at), index, axes, at=text.at)
        except InputError as error:
            return cls(text.value, mistakes=tuple(error.diagnostics), at=text.at)

    def __str__(self) -> str:
        return self.value

    def matches(self, name: str) -> bool:
        """Whether it selects this very name."""
        return len(self.segments) in list(self._progress(name))[-1]

    def covers(self, name: str) -> bool:
        """Whether it selects this name or a scope around it."""
        return any(len(self.segments) in reached for reached in self._progress(name))

    def may_match_beneath(self, name: str) -> bool:
        return any(place < len(self.segments) for place in list(self._progress(name))[-1])

    def _progress(self, name: str) -> Iterator[set[int]]:
        """After each segment of the name, how many of the pattern's segments can be used up."""
        reached = self._skip_stars({0})
        for segment in name.split("."):
            reached = self._skip_stars(
                {
                    place if self.segments[place] == "**" else place + 1
                    for place in reached
                    if place < len(self.segments) and fnmatchcase(segment, self.segments[place])
                }
            )
            yield reached

    def _skip_stars(self, places: set[int]) -> set[int]:
        for place, segment in enumerate(self.segments):
            if segment == "**" and place in places:
                places.add(place + 1)
        return places

    def box(self, variable: str, shape: tuple[int, ...]) -> Box:
        """As NumPy reads it, but an end beyond the variable is a mistake and is not clipped."""

        def refusal(problem: str) -> InputError:
            hint = f"{variable!r} has the shape {list(shape)}. Counting starts at 0, "
            return input_error(
                self.at, f"{self.value!r} {problem}", hint + "and `stop` is left out."
            )

        if len(self.axes) > len(shape):
            raise refusal("has more axes than the variable")
        box = [range(size) for size in shape]
        for axis, (ends, size) in enumerate(zip(self.axes, shape, strict=False)):
            if any(abs(end or 0) > size for end in ends):
                raise refusal(f"is out of range on axis {axis}")
            box[axis] = box[axis][slice(*ends)]
            if not box[axis]:
                raise refusal(f"is empty on axis {axis}")
        return tuple(box)


def _axes(text: Located[str]) -> tuple[str, str, tuple[_Ends, ...]]:
    """The pattern, the index as it is written, and the index as it is read."""
    whole = _INDEXED.fullmatch(text.value)
    axes = [_axis(axis) for axis in whole[2].split(",")] if whole else []
    if not whole or None in axes:
        raise input_error(
            text.at,
            f"cannot read the index in {text.value!r}",
            "Write a whole number or `start:stop` for each axis, with no step, and quote the "
            'selector: "embed.embeddings[:1000]", "fc.kernel[:, -1]".',
        )
    return whole[1], whole[2], tuple(filter(None, axes))


def _segments(pattern: str, at: Position) -> tuple[str, ...]:
    if _INDEXED.fullmatch(pattern):
        raise input_error(
            at,
            f"{pattern!r} has an index, which only a train stage's `freeze` and `only` take",
            "Remove the index, or move the selector to one of those.",
        )
    segments = tuple(pattern.split("."))
    if not all(map(_SEGMENT.fullmatch, segments)):
        raise input_error(
            at,
            f"{pattern!r} is not a selector",
            "Write dotted names, with `*` inside a segment or `**` as a whole one: "
            "encoder, block_*.conv, **.bias.",
        )
    return segments


def _axis(text: str) -> _Ends | None:
    if not (found := _AXIS.fullmatch(text)):
        return None
    start, stop = (int(end) if end else None for end in (found[1], found[3]))
    if found[2]:
        return start, stop
    return None if start is None else (start, start + 1 or None)

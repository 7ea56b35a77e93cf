"""Numbers, times, sizes and paths, as every layer puts them into a message."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def byte_size(count: int) -> str:
    for size, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return counted(count, "byte")


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def number(value: float | None) -> str:
    """Four significant digits, and every digit of the whole part. JSON holds NaN as null."""
    if value is None:
        return "not finite"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def named_numbers(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in values.items())


def abridged(text: str, most: int, suffix: str = "...") -> str:
    return text if len(text) <= most else text[: max(most - len(suffix), 0)] + suffix


def shown_path(path: Path, start: Path | None = None) -> str:
    """The path from `start` (the working folder) if it lies beneath it, else as it is."""
    try:
        return str(path.absolute().relative_to((start or Path()).absolute()))
    except ValueError:
        return str(path)

"""Compares ISO 8601 dates and times by value, as each format spells them its own way."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfpipe.data.table.columns import Array, to_numpy

_ISO = (
    r"^\s*(?P<day>\d{4}-\d\d?-\d\d?)"
    r"(?:[T ](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" ?(?P<zone>Z|UTC|(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?\s*$"
)
_NOT_ISO = r"^\s*(\d\d?[/.-](\d\d?|[A-Za-z]{3})[/.-](\d\d|\d{4})|\d{4}[/.]\d\d?[/.]\d\d?)($|[T ])"


@dataclass(frozen=True)
class Dates:
    """One value for each cell. Only `valid` has a meaning where a cell is no date."""

    valid: Array
    seconds: Array  # on the clock as written
    nanoseconds: Array
    has_zone: Array
    offset: Array  # seconds ahead of UTC

    def order(self, other: Dates) -> Array:
        """Negative where these are earlier. Zones count only where both sides name one."""
        shift = np.where(self.has_zone & other.has_zone, self.offset - other.offset, 0)
        seconds = self.seconds - other.seconds - shift
        return np.where(seconds != 0, seconds, self.nanoseconds - other.nanoseconds)


def parse_dates(texts: Array) -> Dates | None:
    """None if no cell is a date."""
    parts = pc.extract_regex(pa.array(texts.ravel(), pa.string()), _ISO)
    if parts.null_count == len(parts):
        return None

    def part(name: str) -> Any:
        return pc.struct_field(parts, name).fill_null("")

    def number(name: str) -> Array:
        return to_numpy(pc.utf8_lpad(part(name), 1, "0").cast(pa.int64()))

    days = pc.strptime(part("day"), "%Y-%m-%d", "s", error_is_null=True).cast(pa.int64())
    clock = number("hour") * 3600 + number("minute") * 60 + number("second")
    offset = number("zone_hour") * 3600 + number("zone_minute") * 60
    return Dates(
        valid=to_numpy(days.is_valid()),
        seconds=to_numpy(days.fill_null(0)) + clock,
        nanoseconds=to_numpy(pc.utf8_rpad(part("fraction"), 9, "0").cast(pa.int64())),
        has_zone=to_numpy(pc.not_equal(part("zone"), "")),
        offset=np.where(to_numpy(pc.equal(part("sign"), "-")), -offset, offset),
    )


def are_other_dates(texts: Array) -> Array:
    """Marks those such as `3/2/2024`, whose order as text is not that of time."""
    found = pc.match_substring_regex(pa.array(texts.ravel(), pa.string()), _NOT_ISO)
    return to_numpy(found)

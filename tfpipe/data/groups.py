"""The examples of each value of a column, for an evaluate stage's `by`."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from tfpipe.data.rows import Rows
from tfpipe.data.table.columns import Array
from tfpipe.errors import input_error
from tfpipe.spec.types import Located

MOST_GROUPS = 100


def group_rows(
    rows: Rows, values: Sequence[str], codes: Array, column: Located[str]
) -> dict[str, Rows]:
    """`codes` holds each example's index into `values`."""
    present = {values[code]: code for code in np.unique(codes)}
    if len(present) > MOST_GROUPS:
        raise input_error(
            column.at,
            f"the column {column.value!r} has {len(present):,} values, "
            f"and `by` takes at most {MOST_GROUPS}",
            "Name a column of categories, or add one that puts these values into ranges.",
        )
    return {
        value: rows.subset(np.flatnonzero(codes == present[value])) for value in _in_order(present)
    }


def _in_order(values: Collection[str]) -> list[str]:
    """As numbers if all are, and the empty one last."""
    try:
        return sorted(values, key=lambda value: (not value, float(value or 0)))
    except ValueError:
        return sorted(values, key=lambda value: (not value, value))

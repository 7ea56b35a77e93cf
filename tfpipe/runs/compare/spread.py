"""One metric over several runs that differ by chance alone: folds, or seeds."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any


def spread(values: Sequence[Any]) -> dict[str, Any]:
    """The values, their mean, and their sample standard deviation."""
    # A mean over only the runs that went well would flatter the model.
    is_whole = None not in values
    return {
        "values": list(values),
        "mean": statistics.mean(values) if is_whole else None,
        "std": statistics.stdev(values) if is_whole and len(values) > 1 else None,
    }

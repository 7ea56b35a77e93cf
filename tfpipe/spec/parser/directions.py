"""Whether a metric should be low or high, as far as its name tells."""

from __future__ import annotations

import re

_LOWER_IS_BETTER = re.compile(r"(?i)loss|error|entropy|(\b|_)(r?m[sa]p?e|nll|kl)(\b|_)")
_HIGHER_IS_BETTER = re.compile(r"(?i)accuracy|precision|recall|(\b|_)(acc|auc|f1|r2|iou)(\b|_)")


def mode_of(label: str) -> str | None:
    """`min` or `max`."""
    lower, higher = bool(_LOWER_IS_BETTER.search(label)), bool(_HIGHER_IS_BETTER.search(label))
    return None if lower == higher else "min" if lower else "max"

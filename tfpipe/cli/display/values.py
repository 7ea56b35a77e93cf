"""Values of a spec, and metrics, as the cells of a table."""

from __future__ import annotations

import json

from tfpipe.wording import number

_WIDEST = 48


def written(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST // 2]}...{text[3 - _WIDEST // 2 :]}"


def score(value: float | None) -> str:
    return "-" if value is None else number(value)

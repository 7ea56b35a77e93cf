"""`run.json`: what a run did."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias

from tfpipe.errors import TfpipeError

FORMAT = 1
# Raise it when a change gives an unchanged spec another result, so that no older one is reused.
RESULTS_REVISION = 2
_MOST_INDENTED_CLASSES = 100

RunStatus: TypeAlias = Literal["running", "succeeded", "failed", "interrupted"]
StageStatus: TypeAlias = Literal["ran", "reused", "failed", "skipped"]


@dataclass(frozen=True)
class StageRecord:
    name: str
    type: str
    status: StageStatus
    seconds: float = 0.0
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    weights_sha256: str | None = None  # of the `weights.npz` that was current when the stage ended
    details: Mapping[str, Any] = field(default_factory=dict)  # the fields of its type

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> StageRecord:
        common = {f.name: entry[f.name] for f in fields(cls) if f.name in entry}
        return cls(
            **common, details={key: value for key, value in entry.items() if key not in common}
        )

    def to_json(self) -> dict[str, Any]:
        common = {name: value for name, value in vars(self).items() if name != "details"}
        return _finite({**common, "seconds": round(self.seconds, 3), **self.details})


@dataclass
class RunRecord:
    name: str
    facts: dict[str, Any]  # the ID, the seed policy and the like
    stages: dict[str, StageRecord]
    status: RunStatus = "running"
    error: str = ""

    def fail(self, error: BaseException) -> None:
        self.status = "failed"
        self.error = str(error) if isinstance(error, TfpipeError) else repr(error)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "name": self.name,
            "status": self.status,
            **({"error": self.error} if self.error else {}),
            "results_revision": RESULTS_REVISION,
            **self.facts,
            "stages": [stage.to_json() for stage in self.stages.values()],
        }


def revision_of(record: Mapping[str, Any]) -> Any:
    """The first release recorded none."""
    return record.get("results_revision", 1)


def to_text(document: Mapping[str, Any]) -> str:
    """Indented JSON. A large confusion matrix takes one line a row, not one a count."""
    return _indented(_finite(document), "\n") + "\n"


def is_text_of(document: Mapping[str, Any], text: str) -> bool:
    """Whether tfpipe wrote it so. The first release indented every matrix."""
    return text == to_text(document) or text == json.dumps(document, indent=2) + "\n"


def _indented(value: Any, newline: str, compact_rows: bool = False) -> str:
    inner = newline + "  "
    if compact_rows:
        items = [json.dumps(row, separators=(",", ":")) for row in value]
    elif isinstance(value, list) and value:
        items = [_indented(item, inner) for item in value]
    elif isinstance(value, dict) and value:
        items = [
            f"{json.dumps(str(key))}: {_indented(item, inner, _is_large_matrix(value, key))}"
            for key, item in value.items()
        ]
    else:
        return json.dumps(value, allow_nan=False)
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return opening + inner + f",{inner}".join(items) + newline + closing


def _is_large_matrix(scores: Mapping[str, Any], key: str) -> bool:
    is_matrix = key == "matrix" and "support" in scores and isinstance(scores[key], list)
    return is_matrix and len(scores[key]) > _MOST_INDENTED_CLASSES


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they are written as null."""
    if isinstance(value, Mapping):
        return {k: v if _is_large_matrix(value, k) else _finite(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

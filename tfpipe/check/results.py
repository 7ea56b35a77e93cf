"""What a check observes of a stage, and what it reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy.typing as npt

Kind: TypeAlias = Literal["node", "variable", "metric", "output"]


@dataclass(frozen=True)
class Observed:
    """One array of a trial. Of a variable, what counts is its change since `start`."""

    kind: Kind
    name: str
    value: npt.NDArray[Any]
    start: npt.NDArray[Any] | None = None


@dataclass(frozen=True)
class Difference:
    kind: Kind
    name: str
    by: float | None  # the largest absolute difference, where there is a finite one
    step: int | None = None  # of a train stage: the first after which it shows
    avoided_by: tuple[str, ...] = ()  # arguments for --set


@dataclass(frozen=True)
class StageCheck:
    name: str
    type: str
    compared: tuple[str, ...] = ()  # empty: the stage has only one way to be computed
    rows: int | None = None
    steps: int | None = None
    difference: Difference | None = None

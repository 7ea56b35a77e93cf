"""The NVIDIA cards that this process may use, found without TensorFlow."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass, replace
from functools import cache

VISIBLE = "CUDA_VISIBLE_DEVICES"
_QUERY = ("nvidia-smi", "--query-gpu=uuid,name", "--format=csv,noheader")
_TIMEOUT = 30  # seconds; an idle card's driver takes a few to wake


@dataclass(frozen=True)
class Gpu:
    id: str  # as CUDA_VISIBLE_DEVICES takes it
    name: str


def visible_gpus() -> list[Gpu]:
    """As for CUDA, the variable's list ends at the first entry that names no card."""
    cards = _installed()
    if not cards or VISIBLE not in os.environ:
        return list(cards)
    chosen = []
    for entry in map(str.strip, os.environ[VISIBLE].split(",")):
        named = (
            card
            for index, card in enumerate(cards)
            if entry == str(index)
            or entry.startswith("MIG-")  # a slice of a card, which the query does not list
            or (entry.startswith("GPU-") and card.id.startswith(entry))
        )
        if not (card := next(named, None)):
            break
        chosen.append(replace(card, id=entry))
    return chosen


@cache
def _installed() -> tuple[Gpu, ...]:
    try:
        done = subprocess.run(
            _QUERY,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_TIMEOUT,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ()
    return tuple(Gpu(*line.split(", ", 1)) for line in done.stdout.splitlines() if ", " in line)

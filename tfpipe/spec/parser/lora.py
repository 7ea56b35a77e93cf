"""The `lora` key of an import, a scope or a chain."""

from __future__ import annotations

from tfpipe.spec.parser.values import Fields, selectors
from tfpipe.spec.types import Lora


def parse_lora(owner: Fields) -> Lora | None:
    fields = owner.section("lora")
    if not fields or not (rank := fields.get("rank")):
        return None
    layers = selectors(fields.raw("layers"))
    fields.problems.add(*(mistake for selector in layers for mistake in selector.mistakes))
    alpha = float(fields.get("alpha", rank))
    return Lora(rank=int(rank), alpha=alpha, layers=layers, at=owner.tree.key_at["lora"])

"""What a load stage does with a name in its file: `rename`, then `only` and `exclude`."""

from __future__ import annotations

from tfpipe.graph.nodes import lineage
from tfpipe.spec.types import LoadStage


def rename_rule(name: str, stage: LoadStage) -> str | None:
    """The longest key of `rename` that the name starts with. The empty key fits every name."""
    return max((old for old in (*lineage(name), "") if old in stage.rename), key=len, default=None)


def name_in_graph(name: str, stage: LoadStage) -> str:
    if (old := rename_rule(name, stage)) is None:
        return name
    return ".".join(filter(None, [stage.rename[old].value, name[len(old) :].lstrip(".")]))


def selected(names: list[str], stage: LoadStage) -> list[str]:
    """Of these names in the graph, those that `only` and `exclude` let through."""
    return [
        name
        for name in names
        if (not stage.only or any(selector.covers(name) for selector in stage.only))
        and not any(selector.covers(name) for selector in stage.exclude)
    ]

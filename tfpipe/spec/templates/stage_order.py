"""Moves each stage that says `before` or `after` next to the stage that it names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tfpipe.errors import Problems, nearest, suggest
from tfpipe.spec.templates.merge import stage_name
from tfpipe.spec.yaml.limits import MAX_SUGGESTIONS
from tfpipe.spec.yaml.tree import Broken, Map, Seq, Tree, text_at, without

_SIDES = ("before", "after")


def place_known_stages(spec: Map) -> Map:
    """A stage that cannot be placed yet keeps its key: a later file may bring what it names."""
    stages = spec.entries.get("stages")
    if not isinstance(stages, Seq) or not any(map(_sides, stages.items)):
        return spec
    return _with_stages(spec, _placed(stages.items))


def place_stages(spec: Map, problems: Problems) -> Map:
    """Once nothing more can be added, what cannot be placed is a mistake."""
    spec = place_known_stages(spec)
    stages = spec.entries.get("stages")
    if not isinstance(stages, Seq):
        return spec
    named = {name: stage for stage in stages.items if (name := stage_name(stage))}
    items = list(stages.items)
    for stage in [stage for stage in items if _sides(stage)][:MAX_SUGGESTIONS]:
        assert isinstance(stage, Map)
        _report_unplaced(stage, named, all(map(stage_name, items)), problems)
    untyped = [i for i, s in enumerate(items) if isinstance(s, Map) and "type" not in s.entries]
    for index in untyped[:MAX_SUGGESTIONS]:
        items[index] = _unless_misnamed(items[index], named, problems)
    return _with_stages(spec, items)


def _with_stages(spec: Map, stages: Sequence[Tree]) -> Map:
    listed = Seq(tuple(stages), spec.entries["stages"].at)
    return replace(spec, entries={**spec.entries, "stages": listed})


def _sides(stage: Tree) -> list[str]:
    return [side for side in _SIDES if text_at(stage, side) is not None]


def _placed(stages: Sequence[Tree]) -> list[Tree]:
    """Stages that name the same neighbour keep their order."""
    index_of = {stage_name(stage): index for index, stage in enumerate(stages)}
    beside: dict[tuple[str, int], list[int]] = defaultdict(list)
    fixed = []
    for index, stage in enumerate(stages):
        sides = _sides(stage)
        if len(sides) == 1 and (other := text_at(stage, sides[0])) in index_of:
            beside[sides[0], index_of[other]].append(index)
        else:
            fixed.append(index)

    placed: dict[int, Tree] = {}
    pending = fixed[::-1]
    while pending:
        index = pending.pop()
        before, after = (beside.pop((side, index), []) for side in _SIDES)
        if before or after:
            pending += reversed([*before, index, *after])
        else:
            placed[index] = stages[index]
    for index in placed.keys() - fixed:
        if isinstance(stage := placed[index], Map):
            placed[index] = without(stage, *_sides(stage))
    in_circles = (stage for index, stage in enumerate(stages) if index not in placed)
    return [*placed.values(), *in_circles]


def _report_unplaced(
    stage: Map, named: dict[str, Tree], all_named: bool, problems: Problems
) -> None:
    side, *others = _sides(stage)
    other, at = text_at(stage, side) or "", stage.entries[side].at
    if others:
        message = "a stage takes `before` or `after`, not both"
        problems.error(stage.key_at["after"], message, "Remove one of them.")
    elif other not in named:
        if all_named:
            problems.error(at, f"there is no stage {other!r}", suggest(other, named, "stages"))
    elif (circle := _circle(stage, named)) and circle[0] == min(circle):
        message = f"these stages are placed by each other: {' -> '.join([*circle, circle[0]])}"
        problems.error(at, message, "Remove one `before` or `after`.")


def _circle(start: Tree, named: dict[str, Tree]) -> list[str]:
    """The names on the way from the stage back to itself, if there is such a way."""
    names: dict[str, None] = {}
    stage: Tree | None = start
    while stage and (name := stage_name(stage) or "") not in names and (sides := _sides(stage)):
        names[name] = None
        stage = named.get(text_at(stage, sides[0]) or "")
    return list(names) if stage is start else []


def _unless_misnamed(stage: Tree, named: dict[str, Tree], problems: Problems) -> Tree:
    """A stage without a type whose name is nearly an inherited one's was meant to change that."""
    name = stage_name(stage)
    inherited = (key for key, other in named.items() if other.at.source is not stage.at.source)
    if not (isinstance(stage, Map) and name and (close := nearest(name, inherited))):
        return stage
    hint = f"Did you mean {close[0]!r}? A new stage needs `type`."
    problems.error(stage.entries["name"].at, f"there is no stage {name!r} to change", hint)
    return Broken(stage.at)

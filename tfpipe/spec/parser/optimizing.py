"""The keys of a train stage for learning rates, weight decay, loss weights and schedules."""

from __future__ import annotations

from typing import Any

from tfpipe.errors import Position, Problems
from tfpipe.spec import types as spec
from tfpipe.spec.parser.objects import parse_config
from tfpipe.spec.parser.values import Fields, expression, is_valid, selectors
from tfpipe.spec.yaml.tree import Map, Tree, plain


def optimizing(fields: Fields) -> dict[str, Any]:
    """Fields of a `TrainStage`."""
    rules = sorted(fields.entries("per_scope"), key=lambda entry: entry[0])
    return {
        "warmup": _warmup(fields),
        "per_scope": tuple(_rule(*entry, fields.problems) for entry in rules if is_valid(entry[2])),
        "no_decay": selectors(fields.raw("no_decay")),
        "sample_weight": fields.expression("sample_weight"),
        "class_weight": _class_weight(fields.section("class_weight")),
    }


def _warmup(fields: Fields) -> spec.Located[float] | None:
    warmup = fields.located("warmup")
    if warmup and warmup.value > 1 and warmup.value % 1 != 0:
        message = f"`warmup` is {warmup.value}, which is neither a count nor a fraction"
        fields.problems.error(warmup.at, message, "Give a whole number, or a number below 1.")
    return warmup


def _rule(text: str, at: Position, tree: Tree, problems: Problems) -> spec.ScopeRule:
    selector = spec.Selector.parse(spec.Located(text, at=at))
    if not isinstance(tree, Map) or "type" in tree.entries:
        return spec.ScopeRule(
            selector=selector, optimizer=parse_config(tree, ("optimizer",), problems)
        )
    fields = Fields(tree, problems)
    if schedule := fields.section("learning_rate"):
        rate = parse_config(schedule.tree, ("schedule",), problems)
        return spec.ScopeRule(selector=selector, learning_rate=rate)
    return spec.ScopeRule(selector=selector, **fields.given("scale", "learning_rate"))


def _class_weight(fields: Fields | None) -> spec.ClassWeight | None:
    if fields is None or not is_valid(fields.tree):
        return None
    labels, weights = fields.tree.entries["labels"], fields.tree.entries["weights"]
    given = plain(weights)
    return spec.ClassWeight(
        labels=expression(labels, fields.problems),
        weights=None if given == "balanced" else tuple(given) if isinstance(given, list) else given,
        at=weights.at,
    )


def scheduled(fields: Fields) -> dict[str, spec.Located[spec.Ramp | spec.ObjectConfig]]:
    found: dict[str, spec.Located[spec.Ramp | spec.ObjectConfig]] = {}
    for name, at, tree in fields.entries("feed"):
        if not (isinstance(tree, Map) and is_valid(tree)):
            continue
        if "type" not in tree.entries:
            found[name] = spec.Located(_ramp(Fields(tree, fields.problems)), at=at)
        elif config := parse_config(tree, ("schedule",), fields.problems):
            found[name] = spec.Located(config, at=at)
    return found


def _ramp(fields: Fields) -> spec.Ramp:
    ends = {"start": fields.get("from"), "end": fields.get("to")}
    ramp = spec.Ramp(**ends, **fields.given("steps", "curve"), at=fields.tree.at)
    if ramp.curve == "exponential" and ramp.start * ramp.end <= 0:
        message = "an exponential ramp cannot reach or cross zero"
        fields.problems.error(ramp.at, message, "Give both ends one sign, or use `curve: cosine`.")
    return ramp

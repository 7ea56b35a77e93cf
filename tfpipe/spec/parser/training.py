"""Train stages, in their three forms: with one optimizer, with turns, and a SciPy fit."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tfpipe.errors import Problems, suggest
from tfpipe.spec import schema
from tfpipe.spec import types as spec
from tfpipe.spec.parser import common
from tfpipe.spec.parser.objects import parse_config
from tfpipe.spec.parser.optimizing import optimizing, scheduled
from tfpipe.spec.parser.scipy_fit import method_of, parse_scipy_fit
from tfpipe.spec.parser.values import Fields, expression, is_valid, selectors
from tfpipe.spec.schema.keys import Keys
from tfpipe.spec.yaml.tree import Map

_LENGTH = ("epochs", "steps")
_EXCLUSIONS = ("freeze", "only", "hold", "stop_gradient")
_NONE_EXCLUDED = spec.Exclusions()
_OF_EVERY_FORM = ("type", "name", "skip", "before", "after", "data", "feed", "metrics")


def parse_train(fields: Fields, shared: dict[str, Any]) -> list[spec.Stage]:
    fields = _check_form(fields)
    shared = shared | {"valid": is_valid(fields.tree)}
    if method_of(fields):
        given = {"exclusions": _exclusions(fields), "metrics": common.labelled(fields, "metrics")}
        stage: spec.TrainStage = parse_scipy_fit(fields, shared | given)
    else:
        shared |= fields.given(*_LENGTH, "shuffle", "checkpoint_every") | common.batch_size(fields)
        shared["scheduled"] = scheduled(fields)
        stage = _alternating(fields, shared) if "alternate" in fields else _single(fields, shared)
        stage = _with_monitoring(stage, fields)
    return _unfreeze_stages(stage, fields) if fields.items("unfreeze") else [stage]


def _check_form(fields: Fields) -> Fields:
    """The schema knows every key of a train stage. Which of them go together is checked here."""
    every = set(schema.rule("train").properties)
    owner, known = "a train stage", every - {"residuals"}
    needed = [["loss"], ["optimizer"], _LENGTH]
    advice = "It goes with `optimizer: LeastSquares`."
    special: dict[str, str] = {}
    if method := method_of(fields):
        goal = "residuals" if method == "LeastSquares" else "loss"
        owner, needed = f"a stage with {method}", [[goal]]
        known = {*_OF_EVERY_FORM, *_EXCLUSIONS, "optimizer", "unfreeze", goal}
        advice = f"It minimises `{goal}` over all rows, until it converges."
    elif "alternate" in fields:
        owner, needed = "a stage with `alternate`", [_LENGTH]
        known -= {"unfreeze", *schema.rule("turn").properties} - {*_OF_EVERY_FORM, *_EXCLUSIONS}
        advice = "Give it to a turn."
        special["unfreeze"] = "Write a stage for each phase, with its own `only` or `freeze`."
        special["residuals"] = "Give each turn a `loss`."
    given = fields.tree.entries
    # A key that the schema has refused already is not reported again.
    known |= given.keys() - every
    # `loss` in place of `residuals`, or the reverse, is one mistake: neither is also missing.
    swapped = {"loss", "residuals"} & given.keys() - known
    needed = [keys for keys in needed if not (swapped and {"loss", "residuals"} & set(keys))]
    keys = Keys(owner, sorted(known), needed, _LENGTH, advice=lambda key: special.get(key, advice))
    tree = keys.repair(fields.tree, fields.tree.at, fields.problems)
    conflicting = [key for key in ("only", "unfreeze") if key in known]
    tree = Keys(owner, tree.entries, (), conflicting).repair(tree, tree.at, fields.problems)
    return Fields(tree, fields.problems)


def _single(fields: Fields, shared: dict[str, Any]) -> spec.TrainStage:
    given, problems = fields.tree.entries, fields.problems
    optimizer = parse_config(given["optimizer"], ("optimizer",), problems)
    return spec.TrainStage(
        **shared,
        **optimizing(fields),
        loss=expression(given.get("loss") or given["residuals"], problems),
        optimizer=optimizer or spec.ObjectConfig("", at=given["optimizer"].at),
        exclusions=_exclusions(fields),
        metrics=common.labelled(fields, "metrics"),
        updates=common.updates(fields),
    )


def _exclusions(fields: Fields, outer: spec.Exclusions = _NONE_EXCLUDED) -> spec.Exclusions:
    """For a turn, `outer` holds those of its stage."""
    freeze, only = (selectors(fields.raw(key), takes_index=True) for key in ("freeze", "only"))
    hold, stop_gradient = (selectors(fields.raw(key)) for key in ("hold", "stop_gradient"))
    if only and outer.only:
        message = "the stage has `only` too"
        fields.problems.error(only[0].at, message, "Keep one, and use `freeze` for the other.")
    return spec.Exclusions(
        freeze=outer.freeze + freeze,
        only=only or outer.only,
        hold=outer.hold + hold,
        stop_gradient=outer.stop_gradient + stop_gradient,
    )


def _alternating(fields: Fields, shared: dict[str, Any]) -> spec.TrainStage:
    problems, outer = fields.problems, _exclusions(fields)
    turns: dict[str, spec.TrainStage] = {}
    items = [Fields(item, problems) for item in fields.items("alternate") if isinstance(item, Map)]
    refs = [common.data(item) for item in items]
    # An epoch needs rows to count, so the first turn with data stands in for a stage with none.
    shared = shared | {"data": shared["data"] or next(filter(None, refs), None)}
    for item, ref in zip(items, refs, strict=True):
        name = item.get("name", f"#{len(turns)}")
        if name in turns:
            problems.error(item.tree.at, f"there is already a turn {name!r}", "Rename one.")
        own = {"name": f"{shared['name']}/{name}", "at": item.tree.at, **item.given("every")}
        if ref and ref is not shared["data"]:
            own |= {"data": ref, "has_own_data": True}
        turns[name] = replace(_single(item, shared | own), exclusions=_exclusions(item, outer))
    if not turns:
        broken = expression(fields.tree.entries["alternate"], problems)
        return spec.TrainStage(**shared, loss=broken, optimizer=spec.ObjectConfig("", at=broken.at))

    labels = [label for name, turn in turns.items() for label in (f"{name}_loss", *turn.metrics)]
    metrics = common.labelled(fields, "metrics")
    for label in sorted({label for label in labels if [*labels, *metrics].count(label) > 1}):
        problems.error(fields.tree.at, f"the stage reports {label!r} twice", "Relabel one.")
    if name := next((name for name, turn in turns.items() if not turn.has_own_data), None):
        turns[name] = replace(turns[name], metrics={**turns[name].metrics, **metrics})
    else:
        message = "every turn has its own `data`, so none reads the stage's"
        problems.error(shared["data"].at, message, "Remove it.")
        shared["valid"] = False
    first, *others = turns.values()
    return spec.TrainStage(
        **shared, loss=first.loss, optimizer=first.optimizer, turns=(first, *others)
    )


def _with_monitoring(stage: spec.TrainStage, fields: Fields) -> spec.TrainStage:
    section = fields.section("validation")
    if data := common.data(section, "data") if section else common.data(fields, "validation"):
        more = section.given("every") | common.batch_size(section) if section else {}
        stage = replace(stage, validation=spec.Validation(data=data, **more))
        _check_validation_labels(stage, fields.problems)
    if section := fields.section("early_stopping"):
        stage = replace(
            stage, early_stopping=spec.MonitoredMetric(**_monitored_metric(section, stage))
        )
    if section := fields.section("reduce_on_plateau"):
        more = section.given("factor", "min_scale")
        stage = replace(stage, plateau=spec.Plateau(**_monitored_metric(section, stage), **more))
    return stage


def _check_validation_labels(stage: spec.TrainStage, problems: Problems) -> None:
    labels = stage.labels
    for turn in stage.turns or [stage]:
        for label, metric in turn.metrics.items():
            if label.startswith("val_") and label.removeprefix("val_") in labels:
                message = f"`validation` reports a metric named {label!r} already"
                problems.error(metric.at, message, "Give this one another label.")


def _monitored_metric(fields: Fields, stage: spec.TrainStage) -> dict[str, Any]:
    labels = stage.labels
    default = spec.Located("val_loss" if stage.validation else "loss", at=fields.tree.at)
    metric = fields.located("metric") or default
    mode = fields.get("mode", common.mode_of(metric.value))
    if stage.valid and metric.value not in labels:
        hint = suggest(metric.value, labels, "metrics of this stage")
        if metric.value.removeprefix("val_") in labels:
            hint = "Add `validation: SOURCE.PART`."
        fields.problems.error(metric.at, f"the stage does not measure {metric.value!r}", hint)
    elif stage.valid and not mode:
        message = f"the name {metric.value!r} does not tell whether lower or higher is better"
        fields.problems.error(metric.at, message, "Add `mode: min` or `mode: max`.")
    return {
        "at": metric.at,
        "metric": metric.value,
        "patience": fields.get("patience", 1),
        "higher_is_better": mode == "max",
        **fields.given("min_delta"),
    }


def _unfreeze_stages(stage: spec.TrainStage, fields: Fields) -> list[spec.Stage]:
    stages: list[spec.Stage] = []
    only: tuple[spec.Selector, ...] = ()
    for number, entry in enumerate(fields.items("unfreeze"), 1):
        only += selectors(entry, takes_index=True)
        exclusions = replace(stage.exclusions, only=only or None)
        stages.append(replace(stage, name=f"{stage.name}_{number}", exclusions=exclusions))
    return stages

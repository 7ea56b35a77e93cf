"""The `stages` section."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from tfpipe.errors import Problems
from tfpipe.spec import types as spec
from tfpipe.spec.expressions import Expression, Invalid
from tfpipe.spec.parser.common import batch_size, data, labelled, updates
from tfpipe.spec.parser.load import parse_load
from tfpipe.spec.parser.training import parse_train
from tfpipe.spec.parser.values import Fields, constant, expression, is_valid, texts
from tfpipe.spec.yaml.tree import Leaf, Map

# What a run's folder holds beside its stages.
_RESERVED_NAMES = ("build", "run.json", "spec.yaml", "report.html", "tensorboard")

_COMPARISON = re.compile(r" *([<>=!]+)(.*)")


def parse_stages(top: Fields) -> tuple[spec.Stage, ...]:
    stages: list[spec.Stage] = []
    taken: dict[str, str] = {}
    for number, item in enumerate(top.items("stages"), 1):
        if not isinstance(item, Map):
            continue
        fields = Fields(item, top.problems)
        if (type := fields.get("type")) is None:
            continue
        common = {
            "at": item.at,
            # Later checks tell stages apart by name, so one whose name is refused gets a stand-in.
            "name": _name(fields, taken) or f"{type} #{number}",
            "data": data(fields),
            "feed": _feed(fields, "feed"),
            "skip": fields.get("skip", False),
            "valid": is_valid(item),
        }
        found = _PARSERS[type](fields, common)
        for stage in found if isinstance(found, list) else [found]:
            if stage.name != common["name"]:  # `unfreeze` has numbered it
                _claim(spec.Located(stage.name, at=item.at), taken, top.problems)
            stages.append(stage)
    return tuple(stages)


def _evaluate(fields: Fields, common: dict[str, Any]) -> spec.Stage:
    metrics, expectations = labelled(fields, "metrics"), []
    # A metric that could not be read may be the one that `expect` means.
    readable = is_valid(fields.tree.entries["metrics"]) if "metrics" in fields else True
    added = spec.CLASS_METRICS if "confusion" in fields else ()
    for label in metrics.keys() & added:
        message = f"`confusion` reports a metric named {label!r} already"
        fields.problems.error(metrics.pop(label).at, message, "Remove this one, or relabel it.")
    for metric, at, bounds in sorted(fields.entries("expect"), key=lambda entry: entry[0]):
        if metric not in metrics and metric not in added:
            named = expression(Leaf(metric, at), fields.problems) if readable else Invalid(at=at)
            metrics[metric] = named
        expectations += [_expectation(metric, bound) for bound in texts(bounds)]
    if (by := fields.located("by")) and not common["data"]:
        fields.problems.error(
            by.at, "`by` names a column, but the stage has no data", "Add `data`."
        )
    return spec.EvaluateStage(
        **common,
        **batch_size(fields),
        metrics=metrics,
        expect=tuple(expectations),
        confusion=_confusion(fields.section("confusion")),
        by=by,
    )


def _confusion(fields: Fields | None) -> tuple[Expression, Expression] | None:
    if fields is None:
        return None
    given, problems = fields.tree.entries, fields.problems
    return expression(given["labels"], problems), expression(given["predictions"], problems)


def _predict(fields: Fields, common: dict[str, Any]) -> spec.Stage:
    return spec.PredictStage(**common, **batch_size(fields), outputs=labelled(fields, "outputs"))


def _assign(fields: Fields, common: dict[str, Any]) -> spec.Stage:
    return spec.AssignStage(**common, **batch_size(fields), updates=updates(fields))


def _export(fields: Fields, common: dict[str, Any]) -> spec.Stage:
    formats = texts(fields.raw("formats")) or (spec.Located("saved_model", at=fields.tree.at),)
    if quantize := fields.located("quantize"):
        readable = "formats" not in fields or fields.located("formats")
        if readable and all(format.value != "tflite" for format in formats):
            message = "`quantize` applies only to tflite, which this stage does not write"
            fields.problems.error(quantize.at, message, "Add tflite to `formats`.")
        if quantize.value == "int8" and "data" not in fields:
            message = "int8 is calibrated on the stage's `data`, and it has none"
            fields.problems.error(quantize.at, message, "Add `data`, or use `quantize: dynamic`.")
    common = common | {"feed": _feed(fields, "constants")}
    return spec.ExportStage(
        **common,
        **fields.given("quantize", "tolerance"),
        outputs=labelled(fields, "outputs"),
        formats=formats,
    )


_PARSERS: dict[str, Callable[[Fields, dict[str, Any]], spec.Stage | list[spec.Stage]]] = {
    "train": parse_train,
    "evaluate": _evaluate,
    "predict": _predict,
    "assign": _assign,
    "load": parse_load,
    "export": _export,
}


def _name(fields: Fields, taken: dict[str, str]) -> str | None:
    written = fields.located("name" if "name" in fields else "type")
    return _claim(written, taken, fields.problems) if written else None


def _claim(written: spec.Located[str], taken: dict[str, str], problems: Problems) -> str | None:
    """Names are compared without case, as some file systems compare folders."""
    name, folder = written.value, written.value.casefold()
    if folder in _RESERVED_NAMES:
        message = f"a stage cannot be named {name!r}: the run's folder uses that name"
        problems.error(written.at, message, "Choose another name.")
    elif folder in taken:
        hint = "Give each stage its own `name`."
        if taken[folder] != name:
            hint = "Names must differ by more than case, as each is a folder's."
        problems.error(written.at, f"there is already a stage {taken[folder]!r}", hint)
    else:
        taken[folder] = name
        return name
    return None


def _feed(fields: Fields, key: str) -> dict[str, spec.Located[spec.Constant]]:
    given = (entry for entry in fields.entries(key) if not isinstance(entry[2], Map))
    return {name: spec.Located(constant(tree), at=at) for name, at, tree in given if is_valid(tree)}


def _expectation(metric: str, written: spec.Located[str]) -> spec.Expectation:
    _, comparison, bound, _ = _COMPARISON.split(written.value)
    return spec.Expectation(metric, comparison, float(bound), at=written.at)

"""A field that a stage class does not state would be left out of its plan, and of its key."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Union, get_args, get_origin, get_type_hints

import pytest

from tfpipe.runs.cache.hash_tags import TAGS
from tfpipe.spec import schema
from tfpipe.spec.expressions import Expression
from tfpipe.spec.parser.stages import _PARSERS
from tfpipe.spec.types import DataRef, Located, ObjectConfig, Selector, Stage
from tfpipe.stages import _PREPARE

STATED_BY = {
    Expression: "expressions",
    Selector: "selectors",
    Path: "input_files",
    DataRef: "reads",
}


def subclasses(kind):
    shipped = [each for each in kind.__subclasses__() if each.__module__.startswith("tfpipe.")]
    return shipped + [below for each in shipped for below in subclasses(each)]


@dataclass(frozen=True)
class Probe:
    field: str
    stated_by: str


def filled(hint, name, probes):
    """A value of this type, with a probe wherever it holds something that must be stated."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in STATED_BY:
        probes.append(Probe(name, STATED_BY[hint]))
        return probes[-1]
    if origin in (Union, UnionType):
        return [filled(each, name, probes) for each in arguments][0]  # noqa: RUF015
    if origin is Located:
        return Located(filled(arguments[0], name, probes), at=None)
    if origin is Mapping:
        return {"key": filled(arguments[1], name, probes)}
    if origin:
        items = (each for each in arguments if each not in (..., *subclasses(Stage)))  # no turns
        return tuple(filled(each, f"{name}[{i}]", probes) for i, each in enumerate(items))
    if is_dataclass(hint) and hint is not ObjectConfig:
        hints = get_type_hints(hint, localns={"Constant": int})  # which is recursive
        own = (each.name for each in fields(hint) if each.name != "at")
        values = {key: filled(hints[key], f"{name}.{key}", probes) for key in own}
        return hint(**values, **({"at": None} if "at" in hints else {}))
    return None


def unstated(kind):
    probes = []
    stage = filled(kind, "stage", probes)
    return [each.field for each in probes if repr(each) not in repr(getattr(stage, each.stated_by))]


@pytest.mark.parametrize("kind", subclasses(Stage), ids=lambda kind: kind.__name__)
def test_a_stage_class_states_every_expression_selector_path_and_source(kind):
    assert unstated(kind) == []


@dataclass(frozen=True, kw_only=True)
class ForgetfulStage(Stage):
    type = "forgetful"
    score: Mapping[str, Expression]
    pruned: tuple[Selector, ...] | None
    masks: Located[Path]
    held_out: DataRef


def test_a_field_that_is_left_out_is_found():
    expected = ["stage.score", "stage.pruned[0]", "stage.masks", "stage.held_out"]
    assert unstated(ForgetfulStage) == expected


def test_each_type_has_a_class_a_parser_a_hash_tag_and_a_module():
    classes, names = subclasses(Stage), schema.rule("stage").schema["properties"]["type"]["enum"]
    assert set(names) == {kind.type for kind in classes} == _PARSERS.keys()
    assert set(classes) == _PREPARE.keys() <= TAGS.keys()

"""The editors' schema, as a JSON Schema validator sees it."""

import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from tfpipe.cli import main
from tfpipe.errors import Problems
from tfpipe.resources import PIPELINES
from tfpipe.spec.editor import editor_schema
from tfpipe.spec.yaml.reader import read_file
from tfpipe.spec.yaml.tree import plain

SCHEMA = editor_schema()
EDITOR = Draft202012Validator(SCHEMA)
TRAIN = "type: train, loss: x, steps: 1"


def accepts(text):
    return EDITOR.is_valid({"version": 1, **yaml.safe_load(text)})


def node(text):
    return f"graph: {{nodes: {{n: {text}}}}}"


def keys_in(rule):
    if isinstance(rule, dict):
        yield from rule.get("properties", {}).items()
        rule = [inner for keyword, inner in rule.items() if keyword != "if"]
    for inner in rule if isinstance(rule, list) else ():
        yield from keys_in(inner)


def test_the_command_prints_a_valid_schema(capsys):
    assert main(["schema"]) == 0
    printed = capsys.readouterr().out
    assert json.loads(printed) == SCHEMA
    Draft202012Validator.check_schema(SCHEMA)
    assert set(re.findall(r'"#/\$defs/([^"]+)"', printed)) <= SCHEMA["$defs"].keys()


def test_every_key_has_a_description():
    keys = list(keys_in(SCHEMA))
    assert {"hold", "units", "beta_1"} <= {key for key, _ in keys}
    assert [key for key, rule in keys if not rule.get("description")] == []


@pytest.mark.parametrize("path", sorted(PIPELINES.rglob("*.yaml")), ids=lambda path: path.name)
def test_it_accepts_the_shipped_files(path):
    EDITOR.validate(plain(read_file(path, Problems())))


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        (node("{type: Dense, in: x, units: 3}"), "units", "unit"),
        (node("{type: Dense, in: x, units: 3}"), "Dense", "Dence"),
        (node("{in: x, layers: [ReLU, {type: Dropout, rate: 0.1}]}"), "rate", "ratio"),
        (node("{type: Dense, units: 1, kernel_regularizer: {type: L2, l2: 1}}"), "l2", "l3"),
        (node("{type: AUC, in: [y, p], curve: PR}"), "curve", "curves"),
        (node("{type: Variable, initializer: {type: Constant, value: 1}}"), "value", "val"),
        (f"stages: [{{{TRAIN}, optimizer: {{type: adam, beta_1: 0.8}}}}]", "beta_1", "beta1"),
        (
            f"stages: [{{{TRAIN}, optimizer: "
            "{type: SGD, learning_rate: {type: CosineDecay, alpha: 0.1}}}]",
            "alpha",
            "alfa",
        ),
        ("{extends: a.yaml, stages: [{name: tune, steps: 5}]}", "steps", "step"),
        ("seed: {threads: $count}", "$count", "count"),
        ("stages: [{type: export, outputs: $all, formats: ['${f}']}]", "${f}", "f"),
    ],
)
def test_it_tells_a_typo_from_the_right_spelling(text, right, wrong):
    assert accepts(text)
    assert not accepts(text.replace(right, wrong))


@pytest.mark.parametrize(
    "text",
    [
        "stages: [{name: tune, steps: 5, freeze: null}]",
        "stages: [{type: train, steps: 5, epochs: null}]",
        "data: {digits: {where: label < 5}, other: null}",
        node("{units: 3}"),
        node("{type: OfAPlugin, in: x}"),
    ],
)
def test_a_child_may_be_partial(text):
    assert accepts(f"extends: parent.yaml\n{text}")
    assert not accepts(text)

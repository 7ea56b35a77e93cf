import copy
import json
import random

import pytest
from jsonschema import Draft202012Validator

from tfpipe.errors import InputError, Position, Problems, Source
from tfpipe.graph.plan import load_plan
from tfpipe.spec import schema
from tfpipe.spec.parser import parse_spec
from tfpipe.spec.yaml.reader import read_tree
from tfpipe.spec.yaml.tree import Map, Seq, plain

EVERY_FORM = """
version: 1
name: every
seed: {value: 1, threads: 2, split: 3, deterministic: true}
data:
  d:
    values: {x: [[1, 2], [3, 4]], c: [a, b]}
    inputs: {x: [x], y: {column: c, classes: [a, b]}}
    split: [{train: 0.5}, {test: 0.5}]
    where: c != "z"
graph:
  dtype: float64
  inputs: {x: {shape: [2]}, y: {dtype: int32}}
  placeholders: {t: 1.0, k: {value: [1], dtype: int32}}
  nodes:
    w: {type: Variable, shape: [2], initializer: Ones, bounds: [0, null]}
    net:
      in: x * w
      layers:
        - {name: fc, type: Dense, units: 2, activation: relu, kernel_regularizer: {type: L2}}
        - ReLU
        - {layers: [{reuse: fc}]}
    twin: {reuse: net, in: x, training: false}
    box: {nodes: {a: {expression: twin * t, seed: 1}, b: [1, 2]}, output: a}
    auc: {type: AUC, in: [y, box]}
    sum: {type: Add, in: {inputs: [net, box]}}
stages:
  - {type: train, data: d.train, loss: sum, optimizer: {type: SGD, learning_rate: 0.1},
     epochs: 1, batch_size: all, freeze: [w], metrics: [auc], feed: {t: 2}}
  - {type: evaluate, data: d, metrics: {m: auc}, expect: {m: ["> 0"]}}
  - {type: predict, data: d, outputs: [box]}
  - {type: assign, updates: [{w: 2 * w}]}
  - {type: export, outputs: [box], constants: {t: 1}, formats: [graph_def]}
"""
ODD_VALUES = [None, True, 0, -1, 1.5, 1e300, "", "x", "a b", "Variable", "train", [], [[]], [None]]
ODD_VALUES += [{}, {"type": "Dense"}, {"type": None}, {"layers": ["ReLU"]}, {"nodes": {}}]


def tree_of(text):
    return read_tree(Source("spec.yaml", text), Problems())


def containers(value):
    if isinstance(value, dict | list) and value:
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from containers(inner)


def mutants(count):
    original, chance = plain(tree_of(EVERY_FORM)), random.Random(0)
    for _ in range(count):
        spec = copy.deepcopy(original)
        for _ in range(chance.randint(1, 2)):
            parent = chance.choice(list(containers(spec)))
            key = chance.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            value, roll = parent.pop(key), chance.random()
            if roll < 0.6:
                value = copy.deepcopy(chance.choice([*ODD_VALUES, [value]]))
            elif roll < 0.8 and isinstance(parent, dict):
                key = chance.choice([key + "s", key[1:], "name", "in", "type"])
            else:
                continue
            if isinstance(parent, dict):
                parent[key] = value
            else:
                parent.insert(key, value)
        yield spec


def subschemas(value):
    yield value
    for keyword in ("properties", "$defs"):
        for inner in value.get(keyword, {}).values():
            yield from subschemas(inner)
    single = (value.get(k) for k in ("items", "additionalProperties", "then", "else"))
    for inner in [*single, *value.get("allOf", ())]:
        if isinstance(inner, dict):
            yield from subschemas(inner)


def test_the_schema_is_valid_and_describes_every_key():
    Draft202012Validator.check_schema(schema.document())
    keys = [p for part in subschemas(schema.document()) for p in part.get("properties", {}).items()]
    assert len(keys) > 50
    assert [key for key, inner in keys if not inner.get("description")] == []


def test_the_schema_keeps_to_what_the_walk_follows():
    for part in subschemas(schema.document()):
        if "$ref" in part:
            assert part.keys() <= {"$ref", "description", "default", "x-hint", "x-expected"}
        for option in [*part.get("anyOf", ()), *part.get("oneOf", ())]:
            assert list(option) == ["required"] and len(option["required"]) == 1


def test_the_walk_agrees_with_jsonschema_alone():
    whole, verdicts = Draft202012Validator(schema.document()), set()
    for spec in mutants(80):
        tree, problems = tree_of(json.dumps(spec).replace("1e+300", "2.5")), Problems()
        schema.check(tree, schema.rule(), "the spec", tree.at, problems)
        assert problems.failed != whole.is_valid(plain(tree)), spec
        verdicts.add(problems.failed)
    assert verdicts == {True, False}


def test_no_mutant_gives_a_traceback(tmp_path):
    path = tmp_path / "spec.yaml"
    path.write_text(EVERY_FORM)
    assert len(load_plan(path).stages) == 5
    for spec in mutants(120):
        path.write_text(json.dumps(spec))
        try:
            load_plan(path)
        except InputError as error:
            assert all(found.at for found in error.diagnostics), spec


@pytest.mark.parametrize("depth", [50, 5000])
def test_any_depth_is_read_or_refused(depth):
    at, problems = Position(Source("spec.yaml", ""), 0, 0), Problems()
    tree = Seq((), at)
    for _ in range(depth):
        tree = Seq((tree,), at)
    for key in ("a", "nodes"):
        tree = Map({key: tree}, {key: at}, at)
    top = {"version": tree_of("1"), "graph": tree}
    parse_spec(Map(top, dict.fromkeys(top, at), at), "deep", problems)
    expected = ["the spec is nested too deeply"] if depth > 50 else []
    assert [found.message for found in problems.diagnostics] == expected

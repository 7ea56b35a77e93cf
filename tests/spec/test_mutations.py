"""Seeded mutations of the shipped pipelines. A failure names the seed and shows the spec."""

import copy
import random
import re
import shutil
from pathlib import Path

import pytest
import yaml

from tfpipe.cli.diagnostics import as_json, render
from tfpipe.errors import InputError, Problems
from tfpipe.graph import load_plan
from tfpipe.spec.yaml.reader import read_file
from tfpipe.spec.yaml.tree import plain

PIPELINES = Path(__file__).resolve().parents[2] / "pipelines"
SPECS = sorted(path.name for path in PIPELINES.glob("*.yaml"))
ROUNDS = 20

VALUES = [
    *(None, True, 0, -1, 2, 0.5, 1e300, 2**70, float("nan"), float("inf")),
    *("", " ", "x.", "a b", "é", "\0", "..", "**", "$", "$none", "${1/0}", "${", "f(", "x[", "1 +"),
    *("Dense", "Variable", "AUC", "is_training", "loss", "all"),
    *([], [[]], [None], [1, "a"], {}, {"type": None}, {"type": "Dense"}, {"": 1}, {"reuse": "x"}),
]
KEYS = [
    *("type", "name", "in", "layers", "nodes", "output", "reuse", "training", "seed", "value"),
    *("extends", "params", "repeat", "blocks", "block", "before", "after", "skip", "plugins"),
    *("freeze", "only", "hold", "stop_gradient", "feed", "updates", "data", "when", "a.b", ""),
]
FRAGMENTS = [*"\t\n :,-[]{}()'\"#&*!|>%@`$?.\\0é", ": ", "- ", "<<: ", "&a ", "*a", "---\n", "${"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    target = tmp_path_factory.mktemp("mutations") / "pipelines"
    return shutil.copytree(PIPELINES, target, ignore=shutil.ignore_patterns("runs"))


def values_of(name):
    return plain(read_file(PIPELINES / name, Problems()))


def slots(value):
    """Each (container, key) beneath a value."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def dump(values):
    return yaml.dump(values, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False)


def mutate_tree(name, rng):
    values = values_of(name)
    for _ in range(rng.randint(1, 3)):
        every = list(slots(values))
        (parent, key), (donor, donated) = rng.choice(every), rng.choice(every)
        new = copy.deepcopy(rng.choice([donor[donated], str(donated), rng.choice(VALUES)]))
        match rng.choice(["replace", "replace", "remove", "add", "rename", "wrap"]):
            case "remove":
                del parent[key]
            case "add" if isinstance(parent, dict):
                parent[rng.choice([str(donated), rng.choice(KEYS)])] = new
            case "rename" if isinstance(parent, dict):
                parent[rng.choice([key[:-1], rng.choice(KEYS)])] = parent.pop(key)
            case "wrap":
                parent[key] = rng.choice([[parent[key]], {rng.choice(KEYS): parent[key]}])
            case _:
                parent[key] = new
    return dump(values)


def mutate_text(name, rng):
    text = (PIPELINES / name).read_text(encoding="utf-8")
    for _ in range(rng.randint(1, 3)):
        start, other = rng.randrange(len(text)), rng.randrange(len(text))
        new = rng.choice(["", rng.choice(FRAGMENTS), text[other : other + rng.randint(1, 30)]])
        text = text[:start] + new + text[start + rng.choice([0, 0, 1, 1, 2, 12]) :]
    return text


def mutate_child(name, rng):
    """A file that extends the pipeline, and overrides it with a mutant of itself."""
    return f"extends: {name}\n" + re.sub("^extends:", "#", mutate_tree(name, rng), flags=re.M)


def shuffled(value, rng):
    if isinstance(value, dict):
        return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}
    return [shuffled(item, rng) for item in value] if isinstance(value, list) else value


def outcome(folder, text):
    """The resolved spec, or None if it is refused as it should be: with every error placed."""
    path = folder / "mutant.yaml"
    path.write_text(text, encoding="utf-8")
    try:
        return load_plan(path).loaded.resolved(folder)
    except InputError as error:
        assert error.diagnostics
        for diagnostic in error.diagnostics:
            assert as_json(diagnostic)["line"], diagnostic
            assert list(render(diagnostic))
        return None


@pytest.mark.parametrize("mutate", [mutate_tree, mutate_text, mutate_child])
@pytest.mark.parametrize("name", SPECS)
def test_no_mutation_gives_a_traceback(folder, name, mutate):
    refused = 0
    for seed in range(ROUNDS):
        text = mutate(name, random.Random(f"{name} {seed}"))
        try:
            refused += outcome(folder, text) is None
        except Exception as error:
            error.add_note(f"seed {seed}:\n{text}")
            raise
    assert refused, "the mutations broke nothing, so they tested nothing"


@pytest.mark.parametrize("name", SPECS)
def test_key_order_never_changes_the_resolved_spec(folder, name):
    values = values_of(name)
    expected = outcome(folder, dump(values))
    assert expected
    for seed in range(4):
        assert outcome(folder, dump(shuffled(values, random.Random(seed)))) == expected, seed


@pytest.mark.parametrize("name", SPECS)
def test_key_order_never_changes_what_becomes_of_a_mutant(folder, name):
    for seed in range(ROUNDS // 3):
        rng = random.Random(f"order {name} {seed}")
        text = mutate_tree(name, rng)
        reordered = dump(shuffled(yaml.safe_load(text), rng))
        assert outcome(folder, reordered) == outcome(folder, text), f"seed {seed}:\n{text}"

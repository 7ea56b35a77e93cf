"""Users' runs are found by these hashes. The values are those that the first release computed."""

import hashlib
from dataclasses import dataclass, fields

import pytest

from tfpipe.engine.inputs import HashedInputs
from tfpipe.graph import load_plan
from tfpipe.resources import PIPELINES
from tfpipe.runs.cache.digest import digest
from tfpipe.runs.cache.hash_tags import TAGS, Tag

# By pipeline: the run's ID, and a hash of the parts of its stage keys that only the spec decides.
RELEASED = {
    "assign": ("3214f71ae0", "4231be2716"),
    "curve": ("ab1a1536f4", "5b4ee5b6da"),
    "digits": ("3e5a4fbbfa", "b6df58abc0"),
    "distill": ("78d467fb71", "84fc148205"),
    "gan": ("1d89678f5f", "f456b58719"),
    "hold": ("e0da241d81", "4ad9080401"),
    "pinn": ("9314036bdf", "fa264562ea"),
    "resnet": ("2f88b26d41", "d5f548adf3"),
    "seeds": ("55b18f2d5b", "cdc51f4bf9"),
    "table": ("fa9ddec115", "af4a52546a"),
    "text": ("57b06b0de3", "ec07a23b03"),
    "transformer": ("79c64308e2", "49c005420b"),
}


@pytest.mark.parametrize("name", RELEASED)
def test_a_shipped_pipeline_keeps_its_id_and_its_stage_keys(name):
    plan = load_plan(PIPELINES / f"{name}.yaml")
    inputs = HashedInputs.of(plan)
    keys = [inputs.keys.build(), *(inputs.keys.stage(stage, "") for stage in plan.stages)]
    parts = "".join(key[part] for key in keys for part in ("seed", "graph", "settings"))
    assert (inputs.run_id, hashlib.sha256(parts.encode()).hexdigest()[:10]) == RELEASED[name]


@pytest.mark.parametrize("kind", TAGS, ids=lambda kind: kind.__name__)
def test_each_field_has_one_tag(kind):
    words = f"{TAGS[kind].fields} {TAGS[kind].added}".split()
    tagged = sorted(word.rpartition("=")[2] for word in words)
    assert tagged == sorted(field.name for field in fields(kind) if field.compare)


def test_renaming_and_adding_change_no_hash(monkeypatch):
    @dataclass
    class Before:
        size: int

    @dataclass
    class After:
        width: int
        depth: int = 1

    monkeypatch.setitem(TAGS, Before, Tag("Box", "size"))
    monkeypatch.setitem(TAGS, After, Tag("Box", "size=width", added="depth"))
    assert digest(Before(3)) == digest(After(3)) != digest(After(3, depth=2))


def test_a_field_with_no_tag_is_refused_rather_than_left_out(monkeypatch):
    @dataclass
    class Box:
        size: int
        depth: int

    monkeypatch.setitem(TAGS, Box, Tag("Box", "size"))
    with pytest.raises(TypeError, match="depth"):
        digest(Box(1, 2))

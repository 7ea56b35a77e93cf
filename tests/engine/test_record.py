"""What `run.json` and the keys hold, beyond the stages' results."""

import json

import pytest

import tfpipe
from tfpipe.backend.distribute import strategy
from tfpipe.engine import execute
from tfpipe.engine.execution import Execution
from tfpipe.engine.sweep.grid import trials_of
from tfpipe.runs.cache import stage_keys

SPEC = """
    params: {step: 1}
    graph: {nodes: {w: {type: Variable, value: 1.0}}}
    stages:
      - {name: first, type: assign, updates: [{w: "w + ${step}"}]}
      - {name: second, type: assign, updates: [{w: 2 * w}]}
      - {name: test, type: evaluate, metrics: [w], expect: {w: "< 10"}}
"""


def statuses(run):
    return [stage["status"] for stage in run.record["stages"]]


def test_until_keeps_the_later_stages_that_still_follow(lab):
    out = lab.folder / "out"
    whole = execute(lab.plan(SPEC), out=out)
    again = execute(lab.plan(SPEC), out=out, until="first")
    assert statuses(again) == ["reused"] * 3
    assert again.record["stages"][2]["metrics"] == whole.record["stages"][2]["metrics"] == {"w": 4}

    other = execute(lab.plan(SPEC.replace("step: 1", "step: 2")), out=out, until="first")
    assert statuses(other) == ["ran", "skipped", "skipped"]


def test_until_does_not_list_what_only_another_folder_has(lab):
    execute(lab.plan(SPEC))
    short = execute(lab.plan(SPEC.replace("< 10", "< 11")), until="first")
    assert statuses(short) == ["reused", "skipped", "skipped"]


def test_a_failed_run_records_why(lab):
    with pytest.raises(tfpipe.TfpipeError, match="< 10") as raised:
        lab.run(SPEC, {"params.step": 9}, out="out")
    assert json.loads((lab.folder / "out/run.json").read_text())["error"] == str(raised.value)
    assert "error" not in lab.run(SPEC, out="out").record


def test_a_sweep_and_a_run_both_count_the_devices(lab, monkeypatch):
    plan = lab.plan("    runtime: {distribute: mirrored}" + SPEC)
    seen = []
    for count in (1, 2):
        monkeypatch.setattr(strategy, "device_count", lambda count=count: count)
        execution = Execution(plan, lambda event: None)
        [trial] = trials_of(plan.loaded.path, [], [], None)
        assert trial.folder == execution.folder.path
        seen.append((execution.keys.stage(plan.stages[0], "")["runtime"], trial.work["first"]))
    assert all(one != two for one, two in zip(*seen, strict=True))


@pytest.mark.parametrize(
    ("shape", "source", "decodes"),
    [
        ([4, 4, 3], {}, True),
        ([2, 4, 4, 3], {"window": {"length": 2}}, True),
        ([4], {}, False),
        ([2, 1], {"window": {"length": 2}}, False),
        ([1, 2], {"inputs": {"x": ["a", "b"]}}, False),
    ],
)
def test_pillow_is_in_the_key_where_it_may_decode(lab, monkeypatch, shape, source, decodes):
    (lab.folder / "rows.csv").write_text("x,a,b\n")
    plan = lab.plan(
        {
            "data": {"d": {"path": "rows.csv", **source}},
            "graph": {"inputs": {"x": {"shape": shape}}},
            "stages": [{"type": "predict", "data": "d", "outputs": ["x"]}],
        }
    )

    def key_with(pillow):
        monkeypatch.setattr(stage_keys, "version_of", {"pillow": pillow}.get)
        return stage_keys.StageKeys(plan, 2, {"d": "content"}).stage(plan.stages[0], "")

    assert (key_with("11") != key_with("12")) == decodes

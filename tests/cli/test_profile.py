import json
import re
from pathlib import Path

import numpy as np
import pytest

from tfpipe import events
from tfpipe.cli import main
from tfpipe.cli.display.profile import Profile

SPEC = """
graph:
  nodes: {w: {type: Variable, value: 1.0}}
stages:
  - {name: descend, type: train, loss: w * w, optimizer: SGD, steps: 20}
  - {name: check, type: evaluate, metrics: [w], expect: {w: "< 0"}}
"""


def table_of(*timeline):
    """The rows by their first cell, after each event has arrived at its second."""
    now = 0
    profile = Profile(lambda: now)
    for second, event in timeline:
        now = second
        profile(event)
    texts = ("".join(span.text for span in line) for line in profile.lines(symbols=True)[2:])
    return {name: cells for name, *cells in (re.split(r"  +", text) for text in texts)}


def training(first_step):
    return [
        (1, events.Working("building the graph")),
        (3, events.RunStarted("run", Path(), ("fit",))),
        (3, events.StageStarted("fit", "train", "rows", 320)),
        (4, events.TrainingStarted(5000, 10, events.VariableGroup((), 0, 0), ())),
        (9, events.Progress(first_step, {})),
        (10, events.Progress(first_step + 100, {})),
        (17, events.Progress(first_step + 1000, {})),
        (19, events.StageFinished({"status": "ran"}, (), ())),
        (20, events.RunFinished(Path(), {})),
    ]


@pytest.mark.parametrize("first_step", [1, 4000], ids=["fresh", "resumed"])
def test_every_second_is_in_one_row_and_the_pace_leaves_out_the_first_call(first_step):
    assert table_of(*training(first_step)) == {
        "starting and checking the spec": ["1.00", "5%"],
        "building the graph": ["2.00", "10%"],
        "keeping the run's folder": ["1.00", "5%"],
        "fit: first call (compiling)": ["5.00", "25%"],
        "fit: steps": ["8.00", "40%", "1,000 steps, 8,000.0 µs a step, 4,000 examples a second"],
        "fit: the rest": ["3.00", "15%"],
        "in all": ["20.00", "100%"],
    }


def test_work_that_tells_its_count_is_one_row_and_a_reused_stage_says_so():
    rows = table_of(
        (0, events.StageStarted("old", "train", None, None)),
        (1, events.StageFinished({"status": "reused"}, (), ())),
        (1, events.StageStarted("fit", "train", "rows", 320)),
        (1, events.Working("caching base: 0 of 320 rows")),
        (2, events.Working("caching base: 160 of 320 rows")),
        *training(1)[3:],
    )
    assert (rows["old: reused"], rows["fit: caching base"]) == (["1.00", "5%"], ["3.00", "15%"])


def test_validation_is_taken_out_of_the_steps():
    timeline = training(1)
    rows = table_of(*timeline[:6], (17, events.Measured({}, 6)), *timeline[6:])
    assert (rows["fit: steps"][0], rows["fit: validation"]) == ("2.00", ["6.00", "30%"])


def test_nodes_come_slowest_first_and_their_timing_is_not_in_the_pace():
    nodes = [events.NodeTime(f"n{i}", 1, 0) for i in range(20)] + [events.NodeTime("big", 20, 60)]
    timeline, timed = training(1), events.NodesTimed(121, tuple(nodes), False)
    rows = table_of(*timeline[:6], (13, timed), (13, events.Progress(121, {})), *timeline[6:])
    assert rows["fit: timing the nodes"][0] == "3.00"
    assert rows["fit: steps"][2].startswith("980 steps, 5,102.0 µs a step")
    assert rows["big"] == ["20.0%", "60.0%", "80.0%"]
    assert list(rows)[-13] == "big" and rows["(9 more)"] == ["9.0%", "9.0%"]


@pytest.mark.parametrize("jit", ["true", "false"])
def test_the_nodes_are_timed_and_the_weights_stay_the_same(lab, capsys, jit):
    lab.arrays(x=np.random.default_rng(0).normal(size=(12, 4)))
    spec = """
        data: {d: {path: data.npz}}
        graph:
          inputs: {x: {shape: [4]}}
          nodes:
            body: {type: Dense, in: x, units: 3}
            noise: {type: Dropout, in: body, rate: 0.5}
            head: {type: Dense, in: noise, units: 1}
        stages: [{type: train, data: d, loss: square(head), optimizer: Adam, steps: 40,
                  batch_size: 4}]
    """
    run = ["run", str(lab.write(spec)), "--set", f"runtime.jit={jit}", "--fresh", "--json"]
    assert main(run) == 0
    plain = json.loads(capsys.readouterr().out)["stages"][0]
    assert main([*run, "--profile"]) == 0
    out, err = capsys.readouterr()
    assert all(json.loads(out)["stages"][0][k] == plain[k] for k in ("weights_sha256", "metrics"))
    by_node = err.partition("train: op time by node")[2]
    assert by_node.startswith(", without XLA") == (jit == "true")
    for node in ("body", "noise", "head"):
        assert re.search(rf"^{node}( +[\d.]+%){{3}}$", by_node, re.M), by_node
    assert "(fused updates)" in by_node


def test_a_failed_run_shows_its_profile_and_the_document_is_still_the_record(lab, capsys):
    assert main(["run", str(lab.write(SPEC)), "--profile", "--json", "--out", "out"]) == 1
    out, err = capsys.readouterr()
    assert json.loads(out) == json.loads(Path("out/run.json").read_text())
    profile = err.partition("where the time went")[2]
    assert re.search(r"tracing descend.*descend: steps.* 1\d steps.*check: evaluate", profile, re.S)


def test_there_is_no_profile_unless_it_is_asked_for(lab, capsys):
    assert main(["run", str(lab.write(SPEC)), "--until", "descend"]) == 0
    assert "where the time went" not in "".join(capsys.readouterr())

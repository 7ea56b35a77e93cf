import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tfpipe.cli import main
from tfpipe.engine.sweep.grid import read_axis, trials_of
from tfpipe.engine.sweep.ranking import goal_of, summary
from tfpipe.engine.sweep.schedule import Outcome
from tfpipe.engine.sweep.worker import Worker
from tfpipe.errors import InputError
from tfpipe.spec.yaml.tree import plain

SPEC = """
    seed: {threads: 1}
    data: {d: {values: {x: [1.0, 1.0]}}}
    graph:
      inputs: {x: {}}
      placeholders: {gain: 1.0}
      nodes:
        w: {type: Variable, value: 0.0}
        out: gain * w * x
        loss: square(out - 1)
    stages:
      - {name: pre, type: train, data: d, loss: loss, steps: 1,
         optimizer: {type: SGD, learning_rate: 0.25}}
      - {name: tune, type: train, data: d, loss: loss, steps: 1,
         optimizer: {type: SGD, learning_rate: 0.1}}
      - {name: test, type: evaluate, data: d, metrics: [out, loss]}
      - {name: serve, type: export, outputs: [out], constants: {gain: 1.0}, formats: [graph_def]}
"""
AS_ON_WINDOWS = """
from multiprocessing.process import BaseProcess
from tfpipe.cli import command
from tfpipe.engine.sweep import worker
BaseProcess.terminate, worker._TERMINATE_KILLS = BaseProcess.kill, True
raise SystemExit(command())
"""
RATE = "stages.tune.optimizer.learning_rate"


@pytest.fixture
def sweep(lab, capsys):
    lab.write(SPEC)

    def call(*words):
        status = main(["sweep", "spec.yaml", "--json", *words])
        out, err = capsys.readouterr()
        return status, json.loads(out), err

    return call


def ran(document):
    stages = (pair for trial in document["trials"] for pair in trial["stages"].items())
    return Counter(name for name, stage in stages if stage["status"] == "ran")


def test_three_rates_by_two_constants_pretrain_once_and_tune_three_times(sweep):
    grid = ["--over", f"{RATE}=0.1,0.4,0.2", "--over", "stages.serve.constants.gain=1,2"]
    status, document, _ = sweep(*grid, "--jobs", "2")
    assert (status, ran(document)) == (0, {"pre": 1, "tune": 3, "test": 3, "serve": 6})
    best = document["ranking"][::2]
    assert [row["setting"][RATE] for row in best] == [0.4, 0.2, 0.1]
    # w is 0.5 after `pre`, and the gradient there is -1.
    assert [row["mean"] for row in best] == pytest.approx([0.01, 0.09, 0.16], rel=1e-4)
    assert ran(sweep(*grid)[1]) == {}
    again = sweep("--over", f"{RATE}=0.1,0.4", "--fresh", "--until", "tune")[1]
    assert ran(again) == {"pre": 1, "tune": 2}


@pytest.mark.skipif(sys.platform == "win32", reason="names a signal")
def test_a_crash_and_a_failure_cost_one_trial_each(sweep, monkeypatch):
    begin = Worker.begin

    def begin_and_kill(worker, job):  # only the first, which then never waits for TensorFlow
        monkeypatch.setattr(Worker, "begin", begin)
        begin(worker, job)
        worker._process.kill()

    monkeypatch.setattr(Worker, "begin", begin_and_kill)
    status, document, err = sweep("--over", "stages.pre.loss=out,loss / 0,loss", "--until", "pre")
    assert status == 1
    assert [trial["status"] for trial in document["trials"]] == ["failed", "failed", "succeeded"]
    assert "with stages.pre.loss=out: its process ended with signal 9" in err


@pytest.mark.parametrize(
    ("words", "threads"),
    [("seed.threads=1,2", [1, 2]), ("stages.pre.checkpoint_every=1,2", [1])],
)
def test_each_thread_count_has_its_process_and_one_id_runs_once(sweep, monkeypatch, words, threads):
    used, begin = [], Worker.begin
    monkeypatch.setattr(Worker, "begin", lambda w, job: (used.append(w.threads), begin(w, job)))
    # Rows that do not fit end each trial before TensorFlow starts.
    status, document, _ = sweep("--over", words, "--set", "graph.inputs.x.shape=[3]")
    assert (status, used, len(document["trials"])) == (1, threads, 2)


@pytest.mark.skipif(sys.platform == "win32", reason="signals a process group")
@pytest.mark.parametrize("program", [["-m", "tfpipe"], ["-c", AS_ON_WINDOWS]], ids=["posix", "nt"])
def test_ctrl_c_lets_the_worker_save_and_end(lab, program):
    lab.write(SPEC)
    words = ["--over", f"{RATE}=1,2", "--set", "stages.pre.steps=100000000"]
    words += ["--set", "stages.pre.checkpoint_every=100"]
    command = [sys.executable, *program, "sweep", "spec.yaml", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        while process.poll() is None and not any(Path().glob("runs/*/*/.checkpoints/pre/*.npz")):
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        assert b"Traceback" not in process.communicate()[1]
    [record] = Path().glob("runs/*/*/run.json")
    assert (process.returncode, json.loads(record.read_text())["status"]) == (130, "interrupted")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--over", "stages.pre.steps=1,many"], "steps"),
        (["--over", "stages.pree.steps=1,2"], "no stage 'pree'"),
        (["--over", "seed.value"], "no values"),
        (["--over", "seed.value=1,1"], "given twice"),
        (["--over", "seed.value=1", "--set", "seed.value=2"], "given twice"),
        (["--over", "seed.value=1", "--metric", "test.los"], "no stage measures"),
        (["--over", "seed.value=1", "--metric", "test.out"], "lower or higher"),
        (["--over", "seed.value=1", "--jobs", "0"], "--jobs"),
    ],
)
def test_a_mistake_is_reported_once_and_nothing_runs(sweep, words, message):
    status, document, _ = sweep(*words)
    [diagnostic] = document["diagnostics"]
    assert (status, Path("runs").exists()) == (2, False)
    assert message in diagnostic["message"]


def test_values_are_yaml():
    values = [plain(override.value) for override in read_axis('a.b=[a,b],[c],"x,y",1e-3')]
    assert values == [["a", "b"], ["c"], "x,y", 0.001]


def test_seeds_are_averaged_and_a_setting_with_a_gap_comes_last(lab):
    axes = [read_axis(f"{RATE}=1,2,3"), read_axis("seed.value=0,1")]
    trials = trials_of(lab.write(SPEC), [], axes, None)
    outcomes = [
        Outcome({"test": {"status": "ran", "metrics": {"out": score}}})
        for score in (99, None, 1, 2, 3, 7)
    ]
    ranking = summary(trials, outcomes, goal_of(trials, "test.out", "max"))["ranking"]
    assert [(row["setting"][RATE], row["mean"]) for row in ranking] == [(3, 5), (2, 1.5), (1, None)]
    assert ranking[0]["std"] == pytest.approx(np.std([3, 7], ddof=1))


@pytest.mark.parametrize(
    ("expect", "flag", "goal"),
    [
        ({"rmse": ["> 0", "< 10"]}, None, ("rmse", "min")),
        ({"rmse": "> 0"}, None, ("rmse", "min")),
        ({"accuracy": "<= 1"}, None, ("accuracy", "max")),
        ({"gap": ["< 1", "<= 2"]}, None, ("gap", "min")),
        ({"gap": ["> 0", "< 1"]}, None, ("accuracy", "max")),
        ({"gap": ["> 0", "< 1"]}, "min", ("gap", "min")),
    ],
)
def test_the_name_tells_the_direction_before_a_one_sided_bound(lab, expect, flag, goal):
    metrics = dict.fromkeys(["accuracy", "gap", "rmse"], "w")
    stage = {"type": "evaluate", "metrics": metrics, "expect": expect}
    spec = {"graph": {"nodes": {"w": {"type": "Variable", "value": 1.0}}}, "stages": [stage]}
    trials = trials_of(lab.write(spec), [], [read_axis("seed.value=0,1")], None)
    found = goal_of(trials, None, flag)
    assert (found.metric, found.mode) == goal
    if expect.get("gap") == ["> 0", "< 1"]:
        with pytest.raises(InputError, match="does not tell"):
            goal_of(trials, "evaluate.gap", None)


def test_the_mode_that_a_train_stage_states_comes_before_the_name(lab):
    watch = "metrics: {neg_loss: -loss}, early_stopping: {metric: neg_loss, mode: max, patience: 1}"
    spec = SPEC.replace("name: tune,", f"name: tune, {watch},")
    trials = trials_of(lab.write(spec), [], [read_axis("seed.value=0,1")], None)
    assert goal_of(trials, "tune.neg_loss", None).mode == "max"

import json
import math
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from tfpipe import extras
from tfpipe.cli import main
from tfpipe.engine.sweep import schedule, worker
from tfpipe.engine.sweep.best import best_spec, check_target
from tfpipe.engine.sweep.grid import trials_of
from tfpipe.engine.sweep.hopeless import Cutoff
from tfpipe.engine.sweep.sampler import draw
from tfpipe.engine.sweep.space import Observation, read_dimension
from tfpipe.errors import InputError
from tfpipe.graph import load_plan
from tfpipe.spec import Override

SPEC = """
    seed: {threads: 2}
    params: {lr: 0.1, units: 2}
    data: {d: {values: {x: [1.0, 1.0]}}}
    graph:
      inputs: {x: {}}
      nodes:
        w: {type: Variable, value: 0.0}
        loss: square(w * x - 1)
    stages:
      - {name: pre, type: train, data: d, loss: loss, steps: 1,
         optimizer: {type: SGD, learning_rate: 0.25}}
      - {name: tune, type: train, data: d, loss: loss, steps: 8, validation: {data: d},
         optimizer: {type: SGD, learning_rate: $lr}}
      - {name: test, type: evaluate, data: d, metrics: [loss]}
"""
RATES = ["--search", "params.lr=log(1e-3,0.2)"]


class InProcess:
    """A worker that runs its job as it begins, with the TensorFlow that the tests have."""

    is_alive = True
    allowed = math.inf  # jobs, before the sweep is interrupted

    def __init__(self, threads, gpu):
        self.threads, self.gpu, self.pipe, self.messages = threads, gpu, self, []
        self.send = self.messages.append
        self.stop = self.join = lambda: None

    def begin(self, job):
        InProcess.allowed -= 1
        if InProcess.allowed < 0:
            raise KeyboardInterrupt
        self.send(worker._ended(job, self))

    def receive(self):
        return self.messages.pop(0)


@pytest.fixture
def sweep(lab, capsys):
    lab.write(SPEC)

    def call(*words):
        status = main(["sweep", "spec.yaml", "--json", *words])
        out, err = capsys.readouterr()
        return status, json.loads(out or "null"), err

    return call


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(schedule, "Worker", InProcess)
    monkeypatch.setattr(schedule, "wait", lambda pipes: pipes)
    monkeypatch.setattr(InProcess, "allowed", math.inf)


def rates(document):
    return [trial["values"]["params.lr"] for trial in document["trials"]]


def ran(document):
    stages = (pair for trial in document["trials"] for pair in trial["stages"].items())
    return Counter(name for name, stage in stages if stage["status"] == "ran")


def test_a_search_shares_stages_stops_the_hopeless_and_resumes(sweep, in_process, capsys):
    words = [*RATES, "--trials", "8", "--stop-hopeless", "--best", "out/best.yaml"]
    status, whole, _ = sweep(*words)
    finished = [trial for trial in whole["trials"] if trial["status"] == "succeeded"]
    assert (status, ran(whole)["pre"], len(set(rates(whole)))) == (0, 1, 8)
    for trial in finished:  # w is 0.5 after `pre`, and each step takes 2 lr of what is left
        expected = 0.25 * (1 - 2 * trial["values"]["params.lr"]) ** 16
        assert trial["score"] == pytest.approx(expected, rel=1e-2)
    assert main(["run", "out/best.yaml", "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    best = whole["trials"][rates(whole).index(max(rates(whole)))]
    assert record["id"] == Path(best["path"]).name

    Path("runs").rename("first")
    InProcess.allowed = 6
    assert sweep(*words)[0] == 130
    InProcess.allowed = math.inf
    status, resumed, _ = sweep(*words)
    assert (status, rates(resumed)) == (0, rates(whole))
    assert resumed["ranking"] == whole["ranking"]
    assert ran(resumed)["tune"] <= 2


def test_a_hopeless_trial_ends_early_and_can_be_finished(sweep, in_process, lab):
    status, document, err = sweep("--over", "params.lr=0.1,0.11,0.12,0.001,0.2", "--stop-hopeless")
    statuses = [trial["status"] for trial in document["trials"]]
    assert (status, statuses) == (0, [*["succeeded"] * 3, "stopped", "succeeded"])
    stop = {"stage": "tune", "metric": "val_loss", "step": 2, "steps": 8}
    assert document["trials"][3]["stopped"] == stop
    assert "stopped at step 2 of 8" in err
    assert "failed" not in err
    [trial] = sweep("--over", "params.lr=0.001")[1]["trials"]
    assert trial["score"] == pytest.approx(0.25 * 0.998**16, rel=1e-4)


def test_an_edit_of_the_spec_does_not_reach_a_sweep_that_has_begun(
    sweep, in_process, lab, monkeypatch
):
    def edit_and_begin(self, job, begin=InProcess.begin):
        lab.write(SPEC.replace("steps: 8", "steps: 1"))
        begin(self, job)

    monkeypatch.setattr(InProcess, "begin", edit_and_begin)
    _, document, _ = sweep(*RATES, "--trials", "2", "--best", "best.yaml")
    expected = [0.25 * (1 - 2 * rate) ** 16 for rate in rates(document)]
    assert [trial["score"] for trial in document["trials"]] == pytest.approx(expected, rel=1e-2)
    assert load_plan(Path("best.yaml")).spec.stages[1].steps == 8


def test_the_sweeps_own_process_leaves_gpu_memory_to_its_workers(lab, monkeypatch):
    """A source's function is called there, with TensorFlow started."""
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    Path("p.py").write_text(
        "import os\n"
        "def rows():\n"
        "    assert os.environ['TF_FORCE_GPU_ALLOW_GROWTH'] == 'true'\n"
        "    return [{'x': 1.0}]\n"
    )
    spec = SPEC.replace("values: {x: [1.0, 1.0]}", "python: rows") + "    plugins: [p.py]"
    assert len(trials_of(lab.write(spec), [], [], None)) == 1


def test_jobs_seeds_and_a_space_that_runs_out(sweep, in_process):
    words = ["--search", "params.lr=choice(0.1,0.2)", "--over", "seed.value=1,2", "--jobs", "2"]
    status, document, err = sweep(*words, "--trials", "9", "--best", "best.yaml")
    assert (status, sorted(rates(document))) == (0, [0.1, 0.1, 0.2, 0.2])
    assert "no setting is left" in err
    assert Path("best.yaml").read_text().splitlines()[2:] == [
        "extends: spec.yaml",
        "name: spec",
        "params: {lr: 0.2}",
    ]
    # The time is up at once, but what was drawn before is still ranked.
    assert rates(sweep(*words, "--minutes", "1e-9")[1]) == rates(document)
    [journal] = Path().glob("runs/spec/.searches/*")
    journal.write_text(journal.read_text().replace("1", "7"))
    _, document, err = sweep(*words, "--minutes", "1e-9")
    assert (len(document["trials"]), "is damaged" in err) == (2, True)


def test_values_that_do_not_go_together_are_left_out(sweep, in_process):
    words = ["--search", "params.lr=choice(3,2)", "--search", "params.units=choice(1,2)"]
    words += ["--set", "stages.pre.steps='${lr - units}'", "--until", "pre", "--trials", "4"]
    status, document, err = sweep(*words)
    assert (status, len(document["trials"]), err.count("is left out")) == (0, 3, 1)


def test_a_worker_whose_sweep_was_killed_lets_go_of_its_run(sweep, in_process, monkeypatch):
    dead = SimpleNamespace(is_alive=lambda: False)
    monkeypatch.setattr(worker.multiprocessing, "parent_process", lambda: dead)
    sweep("--over", "params.lr=0.1")
    [record] = Path().glob("runs/*/*/run.json")
    assert json.loads(record.read_text())["status"] == "interrupted"


def test_a_trial_that_fails_is_never_the_best(sweep, in_process):
    words = ["--over", "params.lr=0.01,0.2", "--best", "best.yaml"]
    status, document, err = sweep(*words, "--set", "stages.test.expect={loss: '> 1'}")
    assert (status, document["best"], Path("best.yaml").exists()) == (1, None, False)
    assert "best.yaml is not written" in err
    assert sweep(*words, "--set", "stages.test.expect={loss: '> 0.1'}")[0] == 1
    assert "lr: 0.01" in Path("best.yaml").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "nothing to sweep"),
        ("--search params.lr=log(1,2)", "no end"),
        ("--over params.lr=1 --trials 2", "only a search"),
        ("--search params.lr=log(1,2) --minutes nan", "--minutes is nan"),
        ("--search params.lr=1,2 --trials 2", "no range"),
        ("--search params.lr=lgo(1,2) --trials 2", "unknown range"),
        ("--search params.lr=log(0,2) --trials 2", "above 0"),
        ("--search params.lr=log(2,1) --trials 2", "not below"),
        ("--search params.lr=uniform(0,.inf) --trials 2", "must lie within"),
        ("--search params.lr=int(1,2.5) --trials 2", "two integers"),
        ("--search params.lr=choice() --trials 2", "no values"),
        ("--search params.rl=log(1,2) --trials 2", "'rl'"),
        ("--search stages.pre.steps=uniform(1,9) --trials 2", "steps"),
        ("--search seed.value=int(1,9) --trials 2", "seed"),
        ("--search params.lr=log(1,2) --over params.lr=1 --trials 2", "given twice"),
        ("--over params.lr=1 --stop-hopeless --until pre", "`validation`"),
        ("--over params.lr=1 --best spec.yaml", "which the sweep reads"),
        ("--over params.lr=1 --best spec.yaml/a.yaml", "not a folder"),
        ("--over params.lr=1 --best .", "would overwrite"),
    ],
)
def test_a_mistake_is_reported_and_nothing_runs(sweep, words, message):
    status, document, _ = sweep(*words.split())
    assert (status, Path("runs").exists()) == (2, False)
    assert message in document["diagnostics"][0]["message"]


def test_the_extra_is_named(sweep, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    assert "`search` extra" in sweep(*RATES, "--trials", "1")[1]["diagnostics"][0]["message"]


def test_draws_stay_in_range_and_close_in_on_the_best():
    ranges = ["log(1e-6,1)", "uniform(0.999,0.9999)", "int(1,3)", "choice([a],b)"]
    space = [read_dimension(f"a={text}") for text in ranges]
    seen = []
    for _ in range(30):
        rate, decay, depth, index = drawn = draw(space, seen, 0)
        assert 1e-6 <= rate <= 1
        assert 0.999 <= decay <= 0.9999
        assert (type(depth), depth in (1, 2, 3), index in (0, 1)) == (int, True, True)
        seen.append(Observation(drawn, False, abs(math.log10(rate) + 5)))
    assert sum(each.cost for each in seen[15:]) / 15 < 1.2  # at random, it is 13 / 6
    assert len({each.drawn[1] for each in seen}) > 20
    assert draw(space, [], 0) == seen[0].drawn != draw(space, [], 1)


@pytest.mark.parametrize(
    ("accuracies", "finished", "hopeless"),
    [
        ([0.68, 0.69], 3, True),
        ([0.7, 0.71], 3, False),  # behind the median of 0.8, but by less than 0.9 is ahead
        ([0.71, 0.1], 3, False),
        ([0.1, 0.21], 3, True),
        ([0.1, 0.22], 3, False),  # six more epochs at this pace would pass 0.9
        ([0.1, 0.4, 0.6, 0.61], 3, True),  # it has slowed down
        ([math.nan, 0.1], 3, False),
        ([math.nan, math.nan], 3, True),
        ([0.1], 3, False),
        ([0.1, 0.1], 2, False),
    ],
)
def test_what_is_hopeless(accuracies, finished, hopeless):
    curves = [[(epoch, -level) for epoch in range(1, 9)] for level in (0.9, 0.8, 0.2)]
    history = [{"step": 5 * n, "epoch": n, "val_a": a} for n, a in enumerate(accuracies, 1)]
    assert Cutoff("val_a", -1, curves[:finished]).is_hopeless(history, 40) == hopeless


LAYERED = """
    params: {units: 2, file: a.csv}
    data: {d: {path: $file}}
    graph:
      inputs: {x: {shape: [1]}}
      nodes:
        net: {in: x, layers: [{name: fc, type: Dense, units: $units}, {type: Dropout, rate: 0.1}]}
        loss: square(net)
    stages:
      - {type: train, data: d, loss: loss, steps: 1, optimizer: Adam, batch_size: 2}
"""


@pytest.mark.parametrize(
    ("change", "written"),
    [
        ("stages.train.optimizer.learning_rate=1e-5", "learning_rate: 1.0e-05"),
        ("stages.0.optimizer={type: SGD, momentum: 0.5}", "SGD"),
        ("stages.train.batch_size=null", "batch_size: null"),
        ("graph.nodes.net.layers.1.rate=0.3", "units: $units"),
        ("data.d.path=b.csv", "../b.csv"),
        ("params.file=b.csv", "../b.csv"),
        ("seed.value=3", "value: 3"),
    ],
)
def test_the_best_spec_is_short_and_means_the_same(lab, change, written):
    spec, file, overrides = lab.write(LAYERED), Path("out/best.yaml"), [Override.parse(change)]
    for name in ("a.csv", "b.csv"):
        Path(name).write_text("x\n1\n")
    file.write_text(text := best_spec(spec, overrides, file.parent, "why"))
    assert 'extends: "../spec.yaml"' in text
    assert written in text
    assert "inputs" not in text
    best, wanted = load_plan(file, ()).loaded, load_plan(spec, overrides).loaded
    assert best.resolved(Path()) == wanted.resolved(Path())


def test_only_an_unedited_best_that_is_no_base_is_replaced(lab):
    spec, file = lab.write(SPEC), Path("best.yaml")
    file.write_text(best_spec(spec, [Override.parse("params.lr=1")], Path(), "why"))
    check_target(file, spec)
    Path("child.yaml").write_text("extends: best.yaml\n")
    with pytest.raises(InputError, match="which the sweep reads"):
        check_target(file, Path("child.yaml"))
    file.write_text(file.read_text().replace("lr: 1", "lr: 2"))
    with pytest.raises(InputError, match="would overwrite"):
        check_target(file, spec)

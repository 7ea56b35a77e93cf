import copy
import json

import numpy as np
import pytest
import yaml

import tfpipe
from tfpipe.runs.cache import stage_keys

SPEC = """
    name: tiny
    seed: {value: 0, threads: 2}
    plugins: [mine.py]
    data:
      d: {path: data.npz, split: {train: 0.75, test: 0.25}}
      other: {values: {x: [[1, 2]]}}
    graph:
      inputs: {x: {shape: [2]}, y: {}}
      placeholders: {gain: 1.0}
      nodes:
        body:
          in: x
          layers:
            - {name: scale, type: Normalization}
            - {name: fc, type: Dense, units: 2, activation: tanh}
            - {name: drop, type: Dropout, rate: 0.25}
        w: {type: Variable, value: [1, 2], bounds: [0, 5]}
        side: w * 2
        out: gain * (body @ w)
        loss: square(out - y)
    stages:
      - {name: pre, type: train, data: d.train, loss: loss, steps: 3, batch_size: 2,
         optimizer: {type: SGD, learning_rate: 0.1}}
      - {name: tune, type: train, data: d.train, loss: loss, steps: 2, hold: [side],
         optimizer: {type: SGD, learning_rate: 0.1}}
      - {name: reset, type: assign, updates: [{w: 4 * w}]}
      - {name: test, type: evaluate, data: d.test, metrics: {score: doubled(loss)}}
      - {name: guess, type: predict, data: other, outputs: [out], feed: {gain: 2}}
"""
STAGES = ["pre", "tune", "reset", "test", "guess"]


@pytest.fixture
def spec(lab):
    random = np.random.default_rng(0)
    lab.arrays(x=random.normal(size=(8, 2)), y=random.normal(size=8))
    (lab.folder / "mine.py").write_text("def doubled(x): return 2 * x")
    return yaml.safe_load(SPEC)


def run(lab, spec, overrides=None, **options):
    return tfpipe.run(lab.write(spec), overrides, **options)


def ran(run):
    return {s["name"]: s.get("ran_because") for s in run.record["stages"] if s["status"] == "ran"}


def results(run):
    files = {p.relative_to(run.path): p.read_bytes() for p in run.path.glob("*/*.[nc][ps][zv]")}
    own = ("status", "seconds", "ran_because")
    return files, [{k: v for k, v in s.items() if k not in own} for s in run.record["stages"]]


def test_only_what_depends_on_a_change_runs_again_and_says_why(lab, spec, monkeypatch):
    run(lab, spec)
    assert ran(run(lab, f"    # a comment, and the keys in another order{SPEC}")) == {}
    unused = {"graph.nodes.unused": "x + 1", "stages.pre.checkpoint_every": 1}
    assert ran(run(lab, spec, unused)) == {}
    assert ran(run(lab, spec, {"stages.guess.feed.gain": 3})) == {"guess": "its settings changed"}

    (lab.folder / "mine.py").write_text("def doubled(x): return x + x")
    assert ran(run(lab, spec)) == {"test": "a plugin changed"}
    later = dict.fromkeys(STAGES[2:], "it starts from other weights")
    assert ran(run(lab, spec, {"stages.tune.steps": 1})) == {
        "tune": "its settings changed",
        **later,
    }
    assert ran(run(lab, spec, {"seed.value": 1})) == dict.fromkeys(
        STAGES, "the seed policy changed"
    )

    lab.arrays(x=np.load("data.npz")["x"], y=np.zeros(8))
    assert ran(run(lab, spec))["pre"] == "its data changed"
    monkeypatch.setattr(stage_keys, "version_of", lambda package: "99")
    assert "version of TensorFlow" in ran(run(lab, spec))["pre"]


def edits(value, path=()):
    """Each number, and each of some words, changed on its own."""
    words = {"tanh": "relu", "w * 2": "body.fc.bias", "d.test": "d.train", "SGD": "Adam"}
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            if key not in ("threads", "shape", "split", "units"):
                yield from edits(value[key], (*path, key))
    elif isinstance(value, int | float) or value in words:
        yield path, words.get(value) or (value + 1 if isinstance(value, int) else value / 2)


def test_after_any_one_edit_a_run_with_reuse_equals_a_fresh_one(lab, spec):
    base = results(run(lab, spec))
    more = [
        (("seed", "split"), 3),
        (("graph", "nodes", "body", "seed"), 4),
        (("graph", "nodes", "body", "training"), False),
    ]
    changed = compared = 0
    for (*parents, last), value in [*edits(spec), *more]:
        holder = edited = copy.deepcopy(spec)
        for key in parents:
            holder = holder[key]
        holder[last] = value
        reusing = run(lab, edited)
        changed += results(reusing) != base
        if list(ran(reusing)) != STAGES:  # or it is a fresh run itself
            fresh = run(lab, edited, out="fresh", fresh=True)
            assert results(reusing) == results(fresh), (*parents, last)
            compared += 1
    assert changed >= 18 and compared >= 8


def test_a_fully_reused_run_does_not_import_tensorflow(lab, spec):
    run(lab, spec)
    model = """if True:
        import json, sys, tfpipe
        record = tfpipe.run("spec.yaml", {"stages.guess.skip": True}).record
        print(json.dumps([[s["status"] for s in record["stages"]], "tensorflow" in sys.modules]))
    """
    done = lab.python("-c", model)
    assert json.loads(done.stdout) == [["reused"] * 4 + ["skipped"], False], done.stderr


def test_a_changed_file_is_not_reused(lab, spec):
    first = run(lab, spec)
    before = results(first)
    (first.path / "tune/weights.npz").write_bytes((first.path / "pre/weights.npz").read_bytes())
    with pytest.warns(UserWarning, match="moved to .*weights.changed-1.npz"):
        again = run(lab, spec)
    assert ran(again) == {"tune": "its files were changed"}
    (first.path / "tune/weights.changed-1.npz").unlink()
    assert results(again) == before


def test_fresh_reuses_nothing_and_out_reuses_only_its_own_folder(lab, spec):
    run(lab, spec)
    assert list(ran(run(lab, spec, fresh=True))) == list(ran(run(lab, spec, out="out"))) == STAGES
    assert ran(run(lab, spec, out="out")) == {}


def test_a_failed_stage_is_not_reused_and_a_mistake_is_still_found(lab, spec):
    for _ in range(2):
        with pytest.raises(tfpipe.TfpipeError, match="loss is nan"):
            run(lab, spec, {"stages.tune.loss": "log(-loss)"})
    run(lab, spec)
    with pytest.raises(tfpipe.TfpipeError, match="cannot be applied"):
        run(lab, spec, {"graph.nodes.unused": "x + [1, 2, 3]"})

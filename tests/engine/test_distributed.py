"""Each case starts TensorFlow anew, since devices and workers are fixed when it starts."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.distribute.cluster import Cluster, read_cluster
from tfpipe.cli import main
from tfpipe.runs.reader import open_run

# 33 rows in batches of 8 leave one row for the last, so some replica's share is empty. `fixed` is
# cached.
SPEC = """
    seed: {value: 3, threads: 2}
    data: {rows: {path: data.npz, stream: true}}
    graph:
      inputs: {x: {shape: [4]}, y: {dtype: int32}, w: {}, word: {dtype: string}}
      nodes:
        fixed: {type: Dense, units: 5, in: x}
        hidden: {type: Dense, units: 6, in: fixed, kernel_regularizer: l2, activity_regularizer: l2}
        norm: {type: BatchNormalization, in: hidden, momentum: 0.5}
        logits: {type: Dense, units: 2, in: tanh(norm) - max(hidden) / 4}
        loss: sparse_categorical_crossentropy(y, logits, from_logits=true)
        auc: {type: AUC, in: [y, "softmax(logits)[:, 1]"]}
        level: {type: Variable, value: 0.0, trainable: false}
    stages:
      - type: train
        data: rows
        loss: loss
        sample_weight: w
        metrics: [auc]
        updates: [{level: 'level / 2 + max(fixed) + sum(w * (word == "né")) / 8'}]
        freeze: [fixed]
        optimizer: {type: SGD, learning_rate: 0.05, momentum: 0.5}
        batch_size: 8
        epochs: 3
        checkpoint_every: 4
"""

# A weight falls once for each replica whose one row keeps it.
MASKS = """
    runtime: {distribute: mirrored, replicas: 3}
    plugins: [mine.py]
    seed: {value: 3, threads: 2}
    data: {rows: {path: ones.npz}}
    graph:
      inputs: {x: {shape: [64]}}
      nodes:
        drop: {type: Dropout, rate: 0.5, in: x}
        out: {type: Dense, units: 1, in: drop, kernel_initializer: zeros}
        loss: out / 64 + 0 * centred
        centred: {type: Centre, in: plain}
        plain: {type: Double, in: x}
    stages:
      - {type: train, data: rows, loss: loss, optimizer: {type: SGD, learning_rate: 96}, steps: 1}
"""

PLUGIN = """
import keras

class Centre(keras.layers.Layer):
    def call(self, x):
        return x - keras.ops.mean(x, axis=0)

class Double(keras.layers.Layer):
    def call(self, x):
        return 2 * x

class Peak(keras.regularizers.Regularizer):
    def __call__(self, x):
        return keras.ops.max(x)

def standardized(x):
    return (x - keras.ops.mean(x, axis=0)) / (1 + keras.ops.var(x, axis=0))
"""

# Each term combines examples in its own way, and has variables of its own to show a fault.
COMBINING = """
    seed: {value: 3, threads: 2}
    plugins: [mine.py]
    data: {rows: {path: data.npz}}
    graph:
      inputs: {x: {shape: [4]}, y: {dtype: int32}, w: {}, word: {dtype: string}}
      nodes:
        a: {in: x, layers: [{type: BatchNormalization, renorm: true, momentum: 0.5}]}
        b: {type: Dense, units: 2, in: x}
        c: {type: Dense, units: 2, in: x, activity_regularizer: Peak}
        d: {type: Dense, units: 2, in: x + random_normal(shape(x))}
        letters: {type: TextVectorization, in: word, split: character}
        e: {type: Embedding, in: letters, output_dim: 2, mask_zero: true}
        pooled: {type: GlobalAveragePooling1D, in: e - mean(e)}
        over_rows: {type: Softmax, in: standardized(b), axis: 0}
        contrast: >-
          sparse_categorical_crossentropy(arange(shape(x)[0]), a @ transpose(x), from_logits=true)
        steep: sum(square(grad(sum(tanh(c)), c.kernel))) / 99 + mean(square(grad(max(c), x)))
        chosen: sum(square(d[y == 1])) / shape(x)[0]
    stages:
      - type: train
        data: rows
        steps: 6
        batch_size: 8
        alternate:
          - name: scalar
            loss: mean(contrast) + steep + chosen + mean(square(pooled - 1))
            optimizer: SGD
          - name: weighted
            loss: over_rows[:, 0]
            sample_weight: w / mean(w)
            optimizer: SGD
            every: 2
"""

MIRRORED = """
import tfpipe
from tfpipe.cli import main
for spec, count, out in (("spec", 3, "first"), ("spec", 3, "second"), ("combining", 2, "combined")):
    runtime = {"runtime.distribute": "mirrored", "runtime.replicas": count}
    tfpipe.run(f"{spec}.yaml", runtime, out=out)
raise SystemExit(main(["run", "masks.yaml", "--out", "masks"]))
"""

WORKER = """
import os, signal, sys
from tfpipe.backend.runtime.startup import import_tensorflow
from tfpipe.cli import main
import_tensorflow()
from tfpipe.backend.training import feeding
from tfpipe.stages.train import resume as resuming, stage as train

def note_progress(self, original=resuming.Resumer.note_progress):
    original(self)
    if self._trainer.done > 8:
        os.kill(os.getpid(), signal.SIGKILL)

def gather(self, number, original=feeding._Streamed._gather):
    chunk = original(self, number)
    os.write(2, f"worker {sys.argv[1]} read {len(chunk['w'])} rows\\n".encode())
    return chunk

feeding._Streamed._gather = gather
if sys.argv[1] == "1":
    train.SECONDS_A_CALL = 0  # its clock disagrees with the chief's
    if sys.argv[2] == "dies":
        resuming.Resumer.note_progress = note_progress
command = ["run", "../spec.yaml", "--set", "runtime.distribute=multi_worker", "--out"]
raise SystemExit(max(main([*command, out]) for out in sys.argv[3:]))
"""

LAUNCHER = """
import json, os, subprocess, sys
cluster = {"worker": ["127.0.0.1:2222", "127.0.0.1:2223"]}
workers = []
for index in (0, 1):
    config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
    os.makedirs(f"disk{index}", exist_ok=True)
    workers.append(subprocess.Popen(
        [sys.executable, "../worker.py", str(index), *sys.argv[1:]],
        cwd=f"disk{index}", env=os.environ | {"TF_CONFIG": config}, stdout=sys.stderr,
    ))
try:
    print(json.dumps([worker.wait(int(os.environ.get("PATIENCE", 180))) for worker in workers]))
finally:
    for worker in workers:
        worker.kill()
"""


@pytest.fixture
def alone(lab):
    random = np.random.default_rng(0)
    x, w = random.normal(size=(33, 4)), random.uniform(0.5, 2, 33)
    y, word = (x[:, 0] > x[:, 1]).astype("i4"), random.choice(["né", "a", "ab", "banana"], 33)
    lab.arrays(x=x.astype("f4"), y=y, w=w.astype("f4"), word=word)
    return lab.run(SPEC, {"runtime.cache": False})


@pytest.fixture
def isolated():
    """Workers listen on all interfaces, so they run only where there is none but loopback."""
    prefix = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("a network namespace with only loopback cannot be made here")
    return prefix


def weights_of(run):
    return run / "train" / "weights.npz"


def record_of(run):
    return json.loads((run / "run.json").read_text())["stages"][0]


def assert_like(alone, run):
    found = np.load(weights_of(run))
    for name in alone.moved():
        expected = alone.weights()[name]
        np.testing.assert_allclose(found[name], expected, atol=1e-5, rtol=0, err_msg=name)
    assert record_of(run)["metrics"] == pytest.approx(alone.metrics("train"), abs=1e-5)


def assert_cached_and_like(alone, run):
    assert {"norm.moving_variance", "hidden.kernel", "level"} <= alone.moved()
    assert_like(alone, run)
    assert open_run(run).manifest("train")["description"]["cache"]["nodes"] == ["fixed"]
    assert "fixed.kernel" in record_of(run)["frozen"]
    kernel = np.load(weights_of(run))["fixed.kernel"]
    assert kernel.tobytes() == alone.weights("build")["fixed.kernel"].tobytes()


def test_mirrored_devices_train_as_one_does(lab, alone):
    lab.arrays("ones.npz", x=np.ones((3, 64), "f4"))
    (lab.folder / "mine.py").write_text(PLUGIN)
    lab.write(MASKS, "masks.yaml")
    lab.write(COMBINING, "combining.yaml")
    done = lab.python("-c", MIRRORED)
    assert done.returncode == 0, done.stderr

    first, second = lab.folder / "first", lab.folder / "second"
    assert_cached_and_like(alone, first)
    assert record_of(first)["replicas"] == 3
    assert "3 share each batch" in done.stdout
    assert weights_of(first).read_bytes() == weights_of(second).read_bytes()

    combined = lab.run(COMBINING)
    assert {name.partition(".")[0] for name in combined.moved()} == set("abcde")
    assert_like(combined, lab.folder / "combined")

    kept = -np.load(weights_of(lab.folder / "masks"))["out.kernel"]
    assert set(kept.round(4).ravel()) == {0, 1, 2, 3}  # one mask for all would give 0 and 3
    assert re.findall(r"'(\w+)' seems to combine examples", done.stderr) == ["centred"]


def test_two_workers_train_as_one_process_does_and_resume(lab, alone, isolated):
    (lab.folder / "worker.py").write_text(WORKER)

    def launch(*arguments):
        command = [*isolated, sys.executable, "-c", LAUNCHER, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    codes, said = launch("dies", "resumed")
    assert codes == [1, -9], said
    assert "another worker has stopped" in said
    assert "Traceback" not in said
    codes, said = launch("lives", "resumed", "whole", "whole")
    assert codes == [0, 0], said

    resumed, whole = (lab.folder / "disk0" / name for name in ("resumed", "whole"))
    assert_cached_and_like(alone, resumed)
    # Half of four batches, and the last row, which for the second worker only stands in.
    assert set(re.findall(r"worker (\d) read (\d+) rows", said)) == {("0", "17"), ("1", "17")}
    assert record_of(resumed)["resumed_from_step"] == 8
    assert record_of(resumed)["replicas"] == 2
    assert record_of(whole)["status"] == "reused"
    assert weights_of(resumed).read_bytes() == weights_of(whole).read_bytes()
    assert not any((lab.folder / "disk1").iterdir())


def config(cluster, kind="worker", index=0):
    return json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})


def test_ctrl_c_ends_a_worker_that_waits_for_the_others(lab, alone, isolated, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", config({"worker": ["127.0.0.1:2222", "127.0.0.1:2223"]}))
    run = ["run", lab.write(SPEC), "--set", "runtime.distribute=multi_worker"]
    with subprocess.Popen(
        [*isolated, sys.executable, "-m", "tfpipe", *run],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # a background job has none
    ) as worker:
        try:
            assert any("waiting for the workers 127.0.0.1:2222" in line for line in worker.stderr)
            time.sleep(1)  # until it is inside TensorFlow
            worker.send_signal(signal.SIGINT)
            assert worker.wait(30) == -signal.SIGINT
        finally:
            worker.kill()


@pytest.mark.parametrize(
    ("how", "replicas", "compiled"),
    [
        ("mirrored", "1, so no batch is shared", "with XLA"),
        ("multi_worker", "TF_CONFIG", "without"),
    ],
)
def test_plan_tells_the_replicas(lab, capsys, how, replicas, compiled):
    lab.arrays(x=np.ones((8, 1), "f4"))
    spec = lab.write(f"""
        runtime: {{distribute: {how}}}
        data: {{rows: {{path: data.npz}}}}
        graph: {{inputs: {{x: {{shape: [1]}}}}, nodes: {{out: {{type: Dense, units: 1, in: x}}}}}}
        stages: [{{type: train, data: rows, loss: out, optimizer: SGD, steps: 100000}}]
    """)
    assert main(["plan", str(spec)]) == 0
    shown = capsys.readouterr().out
    assert re.search(f"replicas .*{replicas}", shown)
    assert re.search(f"compiled +{compiled}", shown)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not set"),
        ("{", "not JSON"),
        ("[]", "not an object"),
        (config({"ps": ["a:1"]}), "the job 'ps'"),
        (config({"worker": ["a:1"]}, "evaluator"), "the chief evaluates"),
        (config({"worker": ["a"]}), "HOST:PORT"),
        (config({"worker": ["a:1", "a:1"]}), "twice"),
        (config({"worker": ["a:1"]}, index=1), "its `task`"),
    ],
)
def test_a_wrong_tf_config_is_refused(lab, monkeypatch, text, cause):
    monkeypatch.setenv("TF_CONFIG", text)
    monkeypatch.setattr("tfpipe.engine.workers.start", pytest.fail)  # so that none can listen
    lab.arrays(x=np.ones((2, 4), "f4"), y=np.ones(2, "i4"), w=np.ones(2, "f4"))
    assert cause in lab.error(SPEC, {"runtime.distribute": "multi_worker"}).message


def test_an_evaluator_and_a_quoted_index_are_read_as_tensorflow_does(monkeypatch):
    jobs = {"worker": ["a:1", "b:1"], "evaluator": ["c:1"]}
    monkeypatch.setenv("TF_CONFIG", config(jobs, index="1"))
    rank = tf.distribute.cluster_resolver.TFConfigClusterResolver().task_id
    assert read_cluster(None) == Cluster(("a:1", "b:1"), rank)


def test_a_chief_comes_before_the_workers(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", config({"worker": ["a:1", "b:1"], "chief": ["c:1"]}))
    assert read_cluster(None) == Cluster(("c:1", "a:1", "b:1"), rank=1)

import errno
import json
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import tfpipe
from tfpipe.backend.training.trainer import Trainer
from tfpipe.runs.folder import locked

SPEC = """
    seed: {value: 3, threads: 2}
    data: {d: {path: data.npz, split: {train: 0.8, val: 0.2}}}
    graph:
      inputs: {x: {shape: [4]}, y: {}}
      placeholders: {noise: 0.0}
      nodes:
        net:
          in: x + noise * random_normal(shape(x))
          layers:
            - {type: Dense, units: 8}
            - BatchNormalization
            - {type: Dropout, rate: 0.3}
            - {type: Dense, units: 1, activation: sigmoid}
        auc: {type: AUC, in: [y, net]}
    stages:
      - type: train
        data: d.train
        validation: {data: d.val, every: 3}
        loss: binary_crossentropy(y, net)
        metrics: [auc]
        feed: {noise: {from: 0.5, to: 0}}
        optimizer: {type: AdamW, learning_rate: 0.3, use_ema: true, gradient_accumulation_steps: 2}
        reduce_on_plateau: {patience: 1, factor: 0.5}
        early_stopping: {patience: 1000}
        batch_size: 6
        steps: 30
        checkpoint_every: 4
"""


@pytest.fixture
def spec(lab):
    values = np.random.default_rng(0)
    lab.arrays(x=values.normal(size=(35, 4)), y=values.integers(2, size=35))
    return SPEC


def results(folder):
    [stage] = json.loads((folder / "run.json").read_text())["stages"]
    return stage["metrics"], [
        (folder / "train" / n).read_bytes() for n in ("weights.npz", "history.csv")
    ]


def stopped(lab, spec, monkeypatch, step, error, overrides=None):
    """Raises `error` just after a step, before the stage has taken note of it."""
    advance = Trainer.advance

    def failing(trainer, most):
        advance(trainer, 1)
        if trainer.done == step:
            raise error

    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(Trainer, "advance", failing)
        lab.run(spec, overrides, out="out")


@pytest.mark.parametrize("overrides", [{}, {"data.d.stream": True}])
def test_a_resumed_run_has_the_bytes_of_one_that_never_stopped(lab, spec, monkeypatch, overrides):
    whole = lab.run(spec, {"stages.train.checkpoint_every": None})
    stopped(lab, spec, monkeypatch, 8, KeyboardInterrupt, overrides)
    assert json.loads((lab.folder / "out/run.json").read_text())["status"] == "interrupted"
    stopped(lab, spec, monkeypatch, 24, KeyboardInterrupt, overrides)

    resumed = lab.run(spec, overrides, out="out")
    assert resumed.stage("train")["resumed_from_step"] == 23
    assert results(resumed.path) == results(whole.path)
    assert not (resumed.path / ".checkpoints").exists()


def test_a_damaged_checkpoint_falls_back_to_the_one_before(lab, spec, monkeypatch):
    stopped(lab, spec, monkeypatch, 18, SystemExit)
    saved = sorted((lab.folder / "out/.checkpoints/train").iterdir())
    assert [path.stem.partition("-")[2] for path in saved] == ["12", "16"]
    content = bytearray(saved[1].read_bytes())
    content[content.index(b"\n", content.index(b"state/2.npy")) + 3] ^= 1
    saved[1].write_bytes(content)

    resumed = lab.run(spec, out="out")
    assert resumed.stage("train")["resumed_from_step"] == 12
    assert results(resumed.path) == results(lab.run(spec).path)


SMALL = """
    seed: {threads: 2}
    graph: {nodes: {w: {type: Variable, value: 1}}}
    stages: [{type: train, loss: square(w), optimizer: Adam, steps: 9, checkpoint_every: 2}]
"""


def test_another_stage_or_fresh_does_not_take_the_checkpoint(lab, monkeypatch):
    stopped(lab, SMALL, monkeypatch, 5, SystemExit)
    assert (
        lab.run(SMALL, {"stages.train.steps": 8}, out="out").stage("train")["resumed_from_step"]
        == 0
    )
    stopped(lab, SMALL, monkeypatch, 5, SystemExit)
    assert (
        tfpipe.run("spec.yaml", out="out", fresh=True).record["stages"][0]["resumed_from_step"] == 0
    )


def test_a_full_disk_keeps_the_last_checkpoint(lab, monkeypatch):
    stopped(lab, SMALL, monkeypatch, 5, SystemExit)

    def full(*arguments, **keywords):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(tfpipe.TfpipeError, match="No space left"):
        patch.setattr("tfpipe.runs.artifacts.npz.write_arrays", full)
        lab.run(SMALL, out="out")
    assert lab.run(SMALL, out="out").stage("train")["resumed_from_step"] == 4


def test_a_folder_in_use_is_refused(lab):
    out = lab.run(SMALL).path
    with locked(out), pytest.raises(tfpipe.TfpipeError, match="another process is running"):
        lab.run(SMALL, out=out)


def test_killed_again_and_again_it_ends_with_the_same_bytes(lab, spec):
    spec = "    runtime: {jit: false}" + spec  # or each of the five processes would compile it
    spec = spec.replace("steps: 30", "steps: 2501").replace("every: 3}", "every: 500}")
    spec = spec.replace("checkpoint_every: 4", "checkpoint_every: 71")
    whole = lab.run(spec, {"stages.train.checkpoint_every": None})
    lab.write(spec)
    checkpoints, moments = lab.folder / "out/.checkpoints/train", random.Random(7)

    for ending, status in [(signal.SIGKILL, -9), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]:
        before = set(checkpoints.glob("*.npz"))
        command = [sys.executable, "-m", "tfpipe", "run", "spec.yaml", "--out", "out"]
        with subprocess.Popen(
            command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        ) as process:
            while not set(checkpoints.glob("*.npz")) - before:
                assert process.poll() is None
                time.sleep(0.005)
            time.sleep(moments.uniform(0, 0.1))
            os.kill(process.pid, ending)
        assert process.returncode == status

    resumed = lab.run(spec, out="out")
    assert resumed.stage("train")["resumed_from_step"] >= 3 * 71
    assert results(resumed.path) == results(whole.path)

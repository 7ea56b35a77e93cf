import json

import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.lowering import inference
from tfpipe.backend.optimizers import fused
from tfpipe.backend.training.cache import feature_cache
from tfpipe.cli import main
from tfpipe.data.rows import Rows

SPEC = """
data: {d: {path: data.npz}}
graph:
  inputs: {x: {shape: [64]}, y: {}}
  nodes:
    base:
      in: x
      layers:
        - {type: Dense, units: 256, activation: tanh}
        - {type: Dense, units: 64, activation: tanh}
    hidden:
      in: base
      layers:
        - {type: Dense, units: 4}
        - {type: BatchNormalization}
        - {type: Dropout, rate: 0.5}
    head: {type: Dense, in: hidden, units: 1}
    loss: square(head[:, 0] - y)
stages:
  - {type: train, data: d, loss: loss, optimizer: Adam, epochs: 4, batch_size: 8, freeze: [base]}
  - {type: evaluate, data: d, metrics: [loss]}
  - {type: predict, data: d, outputs: [head]}
"""


@pytest.fixture
def check(lab, capsys):
    rng = np.random.default_rng(0)
    lab.arrays(x=rng.normal(size=(43, 64)), y=rng.normal(size=43))

    def run(*flags):
        status = main(["check", str(lab.write(SPEC)), "--json", *flags])
        out, err = capsys.readouterr()
        return status, json.loads(out)["stages"], err

    return run


def test_a_sound_spec_agrees_and_nothing_is_written(lab, check):
    """The bias before the batch normalization moves by rounding alone, which is no difference."""
    status, (train, evaluate, predict), err = check()
    assert status == 0
    assert train["compared"] == ["the cache", "the fused update"]
    assert (train["rows"], train["steps"]) == (19, 6)
    assert evaluate["compared"] == predict["compared"] == ["batches of 43 and of 7"]
    assert "all agree: 3 stages compared" in err
    assert {path.name for path in lab.folder.iterdir()} == {"data.npz", "spec.yaml"}


def test_a_broken_cache_is_named_by_its_node(check, monkeypatch):
    keep = feature_cache.FeatureCache._keep
    monkeypatch.setattr(
        feature_cache.FeatureCache, "_keep", lambda *given: keep(*given[:-1], given[-1][::-1])
    )
    status, (train, *_), err = check()
    assert status == 1
    found = train["difference"]
    assert (found["kind"], found["name"]) == ("node", "base")
    assert found["avoided_by"] == ["runtime.cache=false"]
    assert "spec.yaml:5:5: error: in 'train', the node 'base' differs from the plain path" in err
    assert check("--set", "runtime.cache=false")[0] == 0


def test_a_broken_fused_update_is_named_by_its_variable(check, monkeypatch):
    settings = fused._adam_arguments

    def one_step_late(optimizer, count, dtype):
        return settings(optimizer, count + 1, dtype)

    monkeypatch.setattr(fused, "_adam_arguments", one_step_late)
    status, (train, *_), err = check()
    assert status == 1
    found = train["difference"]
    assert (found["name"], found["step"]) == ("hidden.dense_1.kernel", 1)
    assert "--set runtime.fused_update=false" in err
    assert check("--set", "runtime.fused_update=false")[0] == 0


def test_a_result_that_follows_the_batch_size_is_caught(check, monkeypatch):
    add = inference._Mean.add
    monkeypatch.setattr(inference._Mean, "add", lambda self, values: add(self, values[:3]))
    status, (_, evaluate, predict), err = check()
    assert status == 1
    assert evaluate["difference"]["avoided_by"] == ["stages.evaluate.batch_size=all"]
    assert predict["difference"] is None
    assert "the metric 'loss' depends on the batch size" in err


def test_a_loss_that_diverges_points_to_no_file(tmp_path, capsys):
    (spec := tmp_path / "wild.yaml").write_text(
        "version: 1\n"
        "data: {d: {values: {x: [1.0e+30, 3]}}}\n"
        "graph: {inputs: {x: {}}, nodes: {a: {type: Variable, value: 1}}}\n"
        "stages: [{type: train, data: d, loss: square(a * x), optimizer: SGD, steps: 3}]\n"
    )
    assert main(["check", str(spec)]) == 1
    message = capsys.readouterr().err
    assert "loss is inf" in message
    assert "weights.npz" not in message


def test_tf32_is_off_while_the_paths_are_compared(lab, monkeypatch):
    seen, take = set(), Rows.take

    def taking(*arguments):
        seen.add(tf.config.experimental.tensor_float_32_execution_enabled())
        return take(*arguments)

    monkeypatch.setattr(Rows, "take", taking)
    spec = """
        data: {d: {values: {x: [1.0, 2.0]}}}
        graph: {inputs: {x: {}}, nodes: {w: {type: Variable, value: 1.0}}}
        stages:
          - {type: train, data: d, loss: w * x, optimizer: SGD, steps: 1}
          - {type: predict, data: d, outputs: [x]}
    """
    assert main(["check", str(lab.write(spec))]) == 0
    assert seen == {False}
    assert tf.config.experimental.tensor_float_32_execution_enabled()

"""A turn with its own `data`, and an assign stage with `data`."""

import numpy as np
import pytest

from tfpipe.backend.training.trainer import Trainer
from tfpipe.cli.dispatch import main

TURNS = """
data:
  labelled: {values: {x: [1, 2, 3, 4], y: [2, 4, 6, 8]}}
  other: {values: {x: [10, 20, 30, 40, 50], word: [a, b, b, c, b]}}
graph:
  inputs: {x: {}, y: {}, word: {dtype: string}}
  nodes:
    a: {type: Variable, value: 0}
    b: {type: Variable, value: 0}
    index: {type: StringLookup, in: word}
stages:
  - type: train
    data: labelled
    validation: labelled
    batch_size: 2
    steps: 8
    alternate:
      - name: own
        data: other
        loss: b / 2 * b - b * x
        optimizer: {type: SGD, learning_rate: 0.5}
      - {name: shared, loss: -a * x * y, optimizer: {type: SGD, learning_rate: 1}}
"""
IN_ORDER = TURNS.replace("steps: 8", "steps: 8\n    shuffle: false")


@pytest.mark.parametrize(("every", "jit"), [(1, False), (3, True)])
def test_a_turn_goes_round_its_own_rows(lab, every, jit):
    spec = IN_ORDER.replace("data: other", f"data: other\n        every: {every}")
    run, b = lab.run(spec, {"runtime.jit": jit}), 0
    for batch in np.resize([10, 20, 30, 40, 50], (-(-8 // every), 2)):
        b -= 0.5 * (b - batch.mean())
    assert run.weights()["b"] == pytest.approx(b)
    assert run.weights()["a"] == 4 * (5 + 25)
    assert set(run.metrics("train")) == {"own_loss", "shared_loss", "val_shared_loss"}


def test_its_rows_adapt_layers_and_count_in_reuse(lab):
    spec = IN_ORDER.replace("b * x", "b * x * index").replace("    data: labelled\n", "")
    spec = spec.replace("    validation: labelled\n", "").replace("shared,", "two, data: labelled,")
    first = lab.run(spec, out=lab.folder / "out")
    assert first.weights()["index.vocabulary"].tolist()[:2] == ["[UNK]", "b"]
    second = lab.run(spec.replace("6, 8]", "6, 10]"), out=lab.folder / "out")
    assert second.weights()["a"] == 4 * (5 + 29)


def test_it_is_shuffled_and_resumes_to_the_same_bytes(lab, monkeypatch):
    whole, advance = lab.run(TURNS), Trainer.advance

    def interrupted(self, most):
        if self.done == 3:
            raise KeyboardInterrupt
        advance(self, 1)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "advance", interrupted)
        lab.run(TURNS, out=lab.folder / "out")
    resumed = lab.run(TURNS, out=lab.folder / "out")
    assert resumed.stage("train")["resumed_from_step"] == 3
    assert resumed.weights()["b"].tobytes() == whole.weights()["b"].tobytes()
    assert lab.run(TURNS, {"seed": 1}).weights()["b"] != whole.weights()["b"]


def test_check_passes_with_a_frozen_layer_that_both_turns_read(lab, capsys):
    layers = "{in: 'x[:, null]', layers: [{type: Dense, units: 256}, {type: Dense, units: 256}]}"
    spec = TURNS.replace("  nodes:", f"  nodes:\n    base: {layers}\n    feature: base[:, 0]")
    spec = spec.replace("* x", "* feature").replace("steps: 8", "steps: 8\n    freeze: [base]")
    assert main(["check", str(lab.write(spec))]) == 0
    assert "the cache" in "".join(capsys.readouterr())


def test_the_stages_data_must_be_read(lab):
    assert "none reads" in lab.error(TURNS.replace("shared,", "shared, data: other,")).message


ASSIGN = """
data: {rows: {path: data.npz}}
graph:
  inputs: {x: {}}
  nodes:
    centre: {type: Variable, value: 0}
    limit: {type: Variable, value: 0}
    errors: {type: Variable, value: 0, shape: [7]}
stages:
  - type: assign
    data: rows
    batch_size: SIZE
    updates:
      - {centre: mean(x)}
      - {limit: "quantile(abs(x - centre), 0.9)", errors: x - centre, centre: 0}
"""


def test_an_assign_stage_computes_over_all_rows_whatever_the_batch_size(lab):
    x = np.random.default_rng(0).normal(size=7).astype("float32")
    lab.arrays(x=x)
    small, whole = (lab.run(ASSIGN.replace("SIZE", s)).weights("assign") for s in ("3", "all"))
    assert small["limit"] == whole["limit"]
    assert small["limit"] == pytest.approx(np.quantile(abs(x - x.mean()), 0.9), rel=1e-5)
    assert small["errors"] == pytest.approx(x - x.mean(), abs=1e-6)
    assert "cannot take" in lab.error(ASSIGN.replace("SIZE", "3").replace("mean(x)", "x")).message

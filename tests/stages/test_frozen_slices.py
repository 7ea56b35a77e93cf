"""Freezing part of a variable, from the spec to the record."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from tfpipe.backend.optimizers.frozen_slices import FrozenSlices
from tfpipe.cli import main
from tfpipe.errors import RunError

W = np.array([[1, -2, 3], [4, 5, -6], [-7, 8, 9]], "float32")
STEPS = 4


def spec(layer=None, **keys):
    """`layer` reads w; the loss is the sum of the squares of the last of them, and of b."""
    nodes = {
        "w": {"type": "Variable", "value": W.tolist()},
        "b": {"type": "Variable", "value": 1.0},
        "out": {"in": "w", **layer} if layer else "w * 1",
        "loss": "sum(square(out - 1)) + square(b)",
    }
    stage = {"type": "train", "steps": STEPS}
    if "alternate" not in keys:
        stage |= {"loss": "loss", "optimizer": {"type": "AdamW", "weight_decay": 0.5}}
    return {"graph": {"nodes": nodes}, "stages": [stage | keys]}


def turns(*exclusions):
    common = {"loss": "loss", "optimizer": "AdamW"}
    return [{"name": f"t{n}", **common, **keys} for n, keys in enumerate(exclusions)]


def adamw(free):
    w, m, v = W.astype(float), 0, 0
    for t in range(1, STEPS + 1):
        g = 2 * (w - 1) * free
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        w = w * (1 - 0.1 * 0.5) - 0.1 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-7)
    return w


def clipped_momentum_and_average(free):
    w, velocity, average = W.astype(float), 0, None
    for _ in range(STEPS):
        g = 2 * (w - 1) * free
        velocity = 0.9 * velocity - 0.1 * g / max(1, np.linalg.norm(g))
        w = w + velocity
        average = w if average is None else 0.7 * average + 0.3 * w
    return average


SGD = {"type": "SGD", "momentum": 0.9, "clipnorm": 1.0, "use_ema": True, "ema_momentum": 0.7}


@pytest.mark.parametrize(
    ("optimizer", "reference"),
    [({"type": "AdamW", "weight_decay": 0.5}, adamw), (SGD, clipped_momentum_and_average)],
)
def test_the_part_keeps_its_bytes_and_the_rest_trains_as_in_numpy(lab, optimizer, reference):
    run = lab.run(spec(optimizer=optimizer | {"learning_rate": 0.1}, freeze=["w[:1]", "w[:, -1]"]))
    free = np.ones(W.shape, bool)
    free[:1] = free[:, -1] = False
    w, record = run.weights()["w"], run.stage("train")
    assert w[~free].tobytes() == W[~free].tobytes()
    np.testing.assert_allclose(w[free], reference(free)[free], rtol=1e-4)
    assert (record["trained"], record["frozen"]) == (["b", "w"], ["w[:, -1]", "w[:1]"])


def test_only_the_new_rows_of_an_embedding_train_with_their_regularizer_and_constraint(lab):
    lab.arrays(x=np.array([0, 1, 2, 2], "int32"))
    run = lab.run("""
        data: {d: {path: data.npz}}
        graph:
          inputs: {x: {dtype: int32}}
          nodes:
            embed:
              {type: Embedding, in: x, input_dim: 4, output_dim: 8,
               embeddings_regularizer: {type: L2, l2: 0.5}, embeddings_constraint: NonNeg}
        stages:
          - {type: train, data: d, loss: "sum(embed, axis=-1)", steps: 1,
             optimizer: {type: SGD, learning_rate: 0.01}, only: ["embed.embeddings[2:]"]}
    """)
    before, after = (run.weights(stage)["embed.embeddings"] for stage in ("build", "train"))
    expected = np.maximum(before[2:] - 0.01 * (before[2:] + np.array([[0.5], [0]])), 0)
    assert (before[:2] < 0).any() and after[:2].tobytes() == before[:2].tobytes()
    np.testing.assert_allclose(after[2:], expected, atol=1e-7)
    loss = before[[0, 1, 2, 2]].sum() / 4 + 0.5 * (before[2:] ** 2).sum()
    assert run.metrics("train")["loss"] == pytest.approx(loss, abs=1e-6)
    assert run.stage("train")["frozen"] == ["embed.embeddings[:2]"]


def test_slices_that_cover_a_variable_freeze_it_whole(lab):
    record = lab.run(spec(freeze=["w[1]"], only=["w[1:2]", "b"])).stage("train")
    assert (record["trained"], record["frozen"]) == (["b"], ["w"])


def test_a_stage_with_turns_freezes_what_all_of_them_do(lab):
    alternate = turns({"freeze": ["w[:2]"]}, {"freeze": ["w[:, 1:]"]}, {"only": ["b"]})
    run = lab.run(spec(alternate=alternate))
    assert run.stage("train")["frozen"] == ["w[:2, 1:]"]
    assert (run.weights()["w"] == W).tolist() == [[0, 1, 1], [0, 1, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    "keys", [{"freeze": ["w[:1]"]}, {"alternate": turns(*[{"freeze": ["w[:1]"]}] * 2)}]
)
def test_the_proof_catches_a_part_that_moved(lab, monkeypatch, keys):
    monkeypatch.setattr(FrozenSlices, "kept", nullcontext)
    with pytest.raises(RunError, match=r"changed w\[:1\], which it freezes"):
        lab.run(spec(**keys))


NORM = {"type": "BatchNormalization"}


@pytest.mark.parametrize(
    ("keys", "marked", "words"),
    [
        ({"freeze": ["w[:4]"]}, "w[:4]", "out of range"),
        ({"only": ["b[0]"]}, "b[0]", "more axes"),
        ({"freeze": ["out[0]"]}, "out[0]", "is not a variable"),
        ({"hold": ["w[0]"]}, "w[0]", "`freeze` and `only`"),
        ({"stop_gradient": ["w[0]"]}, "w[0]", "`freeze` and `only`"),
        ({"freeze": ["w[0]"], "updates": [{"w": "w * 2"}]}, "w", "part of it is frozen"),
        ({"layer": NORM, "freeze": ["out.gamma[0]"]}, "out.gamma[0]", "writes its own"),
        ({"layer": NORM, "freeze": ["out.moving_mean[0]"]}, "moving_mean[0]", "writes its own"),
    ],
)
def test_mistakes(lab, keys, marked, words):
    error = lab.error(spec(**keys))
    assert words in error.message
    assert marked in lab.marked(error)


def test_a_layer_in_inference_mode_can_be_frozen_in_part(lab):
    run = lab.run(spec(NORM | {"training": False}, freeze=["out.gamma[0]"]))
    assert (run.weights()["out.gamma"] == 1).tolist() == [True, False, False]


def test_plan_shows_parts_and_counts_each_parameter_once(lab, capsys):
    main(["plan", str(lab.write(spec(freeze=["w[:1]", "w[:, 0]"]))), "--graph", "plan.dot"])
    out = capsys.readouterr().out
    assert "trained         b, w (5 parameters)" in out
    assert "frozen          w[:1] (3 parameters): freeze: w[:1]" in out
    assert "frozen          w[:, 0] (2 parameters): freeze: w[:, 0]" in out
    assert "w[:1] is frozen" in Path("plan.dot").read_text()

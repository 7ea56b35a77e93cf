import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tfpipe.engine import execute
from tfpipe.events import Noted
from tfpipe.runs.artifacts.tables import read_history

# Training pulls w from 0 towards 4, past the 2 that the validation rows want: w = 4 - 4 * 0.8^step.
SPEC = """
    data:
      fit: {values: {x: [1, 1], y: [4, 4]}}
      held: {values: {x: [1, 1, 1], y: [2, 2, 2]}}
    graph:
      inputs: {x: {}, y: {}}
      nodes:
        w: {type: Variable, value: 0}
        out: w * x
    stages:
      - {type: train, data: fit, validation: held, loss: square(out - y), epochs: 20,
         optimizer: {type: SGD, learning_rate: 0.1}, metrics: {gap: abs(out - y)}}
"""
W = 4 - 4 * 0.8 ** np.arange(21)


def column(run, name):
    return [row[name] for row in read_history(run.path / "train")]


def test_the_history_has_each_epoch_with_its_validation(lab):
    run = lab.run(SPEC)
    assert column(run, "step") == column(run, "epoch") == list(range(1, 21))
    np.testing.assert_allclose(column(run, "loss"), (W[:-1] - 4) ** 2, rtol=1e-4)
    np.testing.assert_allclose(column(run, "val_gap"), abs(W[1:] - 2), rtol=1e-4)
    assert run.metrics("train")["val_loss"] == pytest.approx((W[20] - 2) ** 2)


def test_validation_every_so_many_steps_changes_no_weight(lab):
    changes = {
        "stages.train.validation": {"data": "held", "every": 8},
        "graph.nodes.out": "w * x + random_normal([])",
    }
    run = lab.run(SPEC, changes)
    assert column(run, "step") == [8, 16, 20]
    assert run.weights() == lab.run(SPEC, {**changes, "stages.train.validation": None}).weights()


def test_after_early_stopping_the_export_is_the_best_epoch_and_not_the_last(lab):
    run = lab.run(
        SPEC + "      - {type: export, outputs: [out]}",
        {"stages.train.early_stopping": {"patience": 2}},
    )
    assert (run.stage("train")["best_step"], run.stage("train")["steps"]) == (3, 5)
    assert run.metrics("train")["val_loss"] == pytest.approx((W[3] - 2) ** 2, rel=1e-3)
    serve = tf.saved_model.load(str(run.path / "export/saved_model")).signatures["serving_default"]
    assert serve(x=tf.ones(1))["out"].numpy() == pytest.approx([W[3]])


@pytest.mark.parametrize(
    ("rule", "best"),
    [({"metric": "val_gap", "mode": "max"}, 1), ({"metric": "loss", "min_delta": 3}, 3)],
)
def test_any_metric_can_be_watched_in_either_direction(lab, rule, best):
    run = lab.run(SPEC, {"stages.train.early_stopping": {"patience": 1, **rule}})
    assert run.weights()["w"] == pytest.approx(W[best])


def test_the_rate_falls_on_a_plateau_as_it_does_in_keras(lab):
    rule = {"patience": 2, "factor": 0.5, "min_delta": 1e-4}
    run = lab.run(SPEC, {"stages.train.reduce_on_plateau": {**rule, "min_scale": 0.1}})

    model = keras.Sequential([keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    ones = np.ones((2, 1))
    callback = keras.callbacks.ReduceLROnPlateau(**rule, min_lr=0.01)
    history = model.fit(
        ones, 4 * ones, validation_data=(ones, 2 * ones), epochs=20, callbacks=[callback], verbose=0
    ).history
    np.testing.assert_allclose(column(run, "learning_rate"), history["learning_rate"], rtol=1e-6)
    assert run.weights()["w"] == pytest.approx(model.get_weights()[0].item(), rel=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"early_stopping": {"patience": 1, "metric": "val_los"}}, "does not measure 'val_los'"),
        ({"early_stopping": {"patience": 1, "metric": "gap"}}, "whether lower or higher"),
        ({"validation": "held.part"}, "has no part 'part'"),
        ({"residuals": "out"}, "has no key 'residuals'"),
    ],
)
def test_what_cannot_be_watched_is_refused(lab, changes, message):
    assert message in lab.error(SPEC, {f"stages.train.{k}": v for k, v in changes.items()}).message


FALLING = """
    graph:
      nodes:
        w: {type: Variable, value: 50}
        shadow: {type: Variable, value: 0, trainable: false}
        masked: nan_to_num(log(-abs(shadow) - 1))
        risky: %s
        loss: masked + w + 1e-30 * risky
    stages:
      - {type: train, loss: loss, steps: 1000, optimizer: {type: SGD, learning_rate: 1}}
"""


@pytest.mark.parametrize(
    ("risky", "changes", "message", "good"),
    [
        ("log(w + 0.5)", {}, "loss is nan at step 52: it began in 'risky'", -1),
        ("sqrt(w)", {}, "w is not finite at step 51: it began in the gradient of 'risky'", 0),
        (
            "w",
            {"stages.train.updates": [{"shadow": "1 / w + shadow"}], "graph.nodes.masked": 0},
            "shadow is not finite at step 50, though",
            1,
        ),
    ],
)
def test_a_step_that_is_not_finite_is_named_and_the_weights_before_it_are_kept(
    lab, risky, changes, message, good
):
    with pytest.raises(tfpipe.TfpipeError, match=message) as raised:
        lab.run(FALLING % risky, changes, out="out")
    record = json.loads((lab.folder / "out/run.json").read_text())
    assert (raised.value.exit_code, record["stages"][0]["status"]) == (1, "failed")
    assert np.load("out/train/weights.npz")["w"] == good


@pytest.mark.parametrize(("metric", "best", "end"), [("val_loss", 12, 16), ("loss", 17, 20)])
def test_a_measurement_that_no_update_has_reached_costs_no_patience(lab, metric, best, end):
    rule = {"patience": 1, "metric": metric}
    changes = {
        "stages.train.optimizer.gradient_accumulation_steps": 4,
        "stages.train.early_stopping": rule,
        "stages.train.reduce_on_plateau": rule,
    }
    run = lab.run(SPEC, changes)
    assert (run.stage("train")["best_step"], run.stage("train")["steps"]) == (best, end)
    assert run.weights()["w"] == pytest.approx(W[best // 4])


def test_a_sample_weight_that_is_not_finite_is_named(lab):
    with pytest.raises(tfpipe.TfpipeError, match="it began in 'rarity'"):
        lab.run(SPEC, {"graph.nodes.rarity": "1 / (x - 1)", "stages.train.sample_weight": "rarity"})


def test_a_nan_that_pooling_drops_is_followed_to_where_it_began(lab):
    lab.arrays(x=np.array([[[-1], [1], [2], [3]]], np.float32))
    spec = """
        data: {d: {path: data.npz}}
        graph:
          inputs: {x: {shape: [4, 1]}}
          nodes:
            risky: log(x)
            conv: {type: Conv1D, in: risky, filters: 1, kernel_size: 1}
            pool: {type: MaxPooling1D, in: conv}
        stages: [{type: train, data: d, loss: square(pool), optimizer: SGD, steps: 1}]
    """
    with pytest.raises(tfpipe.TfpipeError, match="it began in 'risky'"):
        lab.run(spec)


def test_a_metric_that_is_never_finite_and_an_average_are_both_told(lab):
    stages = """
      - {type: train, data: fit, loss: square(out - y), epochs: 9, metrics: {root: sqrt(-x)},
         optimizer: {type: SGD, use_ema: true},
         early_stopping: {patience: 2, metric: root, mode: min}}
      - {type: evaluate, data: held, metrics: {fine: out, ratio: x / 0}}
    """
    told = []
    plan = lab.plan(SPEC.partition("stages:")[0] + "stages:" + stages)
    execute(plan, out=lab.folder / "out", listener=told.append)
    assert [event.diagnostic.message for event in told if isinstance(event, Noted)] == [
        "'root' was not finite at any measurement, so it never improved",
        "the metric 'ratio' is inf",
    ]
    assert "stopped at step 2 of 9" in repr(told)
    assert "ends on the moving average" in repr(told)


@pytest.mark.parametrize("goal", ["optimizer: LBFGS, loss", "optimizer: LeastSquares, residuals"])
def test_a_fit_refuses_a_scheduled_feed(lab, goal):
    spec = """
        graph: {placeholders: {k: 1.0}, nodes: {w: {type: Variable, value: 0}}}
        stages:
          - {type: train, %s: square(w - k), feed: {k: {from: 3, to: 7}}}
    """
    assert "'k' cannot be scheduled" in lab.error(spec % goal).message

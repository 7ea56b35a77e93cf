"""Rates, scopes, decay, clipping, averages and accumulation, against NumPy and plain Keras."""

import csv

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.optimizers.schedules import curve
from tfpipe.events import Noted
from tfpipe.spec.types import ObjectConfig


def spec(optimizer="SGD", loss="sum(body.a) + sum(body.b) + sum(head)", **train):
    """By default every gradient is 1, so SGD moves each weight by the sum of its rates."""
    one = {"type": "Variable", "value": [1.0, 1.0]}
    if isinstance(optimizer, dict):
        optimizer = {"type": "SGD", "learning_rate": 0.1} | optimizer
    return {
        "graph": {
            "dtype": "float64",
            "placeholders": {"k": 1.0, "pair": [1.0, 2.0]},
            "nodes": {"body": {"nodes": {"a": one, "b": dict(one)}}, "head": dict(one)},
        },
        "stages": [{"type": "train", "loss": loss, "optimizer": optimizer, "steps": 6} | train],
    }


def moved(run):
    return {name: 1 - value[0] for name, value in run.weights().items()}


def close(expected):
    return pytest.approx(expected, rel=1e-12, abs=1e-14)  # beyond float32


def history(run, label):
    with (run.path / "train" / "history.csv").open() as file:
        return [float(row[label]) for row in csv.DictReader(file)]


LINEAR = {"type": "PolynomialDecay", "initial_learning_rate": 1, "end_learning_rate": 0}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("CosineDecay", {"initial_learning_rate": 0.1, "alpha": 0.1}),
        ("CosineDecay", {"initial_learning_rate": 0.0, "warmup_target": 0.1, "warmup_steps": 3}),
        ("CosineDecay", {"initial_learning_rate": 0.1, "warmup_target": None, "warmup_steps": 3}),
        ("CosineDecay", {"initial_learning_rate": 0.1, "warmup_target": 0.0, "warmup_steps": 3}),
        ("CosineDecayRestarts", {"initial_learning_rate": 0.1, "first_decay_steps": 3, "t_mul": 1}),
        ("ExponentialDecay", {"initial_learning_rate": 0.1, "decay_rate": 0.3, "staircase": True}),
        ("CosineDecayRestarts", {"initial_learning_rate": 0.1, "first_decay_steps": 4}),
        ("ExponentialDecay", {"initial_learning_rate": 0.1, "decay_rate": 0.3}),
        ("InverseTimeDecay", {"initial_learning_rate": 0.1, "decay_rate": 0.3}),
        ("PiecewiseConstantDecay", {"boundaries": (2, 5), "values": (0.3, 0.2, 0.1)}),
        ("PolynomialDecay", {"initial_learning_rate": 0.1, "power": 2, "cycle": True}),
    ],
)
def test_every_schedule_is_that_of_keras_over_the_stage(name, arguments):
    has_length = name not in ("CosineDecayRestarts", "PiecewiseConstantDecay")
    rising = 0 if arguments.get("warmup_target") is None else arguments["warmup_steps"]
    length = {"decay_steps": 10 - rising} if has_length else {}
    expected = getattr(keras.optimizers.schedules, name)(**arguments, **length)
    found = tf.function(curve(ObjectConfig(name, arguments, at=None), 10), autograph=False)
    for count in range(10):
        assert float(found(tf.constant(count, tf.int64))) == pytest.approx(
            float(expected(count)), rel=1e-5
        )


@pytest.mark.parametrize(
    ("rate", "warmup", "rates"),
    [
        (0.1, 0.5, [0.1 / 3, 0.2 / 3, 0.1, 0.1, 0.1, 0.1]),
        (LINEAR, 2, [0.5, 1, 1, 0.75, 0.5, 0.25]),
        (
            {"type": "CosineDecay", "initial_learning_rate": 0.1},
            1,
            [0.1, *(0.05 * (1 + np.cos(np.pi * np.arange(5) / 5)))],
        ),
    ],
)
def test_a_schedule_follows_its_warm_up_in_float64(lab, rate, warmup, rates):
    run = lab.run(spec({"learning_rate": rate}, warmup=warmup))
    assert moved(run)["head"] == close(sum(rates))
    assert history(run, "learning_rate")[:-1] == pytest.approx(rates[1:])


def test_a_turn_schedules_and_accumulates_over_its_own_updates(lab):
    optimizer = {"type": "SGD", "learning_rate": LINEAR, "gradient_accumulation_steps": 2}
    turns = [
        {"name": "a", "loss": "sum(body.a)", "optimizer": "SGD"},
        {"name": "b", "loss": "sum(head)", "optimizer": optimizer, "every": 3},
    ]
    stages = [{"type": "train", "steps": 13, "alternate": turns}]  # 5 batches, so 3 updates
    assert moved(lab.run(spec() | {"stages": stages}))["head"] == close(1 + 2 / 3 + 1 / 3)


def test_the_more_specific_rule_wins(lab):
    rules = {
        "**": {"scale": 0.5},
        "body": {"learning_rate": LINEAR},
        "body.b": {"type": "SGD", "learning_rate": 0.01},
    }
    expected = {"head": 0.3, "body.a": 3.5, "body.b": 0.06}
    assert moved(lab.run(spec({}, per_scope=rules))) == close(expected)


def test_global_clipping_spans_rates_but_not_optimizers(lab):
    rules = {"body.a": {"scale": 0.5}, "body.b": {"type": "SGD", "learning_rate": 0.1}}
    run = lab.run(spec({"global_clipnorm": 1}, per_scope=rules))  # four ones have the norm 2
    assert moved(run) == close({"head": 0.3, "body.a": 0.15, "body.b": 0.6})


def test_no_decay_skips_its_variables_and_may_name_a_frozen_one(lab):
    changes = {"no_decay": ["**.a", "body.b"], "freeze": ["body.b"], "steps": 1}
    run = lab.run(spec({"weight_decay": 0.3}, **changes))
    assert moved(run) == close({"head": 0.13, "body.a": 0.1, "body.b": 0})


def test_a_rule_for_what_does_not_train_gets_a_warning(lab, monkeypatch):
    told = []
    monkeypatch.setattr("tfpipe.stages.train.stage.Noted", lambda w: told.append(w) or Noted(w))
    lab.run(spec({}, per_scope={"body": {"scale": 0.1}}, freeze=["body"]))
    assert [w.message for w in told] == ["'body' selects nothing that the stage 'train' trains"]


@pytest.mark.parametrize(
    "options",
    [
        {"type": "Adam", "clipnorm": 0.5, "use_ema": True, "ema_momentum": 0.7},
        {"type": "SGD", "clipvalue": 3.0, "use_ema": True, "ema_overwrite_frequency": 4},
        {"type": "Adafactor", "learning_rate": 0.9},
        {"type": "ScheduleFreeAdamW"},
    ],
    ids=lambda options: options["type"],
)
def test_an_optimizer_does_what_it_does_in_keras(lab, options):
    given = spec(options, loss="sum(square(head))")
    given["graph"]["dtype"] = "float32"
    given["stages"].insert(0, {"type": "assign", "updates": [{"head": "head * [2.0, -1.0]"}]})

    arguments = {"learning_rate": 0.1} | options
    optimizer = getattr(keras.optimizers, arguments.pop("type"))(**arguments)
    head = keras.Variable([2.0, -1.0])
    for _ in range(6):
        optimizer.apply([2 * head.value], [head])
    optimizer.finalize_variable_values([head])
    np.testing.assert_allclose(lab.run(given).weights()["head"], head.numpy(), rtol=1e-4)


def regression(lab, optimizer, **train):
    random = np.random.default_rng(0)
    lab.arrays(x=random.normal(size=(14, 3)), y=random.normal(size=(14, 1)))
    fit = {"type": "Dense", "in": "x", "units": 1, "kernel_regularizer": "l2"}
    stage = {"type": "train", "data": "d", "loss": "square(fit - y)", "shuffle": False}
    return {
        "data": {"d": {"path": "data.npz"}},
        "graph": {
            "dtype": "float64",
            "inputs": {"x": {"shape": [3]}, "y": {"shape": [1]}},
            "nodes": {"fit": fit},
        },
        "stages": [stage | {"optimizer": optimizer, "epochs": 3} | train],
    }


AVERAGING = {"type": "AdamW", "learning_rate": LINEAR, "use_ema": True, "ema_momentum": 0.5}


def test_four_small_batches_equal_one_large_batch_even_if_the_last_is_short(lab):
    optimizer = AVERAGING | {"global_clipnorm": 0.5}
    large = lab.run(regression(lab, optimizer, batch_size="all"))
    small = lab.run(regression(lab, optimizer | {"gradient_accumulation_steps": 4}, batch_size=4))
    assert small.moved() == {"fit.kernel", "fit.bias"}
    for name, expected in large.weights().items():
        np.testing.assert_allclose(small.weights()[name], expected, rtol=1e-11)


def test_validation_and_the_export_see_the_average_and_training_does_not(lab):
    plain = lab.run(regression(lab, AVERAGING, freeze=["fit.kernel[:1]"]))
    watched = regression(lab, AVERAGING, freeze=["fit.kernel[:1]"], validation="d")
    watched["stages"].append({"type": "export", "outputs": ["fit"], "formats": ["saved_model"]})
    run = lab.run(watched)
    weights, data = run.weights(), np.load("data.npz")
    assert all(weights[name].tobytes() == w.tobytes() for name, w in plain.weights().items())
    assert weights["fit.kernel"][0] == run.weights("build")["fit.kernel"][0]

    fit = data["x"] @ weights["fit.kernel"] + weights["fit.bias"]
    penalty = 0.01 * np.sum(weights["fit.kernel"][1:] ** 2)
    assert history(run, "val_loss")[-1] == pytest.approx(np.mean((fit - data["y"]) ** 2) + penalty)
    model = tf.saved_model.load(str(next(run.path.rglob("saved_model.pb")).parent))
    served = model.signatures["serving_default"](x=tf.constant(data["x"]))
    np.testing.assert_allclose(served["fit"], fit)


@pytest.mark.parametrize(
    ("fed", "values"),
    [
        ({"from": 1, "to": 0.1}, np.linspace(1, 0.1, 6)),
        ({"from": 8, "to": 1, "steps": 4, "curve": "exponential"}, [8, 4, 2, 1, 1, 1]),
        ({"from": 0, "to": 4, "steps": 4, "curve": "cosine"}, [0, 1, 3, 4, 4, 4]),
        (LINEAR, 1 - np.arange(6) / 6),
    ],
)
def test_a_scheduled_placeholder_reaches_the_loss_and_the_updates(lab, fed, values):
    changes = {"feed": {"k": fed}, "updates": [{"body.a": "body.a - k"}]}
    run = lab.run(spec({}, loss="k * sum(head)", **changes))
    assert moved(run) == close({"head": 0.1 * sum(values), "body.a": sum(values), "body.b": 0})


RAMP = {"from": 1, "to": 0}
HALF = {"scale": 0.5}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"per_scope": {"body": HALF, "**.a": HALF}}, "neither is more specific"),
        ({"per_scope": {"bodi": HALF}}, "matches nothing"),
        ({"no_decay": ["head"]}, "no optimizer here has a weight decay"),
        ({"warmup": 2.5}, "neither a count nor a fraction"),
        ({"optimizer": {"ema_momentum": 0.9}}, "does nothing without `use_ema`"),
        ({"optimizer": {"loss_scale_factor": 8}}, "loss_scale_factor"),
        ({"optimizer": {"learning_rate": LINEAR | {"decay_steps": 0}}}, "above 0"),
        ({"feed": {"head": RAMP}}, "is not a placeholder"),
        ({"feed": {"pair": RAMP}}, "is not a single float"),
        ({"feed": {"is_training": RAMP}}, "'is_training' is not a"),
        ({"feed": {"k": RAMP | {"curve": "exponential"}}}, "cannot reach or cross zero"),
    ],
)
def test_a_mistake_is_refused(lab, changes, message):
    assert message in lab.error(spec(**changes)).message


def test_a_held_tensor_cannot_depend_on_a_schedule(lab):
    given = spec(loss="sum(head * soft)", hold=["soft"], feed={"k": RAMP})
    given["graph"]["nodes"]["soft"] = "body.a * k"
    assert "which is scheduled" in lab.error(given).message


def test_a_schedule_that_nothing_reads_gets_a_warning(lab):
    [warning] = lab.plan(spec(feed={"k": RAMP})).warnings
    assert warning.message == "nothing in this stage reads 'k'"

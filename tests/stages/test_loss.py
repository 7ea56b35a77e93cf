"""The steps, LBFGS and the validation report one loss, and Keras metrics count every row once."""

import numpy as np
import pytest

X = np.array([[0.5], [-1], [2], [1.5], [-0.25]])
W = np.array([1, 2, 0, 0.5, 3])
STILL = {"type": "SGD", "learning_rate": 1e-30}
PLUGIN = """
import keras


class Penalised(keras.layers.Layer):
    def __init__(self, reduce="mean"):
        super().__init__()
        self.reduce = getattr(keras.ops, reduce)

    def call(self, x):
        self.add_loss(self.reduce(x**4))
        return x
"""


def spec(lab, nodes=None, **train):
    """`net` is 2x, and its last layer is the plugin's."""
    (lab.folder / "penalised.py").write_text(PLUGIN)
    dense = {"name": "fc", "type": "Dense", "units": 1, "use_bias": False}
    dense["kernel_initializer"] = {"type": "Constant", "value": 2}
    dense["kernel_regularizer"] = {"type": "L2", "l2": 0.5}
    dense["activity_regularizer"] = {"type": "L1", "l1": 0.25}
    stage = {"type": "train", "data": "d", "validation": "d", "loss": "square(net - 1)"}
    return {
        "plugins": ["penalised.py"],
        "data": {"d": {"values": {"x": X.tolist(), "w": W.tolist(), "y": [0, 1, 1, 0, 1]}}},
        "graph": {
            "dtype": "float64",
            "inputs": {"x": {"shape": [1]}, "w": {}, "y": {"dtype": "int32"}},
            "nodes": {
                "net": {"in": "x", "layers": [dense, {"type": "Penalised"}]},
                **(nodes or {}),
            },
        },
        "stages": [stage | {"optimizer": STILL, "epochs": 1, "shuffle": False} | train],
    }


ERRORS = (2 * X[:, 0] - 1) ** 2
REGULARIZERS = 0.5 * 2**2 + 0.25 * np.mean(np.abs(2 * X))
PENALTIES = REGULARIZERS + np.mean((2 * X) ** 4)


@pytest.mark.parametrize("batch_size", [2, "all"])
@pytest.mark.parametrize("weighted", [False, True])
def test_val_loss_on_the_training_rows_is_the_loss(lab, batch_size, weighted):
    keys = {"sample_weight": "w"} if weighted else {}
    probe = {"probe": {"reuse": "net", "in": "x + 100"}}  # a metric adds no penalty
    metrics = {"error": "square(net - 1)", "probe": "probe"}
    found = lab.run(spec(lab, probe, batch_size=batch_size, metrics=metrics, **keys)).metrics(
        "train"
    )
    expected = np.mean(ERRORS * (W if weighted else 1)) + PENALTIES
    assert [found["loss"], found["val_loss"]] == pytest.approx([expected] * 2)
    assert found["val_error"] == pytest.approx(np.mean(ERRORS))


def test_a_summed_penalty_is_validated_in_the_batches_of_the_steps(lab):
    given = spec(lab, batch_size=2)
    given["graph"]["nodes"]["net"]["layers"][1]["reduce"] = "sum"
    found = lab.run(given).metrics("train")
    sums = [np.sum((2 * X[start : start + 2]) ** 4) for start in (0, 2, 4)]
    expected = np.mean(ERRORS) + REGULARIZERS + np.average(sums, weights=[2, 2, 1])
    assert [found["loss"], found["val_loss"]] == pytest.approx([expected] * 2)


def test_weights_that_depend_on_the_batch_are_validated_in_the_batches_of_the_steps(lab):
    given = spec(lab, batch_size=3, sample_weight="w / mean(w)")
    del given["graph"]["nodes"]["net"]["layers"][0]["activity_regularizer"]
    del given["graph"]["nodes"]["net"]["layers"][1]
    found = lab.run(given).metrics("train")
    expected = np.mean(ERRORS * W / np.repeat([W[:3].mean(), W[3:].mean()], [3, 2])) + 0.5 * 2**2
    assert [found["loss"], found["val_loss"]] == pytest.approx([expected] * 2)


def test_class_weights_stay_out_of_the_validation(lab):
    weights = {"class_weight": {"labels": "y", "weights": [1, 5]}, "sample_weight": "w"}
    found = lab.run(spec(lab, **weights)).metrics("train")
    assert found["loss"] == pytest.approx(np.mean(ERRORS * W * [1, 5, 5, 1, 5]) + PENALTIES)
    assert found["val_loss"] == pytest.approx(np.mean(ERRORS * W) + PENALTIES)


def test_a_layer_kept_in_training_mode_still_adds_to_val_loss(lab):
    given = spec(lab)
    given["graph"]["nodes"]["net"]["training"] = True
    assert lab.run(given).metrics("train")["val_loss"] == pytest.approx(np.mean(ERRORS) + PENALTIES)


def test_each_turn_validates_its_own_loss(lab):
    given = spec(lab, {"shift": {"type": "Variable", "value": 0.0}})
    turn = {"loss": "square(net - 1 + shift)", "optimizer": dict(STILL)}
    turns = [
        turn | {"name": "a", "freeze": ["net"], "sample_weight": "w"},
        turn | {"name": "b", "optimizer": dict(STILL)},
    ]
    stage = {"type": "train", "data": "d", "validation": "d", "epochs": 1, "alternate": turns}
    found = lab.run(given | {"stages": [stage]}).metrics("train")
    validated = [value for label, value in sorted(found.items()) if label.startswith("val_")]
    assert validated == pytest.approx([np.mean(ERRORS * W), np.mean(ERRORS) + PENALTIES])


def test_sample_weights_are_validated_beside_a_cached_node(lab):
    nodes = {
        "wide": {"type": "Dense", "in": "x", "units": 512},
        "deep": {"type": "Dense", "in": "wide", "units": 512},
        "narrow": {"type": "Dense", "in": "deep", "units": 1},
        "shift": {"type": "Variable", "value": 0.0},
    }
    keys = {"loss": "square(narrow + shift)", "only": ["shift"], "sample_weight": "w", "epochs": 3}
    given = spec(lab, nodes, **keys)
    run = lab.run(given)
    out, weights = X, run.weights()
    for name in ("wide", "deep", "narrow"):
        out = out @ weights[f"{name}.kernel"]
    assert run.metrics("train")["val_loss"] == pytest.approx(np.mean(out[:, 0] ** 2 * W))


@pytest.mark.parametrize(
    ("freeze", "training", "counted"),
    [([], None, 1), ([], True, 1), (["tax"], None, 0), (["tax"], False, 0)],
)
@pytest.mark.parametrize("optimizer", ["LBFGS", {"type": "SGD", "learning_rate": 0.25}])
def test_steps_and_lbfgs_count_the_same_activity(lab, optimizer, freeze, training, counted):
    tax = {"type": "ActivityRegularization", "in": "a * x", "l2": 1.0}
    nodes = {
        "a": {"type": "Variable", "value": 3.0},
        "tax": tax | ({} if training is None else {"training": training}),
    }
    stage = {"type": "train", "data": "d", "loss": "square(tax - x)", "optimizer": optimizer}
    stage |= {"freeze": freeze} | ({} if optimizer == "LBFGS" else {"steps": 60})
    run = lab.run(spec(lab, nodes) | {"stages": [stage]})
    assert run.weights()["a"] == pytest.approx(1 / (1 + counted), rel=1e-5)


P, Y = np.array([0.9, 0.2, 0.6, 0.4, 0.1]), np.array([1.0, -1, 1, 1, 1])
BY_ROW = {
    "MeanAbsoluteError": np.abs(Y - P),
    "MeanSquaredError": (Y - P) ** 2,
    "MeanAbsolutePercentageError": 100 * np.abs((Y - P) / Y),
    "MeanSquaredLogarithmicError": (np.log1p(np.maximum(Y, 0)) - np.log1p(P)) ** 2,
    "LogCoshError": np.log(np.cosh(Y - P)),
    "BinaryCrossentropy": -Y * np.log(P) - (1 - Y) * np.log(1 - P),
    "Hinge": np.maximum(1 - Y * P, 0),
    "SquaredHinge": np.maximum(1 - Y * P, 0) ** 2,
    "Poisson": P - Y * np.log(P),
    "BinaryAccuracy": (P > 0.5) == Y,
}


@pytest.mark.parametrize(
    ("given", "weights"),
    [
        (["y", "p"], None),
        (["y", "p[:, null]"], None),
        ({"y_true": "y", "y_pred": "p", "sample_weight": "w"}, W),
    ],
)
def test_a_keras_metric_counts_each_flat_value_once(lab, given, weights):
    nodes = {name: {"type": name, "in": given.copy()} for name in BY_ROW}
    train = {"type": "train", "loss": "v * p", "optimizer": "SGD", "epochs": 1, "batch_size": 4}
    run = lab.run(
        {
            "data": {"d": {"values": {"p": P.tolist(), "y": Y.tolist(), "w": W.tolist()}}},
            "graph": {
                "inputs": {"p": {}, "y": {}, "w": {}},
                "nodes": nodes | {"v": {"type": "Variable", "value": 1}},
            },
            "stages": [
                stage | {"data": "d", "metrics": [*BY_ROW]}
                for stage in (train, {"type": "evaluate"})
            ],
        }
    )
    expected = {name: np.average(values, weights=weights) for name, values in BY_ROW.items()}
    for stage in ("train", "evaluate"):
        assert {name: run.metrics(stage)[name] for name in BY_ROW} == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        {"type": "BatchNormalization", "momentum": 0.5},
        {"type": "SpectralNormalization", "layer": {"type": "Dense", "units": 3}},
    ],
)
def test_a_metric_moves_no_weight_and_no_running_statistic(lab, layer, jit):
    nodes = {
        "net": {"in": "x", "layers": [{"type": "Dense", "units": 3}, layer]},
        "probe": {"reuse": "net", "in": "x + 100"},
        "seen": {"type": "Sum", "in": "0 * probe[:, 0] + 1"},
    }
    given = spec(lab, nodes, optimizer={"type": "SGD", "learning_rate": 0.2}, batch_size=3)
    plain = lab.run(given, {"runtime.jit": jit})
    watched = lab.run(given, {"runtime.jit": jit, "stages.train.metrics": ["probe", "seen"]})
    for name, value in plain.weights().items():
        np.testing.assert_allclose(watched.weights()[name], value, atol=1e-12, err_msg=name)
    assert watched.metrics("train")["seen"] == len(X)  # a Keras metric still accumulates

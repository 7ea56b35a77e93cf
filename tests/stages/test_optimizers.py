"""What each Keras optimizer is given, against its own eager update on dense gradients."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe.spec.keras import catalog

IDS = np.array([[1, 1, 2], [1, 3, 1], [2, 1, 1], [0, 1, 1]])  # the table's last row is unused
Y = np.array([1.0, -2, 3, 0])
STEPS = 3


def lookup(optimizer, layer=None, **train):
    table = {"type": "Embedding", "in": "i", "input_dim": 5, "output_dim": 2} | (layer or {})
    stage = {"type": "train", "data": "d", "loss": "square(sum(e, axis=[1, 2]) - y)"}
    return {
        "data": {"d": {"values": {"i": IDS.tolist(), "y": Y.tolist()}}},
        "graph": {
            "inputs": {"i": {"shape": [3], "dtype": "int32"}, "y": {}},
            "nodes": {"e": table},
        },
        "stages": [stage | {"optimizer": optimizer, "epochs": STEPS, "batch_size": 4} | train],
    }


def assert_as_keras(run, options, constraint=None):
    start = run.weights("build")["e.embeddings"]
    table = keras.Variable(start, name="embeddings")
    table.constraint = constraint
    optimizer = getattr(keras.optimizers, options["type"])(
        **{key: value for key, value in options.items() if key != "type"}
    )
    counts = np.eye(len(start))[IDS].sum(axis=1)
    for _ in range(STEPS):
        slopes = 2 * (counts @ table.numpy().sum(axis=1) - Y) @ counts / len(Y)
        optimizer.apply([tf.constant(np.outer(slopes, [1, 1]), tf.float32)], [table])
    optimizer.finalize_variable_values([table])
    np.testing.assert_allclose(run.weights()["e.embeddings"], table.numpy(), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", catalog.classes("optimizer"))
def test_repeated_rows_are_summed_before_every_optimizer(lab, name):
    options = {"type": name, "learning_rate": 0.05}
    assert_as_keras(lab.run(lookup(options)), options)


@pytest.mark.parametrize("name", ["Adagrad", "RMSprop"])
def test_repeated_rows_are_summed_under_xla_and_accumulation(lab, name):
    options = {"type": name, "learning_rate": 0.05}
    assert_as_keras(lab.run(lookup(options), {"runtime.jit": True}), options)
    halves = lookup(options | {"gradient_accumulation_steps": 2}, batch_size=2)
    assert_as_keras(lab.run(halves), options)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"type": "SGD", "weight_decay": 0.5, "clipvalue": 0.7},
        {"type": "SGD", "momentum": 0.8, "clipnorm": 0.7},
        {"type": "SGD", "momentum": 0.8, "nesterov": True, "weight_decay": 0.5},
        {"type": "Adam", "beta_1": 0.5, "beta_2": 0.7, "epsilon": 0.1, "global_clipnorm": 0.7},
        {"type": "Adam", "beta_2": 0.1, "amsgrad": True},
        {"type": "AdamW", "weight_decay": 0.5, "use_ema": True, "ema_overwrite_frequency": 2},
    ],
)
def test_each_option_of_the_common_optimizers_is_that_of_keras(lab, options, fused):
    options = options | {"learning_rate": 0.05}
    # Keras averages the weights from before their constraint, and so breaks it.
    constraint = None if "use_ema" in options else "NonNeg"
    spec = lookup(options, {"embeddings_constraint": constraint})
    run = lab.run(spec, {"runtime.fused_update": fused})
    assert_as_keras(run, options, keras.constraints.get(constraint))


@pytest.mark.parametrize("name", ["AdamW", "Adagrad", "ScheduleFreeAdamW"])
def test_the_options_hold_together_beside_a_frozen_slice(lab, name):
    rate = {"type": "PolynomialDecay", "initial_learning_rate": 0.1, "end_learning_rate": 0.04}
    options = {"type": name, "learning_rate": rate, "weight_decay": 0.3, "global_clipnorm": 0.4}
    options |= {"use_ema": True, "ema_momentum": 0.6, "gradient_accumulation_steps": 2}
    keys = {"epochs": 4, "batch_size": 3, "warmup": 2, "freeze": ["e.embeddings[2]"]}
    run = lab.run(lookup(options, **keys))

    start = run.weights("build")["e.embeddings"]
    table, average = keras.Variable(start), None
    optimizer = getattr(keras.optimizers, name)(weight_decay=0.3)
    counts = np.eye(len(start))[IDS].sum(axis=1)
    for expected_rate in (0.05, 0.1, 0.1, 0.07):
        optimizer.learning_rate = expected_rate
        slopes = 2 * (counts @ table.numpy().sum(axis=1) - Y) @ counts / len(Y)
        gradient = np.outer(slopes * [1, 1, 0, 1, 1], [1, 1])
        gradient *= min(1, 0.4 / np.linalg.norm(gradient))
        optimizer.apply([tf.constant(gradient, tf.float32)], [table])
        table.value[2].assign(start[2])
        average = table.numpy() if average is None else 0.6 * average + 0.4 * table.numpy()
    np.testing.assert_allclose(run.weights()["e.embeddings"], average, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("fused", [True, False])
def test_float64_holds_in_the_hyperparameters(lab, fused):
    spec = lookup({"type": "Adam", "learning_rate": 0.1, "epsilon": 1e-30}, epochs=2)
    run = lab.run(spec, {"runtime.fused_update": fused, "graph.dtype": "float64"})
    table, first, second = run.weights("build")["e.embeddings"], 0, 0
    counts = np.eye(len(table))[IDS].sum(axis=1)
    for step in (1, 2):
        gradient = np.outer(2 * (counts @ table.sum(axis=1) - Y) @ counts / len(Y), [1, 1])
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        update = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-30)
        table = table - 0.1 * update
    np.testing.assert_allclose(run.weights()["e.embeddings"], table, rtol=1e-11)


def test_fused_update_false_leaves_the_update_to_keras(lab, monkeypatch):
    monkeypatch.setattr("tfpipe.backend.optimizers.optimizer.apply_fused", lambda *given: None)
    assert not lab.run(lookup("Adam")).moved()
    assert lab.run(lookup("Adam"), {"runtime.fused_update": False}).moved()


PLUGIN = """
import keras


class Recorder(keras.layers.Layer):
    def build(self, shape):
        self.seen = self.add_weight((), "ones", name="seen", overwrite_with_gradient=True)
        self.gain = self.add_weight((), "ones", name="gain")

    def call(self, x):
        return x * self.seen + self.gain


class Choosy(keras.optimizers.Optimizer):
    def __init__(self, learning_rate=0.1, weight_decay=None):
        super().__init__(learning_rate, weight_decay=weight_decay)
        self.exclude_from_weight_decay(var_names=["kernel"])

    def update_step(self, gradient, variable, learning_rate):
        if variable.name.startswith("head.fc."):
            self.assign_sub(variable, gradient * learning_rate)
"""


@pytest.mark.parametrize(
    ("options", "seen", "gain"),
    [
        ({"type": "SGD"}, 2, 0.8),
        ({"type": "SGD", "global_clipnorm": 1, "use_ema": True, "ema_momentum": 0.5}, 2, 0.85),
        ({"type": "AdamW", "weight_decay": 1}, 2, 0.62),
        ({"type": "Adam", "gradient_accumulation_steps": 2}, 7, 0.9),
    ],
)
def test_overwrite_with_gradient_takes_the_gradient_as_it_is(lab, options, seen, gain):
    (lab.folder / "recorder.py").write_text(PLUGIN)
    stage = {"type": "train", "data": "d", "loss": "r", "epochs": 1, "batch_size": 1}
    spec = {
        "plugins": ["recorder.py"],
        "data": {"d": {"values": {"x": [7, 2]}}},
        "graph": {"inputs": {"x": {}}, "nodes": {"r": {"type": "Recorder", "in": "x"}}},
        "stages": [stage | {"shuffle": False, "optimizer": options | {"learning_rate": 0.1}}],
    }
    assert lab.run(spec).weights() == pytest.approx({"r.seen": seen, "r.gain": gain}, rel=1e-4)


def two_scopes(optimizer):
    nodes = {
        scope: {"in": source, "layers": [{"name": "fc", "type": "Dense", "units": 2}]}
        for scope, source in [("body", "x"), ("head", "body")]
    }
    stage = {"type": "train", "data": "d", "loss": "square(head - 1)", "steps": 1}
    return {
        "data": {"d": {"values": {"x": [[0, 1], [1, 2], [3, 1]]}}},
        "graph": {"inputs": {"x": {"shape": [2]}}, "nodes": nodes},
        "stages": [stage | {"optimizer": optimizer}],
    }


@pytest.mark.parametrize(
    ("pattern", "scopes"),
    [("head", ["head"]), (r"^body\.fc", ["body"]), ("fc/kernel", ["body", "head"]), ("tail", [])],
)
def test_muon_excludes_layers_by_their_names_in_the_spec(lab, recwarn, pattern, scopes):
    decay = {"weight_decay": None, "adam_weight_decay": None}
    muon = {"type": "Muon", "learning_rate": 0.1, "exclude_layers": [pattern], **decay}
    run = lab.run(two_scopes(muon))
    for scope in ("body", "head"):
        step = run.weights()[f"{scope}.fc.kernel"] - run.weights("build")[f"{scope}.fc.kernel"]
        # Adam's first step is its rate, whatever the gradient.
        assert np.allclose(np.abs(step), 0.1, rtol=1e-3) == (scope in scopes)
    assert any("matches no variable" in str(each.message) for each in recwarn) == (not scopes)


def test_a_plugin_optimizer_sees_the_names_and_keeps_its_own_exclusions(lab):
    (lab.folder / "choosy.py").write_text(PLUGIN)
    spec = two_scopes({"type": "Choosy", "weight_decay": 0.5}) | {"plugins": ["choosy.py"]}
    assert lab.run(spec).moved() == {"head.fc.kernel", "head.fc.bias"}

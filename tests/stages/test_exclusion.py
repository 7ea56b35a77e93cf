"""Each exclusion key against gradients worked out by hand, and against all that moves a weight."""

import json

import keras
import numpy as np
import pytest

import tfpipe
from tfpipe.backend.training.step import Step

X = np.array([1.0, -2.0, 0.5])
Y = np.array([0.5, 1.0, -1.0])
START = {"s": 0.5, "u": -0.3, "T1.a": 2.0, "T2.b": 1.5, "c": 0.25}
RATE = 0.1

# T1 = a s x + u and T2 = b s x share s. T3 = c T1 + T2.
FOUNDING = f"""
    data: {{d: {{values: {{x: {X.tolist()}, y: {Y.tolist()}}}}}}}
    graph:
      dtype: float64
      inputs: {{x: {{}}, y: {{}}}}
      nodes:
        s: {{type: Variable, value: 0.5}}
        u: {{type: Variable, value: -0.3}}
        c: {{type: Variable, value: 0.25}}
        T1: {{nodes: {{a: {{type: Variable, value: 2.0}}}}, output: a * s * x + u}}
        T2: {{nodes: {{b: {{type: Variable, value: 1.5}}}}, output: b * s * x}}
        T3: c * T1 + T2
    stages:
      - {{type: train, data: d, loss: square(T3 - y), steps: 1,
         optimizer: {{type: SGD, learning_rate: {RATE}}}}}
"""


def gradients(through_t1):
    s, u, a, b, c = START.values()
    t1 = a * s * X + u
    slope = 2 * (c * t1 + b * s * X - Y) / len(X)
    return {
        "s": slope @ (through_t1 * c * a * X + b * X),
        "u": through_t1 * c * slope.sum(),
        "T1.a": through_t1 * slope @ (c * s * X),
        "T2.b": slope @ (s * X),
        "c": slope @ t1,
    }


@pytest.mark.filterwarnings("ignore:.*can still move")
@pytest.mark.parametrize(
    ("keys", "trained", "through_t1"),
    [
        ({}, {"s", "u", "T1.a", "T2.b", "c"}, 1),
        ({"freeze": ["T1"]}, {"s", "u", "T2.b", "c"}, 1),
        ({"only": ["T1", "s"]}, {"s", "T1.a"}, 1),
        ({"hold": ["T1"]}, {"T2.b", "c"}, 1),
        ({"stop_gradient": ["T1"]}, {"s", "T2.b", "c"}, 0),
        ({"hold": ["T2"], "freeze": ["c"], "only": ["T*", "u", "c"]}, {"u", "T1.a"}, 1),
    ],
)
def test_one_step_follows_the_gradient_worked_out_in_numpy(lab, keys, trained, through_t1):
    run = lab.run(FOUNDING, {f"stages.train.{key}": value for key, value in keys.items()})

    for name, gradient in gradients(through_t1).items():
        expected = START[name] - RATE * gradient * (name in trained)
        assert run.weights()[name] == pytest.approx(expected, rel=1e-14), name
    assert run.moved() == set(run.stage("train")["trained"]) == trained
    assert set(run.stage("train")["frozen"]) == START.keys() - trained


def test_stop_gradient_warns_that_a_shared_variable_still_moves_the_tensor(lab):
    with pytest.warns(UserWarning, match=r"(?s)'T1' can still move: it depends on s.*hold: \[T1\]"):
        lab.run(FOUNDING, {"stages.train.stop_gradient": ["T1"]})


NET = """
    data: {d: {path: data.npz}}
    graph:
      inputs: {x: {shape: [4]}, y: {shape: [3]}}
      nodes:
        stem: {type: Dense, in: x, units: 4, kernel_constraint: {type: MaxNorm, max_value: 0.1}}
        shared: {type: Dense, in: stem, units: 4}
        T1:
          in: shared * (2 if is_training else 1)
          layers:
            - {type: SpectralNormalization, layer: {type: Dense, units: 3}}
            - {type: BatchNormalization}
            - {type: Dropout, rate: 0.5, training: true}
            - {type: GaussianNoise, stddev: 1.0}
        again: {reuse: shared, in: x}
        T2: {in: again, layers: [{type: Dense, units: 3}, {type: BatchNormalization}]}
        loss: square(T1 + T2 - y)
    stages:
      - {type: train, data: d, loss: loss, optimizer: SGD, epochs: 3, batch_size: all,
         metrics: {t1: sum(square(T1))}}
"""


@pytest.fixture
def net(lab):
    random = np.random.default_rng(0)
    lab.arrays(x=random.normal(size=(12, 4)), y=random.normal(size=(12, 3)))
    return NET


@pytest.mark.parametrize(
    "optimizer",
    [
        {"type": "AdamW", "weight_decay": 0.5},
        {"type": "SGD", "momentum": 0.9, "nesterov": True},
        {"type": "Adam", "use_ema": True, "ema_overwrite_frequency": 2},
    ],
)
def test_a_held_tensor_is_the_same_function_during_and_after_the_stage(lab, net, optimizer):
    run = lab.run(net, {"stages.train.hold": ["T1"], "stages.train.optimizer": optimizer})

    assert run.moved() == {name for name in run.weights() if name.startswith("T2.")}
    w = run.weights("build")
    h = np.load("data.npz")["x"] @ w["stem.kernel"] @ w["shared.kernel"]
    t1 = h @ w["T1.spectralnormalization_1.kernel"] / np.sqrt(1 + 1e-3)
    assert run.metrics("train")["t1"] == pytest.approx(np.sum(t1**2), rel=1e-5)


def test_gradients_pass_through_a_frozen_scope_whose_statistics_stay(lab, net):
    run = lab.run(net, {"stages.train.freeze": ["T1", "T2"]})
    assert run.moved() == {"stem.kernel", "stem.bias", "shared.kernel", "shared.bias"}


def test_excluding_a_reuse_excludes_every_use(lab, net):
    assert (
        not {"shared.kernel", "shared.bias"}
        & lab.run(net, {"stages.train.freeze": ["again"]}).moved()
    )


def test_a_selector_reaches_down_to_one_variable(lab, net):
    run = lab.run(net, {"stages.train.only": ["**.beta"]})
    assert run.moved() == {"T1.batchnormalization_1.beta", "T2.batchnormalization_1.beta"}


@pytest.mark.parametrize(
    ("only", "dropping"), [(["head"], {"top", "loose"}), (["body.fc"], {"top", "loose", "body"})]
)
def test_only_rests_a_dropout_just_where_its_scope_has_variables_and_none_trains(
    lab, only, dropping
):
    run = lab.run(
        """
        data: {d: {values: {x: [[1, 1, 1, 1, 1, 1, 1, 1]]}}}
        graph:
          inputs: {x: {shape: [8]}}
          nodes:
            top: {type: Dropout, in: x, rate: 0.5}
            loose: {in: x, layers: [{type: Dropout, rate: 0.5}]}
            body:
              in: x
              layers: [{name: drop, type: Dropout, rate: 0.5}, {name: fc, type: Dense, units: 8}]
            head: {type: Dense, in: body + top + loose, units: 1}
        stages:
          - {type: train, data: d, loss: head, optimizer: SGD, steps: 1,
             metrics: {top: top != 1, loose: loose != 1, body: body.drop != 1}}
        """,
        {"stages.train.only": only},
    )
    assert {name for name in ("top", "loose", "body") if run.metrics("train")[name]} == dropping


def test_exclusions_last_for_their_stage_only(lab):
    second = "      - {name: later, type: train, data: d, loss: T3, steps: 1, optimizer: SGD}"
    run = lab.run(FOUNDING + second, {"stages.train.hold": ["T1"]})
    assert run.moved("later", before="train") == START.keys()


def test_the_proof_fails_the_run_when_an_excluded_variable_is_made_to_move(lab, monkeypatch):
    def nudge(step):
        variable = step.model.variables["T1.a"]
        variable.assign(np.nextafter(keras.ops.convert_to_numpy(variable), 3))

    monkeypatch.setattr(Step, "finish", nudge)
    with pytest.raises(tfpipe.TfpipeError, match=r"changed T1\.a, which it freezes") as raised:
        lab.run(FOUNDING, {"stages.train.hold": ["T1"]}, out="out")

    record = json.loads((lab.folder / "out/run.json").read_text())
    assert (raised.value.exit_code, record["status"]) == (1, "failed")
    assert record["stages"][0]["status"] == "failed"
    assert not (lab.folder / "out/train/weights.npz").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"freeze": ["T"]}, "'T' matches nothing"),
        ({"freeze": ["stem.kernal"]}, "'stem.kernal' matches nothing"),
        ({"freeze": ["**"]}, "nothing to train"),
        ({"hold": ["loss"]}, "nothing to train"),
        ({"freeze": ["stem"], "updates": [{"stem.bias": 0}]}, "is updated, but it is frozen"),
    ],
)
def test_an_impossible_exclusion_is_refused(lab, net, keys, message):
    assert message in lab.error(net, {f"stages.train.{k}": v for k, v in keys.items()}).message


def test_a_random_draw_cannot_be_held(lab):
    changes = {"graph.nodes.u": "random_normal([])", "stages.train.hold": ["T1"]}
    assert "depends on a random op" in lab.error(FOUNDING, changes).message


@pytest.mark.filterwarnings("ignore:.*has no gradient")
@pytest.mark.parametrize(
    ("term", "expected"), [("c", [True]), ("(c > 0)", [True, False])], ids=["gradient", "none"]
)
def test_only_a_missing_gradient_makes_a_second_step(lab, monkeypatch, term, expected):
    trains_c, call = [], Step.__call__

    def traced(step, *arguments):
        trains_c.append("c" in step.partition.trained)
        return call(step, *arguments)

    monkeypatch.setattr(Step, "__call__", traced)
    lab.run(FOUNDING, {"graph.nodes.T3": f"T1 + T2 + {term}"})
    assert trains_c == expected


@pytest.mark.filterwarnings("ignore:.*has no gradient", "ignore:.*selects nothing")
def test_rates_may_overlap_on_a_variable_with_no_gradient(lab):
    rules = {"stages.train.per_scope": {"c*": {"scale": 2}, "*c": {"scale": 3}}}
    assert "neither is more specific" in lab.error(FOUNDING, rules).message
    run = lab.run(FOUNDING, {**rules, "graph.nodes.T3": "T1 + T2 + (c > 0)"})
    assert run.stage("train")["frozen"] == ["c"]


def test_a_variable_with_no_gradient_gets_a_warning_and_is_left_alone(lab):
    changes = {"graph.nodes.T3": "T1 + T2 + (c > 0)", "stages.train.optimizer": "AdamW"}
    with pytest.warns(UserWarning, match="depends on c, but has no gradient"):
        run = lab.run(FOUNDING, changes)
    assert run.stage("train")["frozen"] == ["c"]
    assert "c" not in run.moved()

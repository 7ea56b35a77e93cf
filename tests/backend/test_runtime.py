"""XLA, the fused updates and mixed precision, each against the plain path."""

import json

import numpy as np
import pytest

import tfpipe
from tfpipe.backend.compat import tracing
from tfpipe.backend.training import loss_scale
from tfpipe.backend.training.loop import Loop
from tfpipe.backend.training.trainer import Trainer
from tfpipe.backend.xla import jit
from tfpipe.engine import built

SPEC = """
    data: {d: {path: data.npz}}
    graph:
      inputs: {x: {shape: [6, 2]}, y: {dtype: int32}}
      nodes:
        body: {in: x, layers: [{name: first, type: Flatten}, {type: Dense, units: 4}]}
        out: {type: Dense, in: body, units: 3}
        loss: sparse_categorical_crossentropy(y, out, from_logits=true)
    stages:
      - {type: train, data: d, loss: loss, steps: 11, batch_size: 4,
         optimizer: {type: AdamW, learning_rate: 0.05}}
"""
FIRST = "graph.nodes.body.layers.first"
LSTM = {FIRST: {"name": "first", "type": "LSTM", "units": 3}}
POOLED = {
    "graph.nodes.body.layers": [{"type": "Dense", "units": 2}, "MaxPooling1D", "Flatten"],
}
UNITS = "graph.nodes.body.layers.dense_1.units"
LONG = {"stages.train.steps": 100_000}


@pytest.fixture
def spec(lab):
    random = np.random.default_rng(0)
    lab.arrays(x=random.normal(size=(18, 6, 2)), y=random.integers(3, size=18))
    return SPEC


def assert_close(one, other, tolerance):
    assert one.moved()
    for name, weight in one.weights().items():
        np.testing.assert_allclose(other.weights()[name], weight, atol=tolerance, err_msg=name)


def test_xla_leaves_the_result_within_rounding_and_resumes_exactly(lab, spec, monkeypatch):
    compiled = {**LSTM, "runtime.jit": True}
    whole = lab.run(spec, compiled)
    assert_close(lab.run(spec, {**LSTM, "runtime.jit": False}), whole, 1e-5)
    assert json.loads((whole.path / "train/.stage.json").read_text())["description"]["xla"]["xla"]

    advance = Trainer.advance

    def interrupted(trainer, most):
        if trainer.done == 7:
            raise KeyboardInterrupt
        advance(trainer, 1)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "advance", interrupted)
        lab.run(spec, compiled, out="out")
    resumed = lab.run(spec, compiled, out="out").stage("train")
    assert resumed["resumed_from_step"] == 7
    assert resumed["weights_sha256"] == whole.stage("train")["weights_sha256"]


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        (LONG, "many ops that it can join"),
        (
            {**LONG, "stages.train.metrics": {"right": "argmax(out, axis=-1) == y"}},
            "many ops that it can join",
        ),
        ({**LONG, "graph.nodes.out.activation": "gelu"}, "many ops that it can join"),
        ({}, "too short"),
        # Its large tensors make a stage long enough that is too short with small ones.
        ({"stages.train.steps": 3000}, "too short"),
        ({"stages.train.steps": 3000, UNITS: 80_000}, "many ops that it can join"),
        (
            {**LONG, UNITS: 100_000},
            "no faster on tensors of this size",
        ),
        ({**LONG, **POOLED}, "cannot run MaxPoolGrad"),
    ],
)
def test_auto_goes_by_what_the_stage_computes(lab, spec, changes, why):
    overrides = [tfpipe.spec.Override.of(path, value) for path, value in changes.items()]
    with built(tfpipe.graph.load_plan(lab.write(spec), overrides), lambda event: None) as pipeline:
        choice = pipeline.stages["train"].description["xla"]
    assert why in choice["why"]
    assert choice["xla"] == (why == "many ops that it can join")


def test_jit_true_refuses_what_xla_cannot_run(lab, spec):
    compiled = {**POOLED, "runtime.jit": True}
    error = lab.error(spec, compiled)
    assert "MaxPoolGrad" in error.message
    assert "seed.deterministic: false" in error.hint
    assert lab.run(spec, {**compiled, "seed.deterministic": False}).moved()


def test_xla_gets_the_step_of_a_convolution_and_not_the_loop(lab, spec, monkeypatch):
    loops, compile_loop = [], Loop.compile
    monkeypatch.setattr(
        Loop, "compile", lambda *given, **how: loops.append(given[0]) or compile_loop(*given, **how)
    )
    convolution = {"type": "Conv1D", "filters": 2, "kernel_size": 3}
    nodes = {"graph.nodes.body.layers": [convolution, {"type": "Dropout", "rate": 0.5}, "Flatten"]}
    assert_close(lab.run(spec, nodes), lab.run(spec, {**nodes, "runtime.jit": True}), 1e-5)
    [traced] = (loop._compiled for loop in loops)
    assert not traced.function_def.attr["_XlaMustCompile"].b
    assert any("_XlaMustCompile" in op.node_def.attr for op in tracing.all_ops(traced.graph))

    lab.arrays(x=np.ones((8, 6, 2)), y=[0, 1, 2, 3, 0, 1, 2, 0])
    with pytest.raises(tfpipe.TfpipeError, match="'loss' cannot be computed"):
        lab.run(spec, {**nodes, "runtime.jit": True})


@pytest.mark.parametrize(
    "layers",
    [
        [{"type": "DepthwiseConv1D", "kernel_size": 3}],
        [
            {"type": "Reshape", "target_shape": [2, 3, 2]},
            {"type": "ConvLSTM1D", "filters": 1, "kernel_size": 2},
        ],
    ],
)
def test_jit_true_warns_of_convolutions_that_would_crawl(lab, spec, layers):
    changes = {"graph.nodes.body.layers": [*layers, "Flatten"], "runtime.jit": True}
    overrides, events = [tfpipe.spec.Override.of(*each) for each in changes.items()], []
    with built(tfpipe.graph.load_plan(lab.write(spec), overrides), events.append) as pipeline:
        assert not pipeline.stages["train"].description["xla"]["xla"]
    assert "runs without XLA, as it is many times slower" in str(events)


def test_xla_does_not_hide_a_label_that_is_out_of_range(lab, spec, monkeypatch):
    monkeypatch.setattr(jit, "FEWEST_OPS", 0)
    lab.arrays(x=np.ones((8, 6, 2)), y=[0, 1, 2, 3, 0, 1, 2, 0])
    with pytest.raises(tfpipe.TfpipeError, match="'loss' cannot be computed"):
        lab.run(spec)


@pytest.mark.parametrize(
    "optimizer",
    [
        {"type": "AdamW", "weight_decay": 0.5, "beta_1": 0.5, "epsilon": 0.01},
        {"type": "SGD", "momentum": 0.9, "nesterov": True, "weight_decay": 0.5},
    ],
)
def test_a_fused_update_is_that_of_keras(lab, spec, monkeypatch, optimizer):
    changes = {"stages.train.optimizer": optimizer, "stages.train.no_decay": ["**.bias"]}
    fused = lab.run(spec, changes)
    monkeypatch.setattr("tfpipe.backend.optimizers.optimizer.can_fuse", lambda *given: False)
    assert_close(lab.run(spec, changes), fused, 1e-5)


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_computes_in_16_bits_and_keeps_float32_weights(
    lab, spec, policy, monkeypatch
):
    monkeypatch.setattr(loss_scale, "INITIAL_SCALE", 2.0**10)
    stages = spec + "      - {type: predict, data: d, outputs: [out]}"
    changes = {"stages.train.optimizer": "SGD"}
    plain, mixed = (
        lab.run(stages, changes),
        lab.run(stages, {**changes, "runtime.precision": policy}),
    )
    assert_close(plain, mixed, 2e-3)
    out = mixed.predictions()["out"]
    assert out.dtype == mixed.weights()["out.kernel"].dtype == np.float32
    assert not np.any(out.view(np.uint32) & 0x1FFF)  # the bits that neither short type has


def test_loss_scaling_saves_small_gradients_and_skips_an_overflow(lab, spec):
    changes = {"runtime.precision": "mixed_float16", "stages.train.steps": 3}
    tiny = {
        "stages.train.loss": "1e-8 * loss",
        "stages.train.optimizer": {"type": "SGD", "learning_rate": 1e6},
    }
    assert_close(
        lab.run(spec, {**tiny, "stages.train.steps": 3}), lab.run(spec, changes | tiny), 2e-3
    )
    assert lab.run(spec, changes | {"stages.train.loss": "1e4 * loss"}).moved() == set()


@pytest.mark.parametrize(
    ("key", "value", "hint"),
    [
        ("runtime.precision", "float16", "'mixed_float16'"),
        ("runtime.precision", "float64", "`graph.dtype`"),
        ("runtime.threads", 2, "under `seed`"),
        ("jit", True, "under `runtime`"),
        ("stages.train.jit", True, "the spec's `runtime`"),
    ],
)
def test_a_misplaced_setting_is_pointed_to_its_place(lab, spec, key, value, hint):
    assert hint in lab.error(spec, {key: value}).hint

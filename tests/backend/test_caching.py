import copy

import numpy as np
import pytest

from tfpipe.backend.compat import tracing
from tfpipe.backend.training.trainer import Trainer
from tfpipe.backend.xla.jit import JitChoice
from tfpipe.data import storage
from tfpipe.errors import RunError
from tfpipe.stages.train import stage as train

SPEC = {
    "data": {"d": {"files": {"train": "train.npz", "held": "held.npz"}}},
    "graph": {
        "inputs": {"x": {"shape": [6]}, "y": {}},
        "nodes": {
            "seen": "x / 16",
            "base": {"type": "Dense", "units": 5, "activation": "tanh", "in": "seen"},
            "bent": {"type": "ReLU", "negative_slope": 0.5, "in": "base"},
            "head": {"type": "Dense", "units": 1, "in": "bent"},
            "loss": "square(head[:, 0] - y)",
        },
    },
}
STAGE = {
    "type": "train",
    "data": "d.train",
    "validation": "d.held",
    "loss": "loss",
    "optimizer": "Adam",
    "epochs": 3,
    "batch_size": 8,
    "freeze": ["base"],
}
PLAIN = {"runtime.cache": False}


def spec(nodes=(), graph=(), **keys):
    made = copy.deepcopy(SPEC) | {"stages": [STAGE | keys]}
    made["graph"]["nodes"].update(nodes)
    made["graph"].update(graph)
    return made


@pytest.fixture(autouse=True)
def rows(lab):
    random = np.random.default_rng(0)
    for name, count in (("train", 30), ("held", 11)):
        x = random.uniform(0, 16, (count, 6)).astype("float32")
        words = random.choice(["a", "b", "c"], count)
        lab.arrays(f"{name}.npz", x=x, y=x[:, 0] / 9, word=words, ids=x.astype("int32") // 4)


@pytest.fixture
def caches(monkeypatch):
    made, real = [], train.FeatureCache
    monkeypatch.setattr(train, "FeatureCache", lambda *given: made.append(real(*given)) or made[-1])
    return made


@pytest.fixture
def planned(lab, monkeypatch):
    """A spec's cache, with no step traced or taken."""

    class Planned(BaseException):
        pass

    def stop(*given, real=train.FeatureCache):
        raise Planned(real(*given))

    def cache_of(spec):
        with monkeypatch.context() as patch, pytest.raises(Planned) as raised:
            patch.setattr(train, "FeatureCache", stop)
            lab.run(spec)
        return raised.value.args[0]

    return cache_of


def assert_alike(one, other, stage="train"):
    for name, value in other.weights(stage).items():
        if value.dtype.kind == "f":
            np.testing.assert_allclose(one.weights(stage)[name], value, atol=1e-6, err_msg=name)
    assert one.metrics(stage) == pytest.approx(other.metrics(stage), rel=1e-5)


def test_the_result_is_that_of_the_plain_path_and_the_cache_is_freed(lab, caches):
    measured = spec(metrics={"spread": "sqrt(mean(square(bent)))", "inner": "mean(base, axis=1)"})
    assert_alike(lab.run(measured), lab.run(measured, PLAIN))
    cache, off = caches
    assert {"bent"} < set(cache.training.cached) and cache.training.inputs == ["y"]
    assert cache.validation.cached == cache.training.cached
    assert not cache.training.kept and not cache.validation.kept
    assert (cache.description["bytes"], cache.description["on_disk"]) == (41 * (5 + 1) * 4, False)
    assert off.description["why_not"] == "`cache: false`"


def test_turns_share_what_none_of_them_trains(lab, caches):
    turns = [
        {"name": "a", "loss": "loss", "optimizer": "SGD", "only": ["head"]},
        {"name": "b", "loss": "square(mid - 1)", "optimizer": "SGD", "only": ["mid"], "every": 2},
    ]
    nodes = {"mid": layer("Dense", "bent", units=3), "head": layer("Dense", "mid", units=1)}
    both = spec(nodes, alternate=turns)
    del both["stages"][0]["loss"], both["stages"][0]["optimizer"]
    assert_alike(lab.run(both), lab.run(both, PLAIN))
    assert caches[0].nodes == ["bent"]


def test_updates_read_the_cache_and_the_inputs_behind_it(lab, caches):
    nodes = {"level": {"type": "Variable", "value": 0.0, "trainable": False}}
    updated = spec(nodes, updates=[{"level": "level / 2 + mean(bent) + max(x) / 16"}])
    cached = lab.run(updated)
    assert_alike(cached, lab.run(updated, PLAIN))
    assert "level" in cached.moved()
    assert (caches[0].nodes, caches[0].training.inputs) == (["bent"], ["x", "y"])


def test_what_an_update_moves_is_not_cached(planned):
    nodes = {"gain": {"type": "Variable", "value": 1.0, "trainable": False}, "seen": "x * gain"}
    cache = planned(spec(nodes, updates=[{"gain": "gain / 2"}]))
    assert not cache.nodes and "is trained or updated" in cache.description["why_not"]


def test_a_later_stage_caches_from_the_new_weights(lab, caches):
    both = spec(name="tune")
    both["stages"].insert(0, {**STAGE, "name": "all", "freeze": ["head"], "epochs": 2})
    assert_alike(lab.run(both), lab.run(both, PLAIN), "tune")
    assert [cache.nodes for cache in caches[:2]] == [[], ["bent"]]


@pytest.mark.parametrize("on_disk", [False, True])
def test_resume_is_exact(lab, monkeypatch, caches, on_disk):
    if on_disk:
        monkeypatch.setattr(storage, "MOST_BYTES_IN_MEMORY", 500)
    whole, advance = lab.run(spec()).stage("train"), Trainer.advance

    def interrupted(trainer, most):
        assert caches[-1].training.kept["bent"].on_disk == on_disk
        if trainer.done == 6:
            raise KeyboardInterrupt
        advance(trainer, 1)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "advance", interrupted)
        lab.run(spec(), out="out")
    resumed = lab.run(spec(), out="out").stage("train")
    assert resumed["resumed_from_step"] == 6
    assert resumed["weights_sha256"] == whole["weights_sha256"]
    assert resumed["metrics"] == whole["metrics"]


def layer(kind, source="x", **arguments):
    return {"type": kind, "in": source, **arguments}


RISING = {"type": "PolynomialDecay", "initial_learning_rate": 1.0, "end_learning_rate": 2.0}
WITH_GAIN = {"graph": {"placeholders": {"gain": 1.0}}, "feed": {"gain": RISING}}


@pytest.mark.parametrize(
    ("nodes", "keys", "why"),
    [
        ({"seen": layer("GaussianNoise", stddev=1.0)}, {}, "seen is in training mode"),
        ({"seen": "x * 2 if is_training else x"}, {}, "seen is in training mode"),
        ({"seen": "x * gain"}, WITH_GAIN, "changes during the stage"),
        ({"seen": "x + random_normal([6])"}, {}, "seen draws random numbers"),
        ({"seen": "x - mean(x, axis=0)"}, {}, "seen combines examples"),
        ({"seen": layer("Softmax", axis=0)}, {}, "seen combines examples"),
        ({"seen": layer("ActivityRegularization", l1=0.1)}, {}, "seen adds to the loss"),
        ({"loss": "square(grad(head, x)[:, 0] - y)"}, {}, "x is needed by `grad`"),
        ({}, {"freeze": ["base.kernel[:2]", "base.bias"]}, "base is trained or updated"),
        ({}, {"epochs": 1}, "shorter than two epochs"),
        ({"base": layer("Dense", units=2000)}, {}, "too large"),
        ({"base": layer("Rescaling", scale=2.0)}, {}, "is trained"),
    ],
)
def test_nothing_is_cached(planned, nodes, keys, why):
    cache = planned(spec(nodes, **keys))
    assert not cache.nodes and why in cache.description["why_not"]


def test_the_cache_ends_before_dropout(planned):
    assert planned(spec({"bent": layer("Dropout", "base", rate=0.5)})).nodes == ["base"]


def test_a_masked_tensor_is_not_cached(planned):
    nodes = {
        "seen": layer("Embedding", "ids", input_dim=4, output_dim=3, mask_zero=True),
        "base": layer("Dense", "seen", units=2),
        "bent": layer("SimpleRNN", "base", units=2),
    }
    inputs = {"inputs": {"ids": {"shape": [6], "dtype": "int32"}, "y": {}}}
    assert planned(spec(nodes, inputs, freeze=["seen", "base"])).nodes == []
    assert planned(spec(nodes, inputs, freeze=["seen", "base", "bent"])).nodes == ["bent"]


def test_a_cached_lookup_lets_xla_take_the_rest(lab):
    inputs = {"inputs": {"word": {"dtype": "string"}, "y": {}}}
    lookup = spec({"seen": layer("StringLookup", "word", output_mode="one_hot")}, inputs)
    del lookup["stages"][0]["freeze"]
    assert_alike(lab.run(lookup, {"runtime.jit": True}), lab.run(lookup, PLAIN))


def test_no_gradient_is_taken_through_what_nothing_upstream_needs(lab, monkeypatch):
    def op_types(graph):
        for op in graph.get_operations():
            yield op.type
            for inner in tracing.inner_graphs(op):
                yield from op_types(inner)

    steps = []
    monkeypatch.setattr(
        "tfpipe.backend.training.trainer.choose",
        lambda jit, loop, *_: steps.append(set(op_types(loop.graph))) or JitChoice(False, ""),
    )
    lab.run(spec())
    lab.run(spec(), PLAIN)
    lab.run(spec(freeze=["head"]))
    found = [types & {"Tanh", "TanhGrad"} for types in steps]
    assert found == [set(), {"Tanh"}, {"Tanh", "TanhGrad"}]


def test_windows_and_several_results(lab, caches):
    wave = np.sin(np.arange(40) / 3)
    (lab.folder / "wave.csv").write_text("v\n" + "\n".join(map(str, wave)))
    nodes = {
        "base": layer("SimpleRNN", units=3, return_state=True),
        "state": "base[1]",
        "bent": layer("Dropout", "state", rate=0.5),
    }
    windows = spec(nodes, {"inputs": {"x": {"shape": [6, 1]}, "y": {}}}, data="d")
    del windows["stages"][0]["validation"]
    inputs = {"x": ["v"], "y": {"column": "v", "ahead": 1}}
    windows["data"] = {
        "d": {"path": "wave.csv", "window": {"length": 6, "stride": 2}, "inputs": inputs}
    }
    assert_alike(lab.run(windows), lab.run(windows, PLAIN))
    assert caches[0].nodes == ["state"]


def test_a_fault_is_followed_into_the_cached_part(lab):
    with pytest.raises(RunError, match="it began in 'seen'"):
        lab.run(spec({"seen": "log(-x)", "bent": "base"}))


def test_a_result_in_16_bits_can_be_kept_on_disk(lab, monkeypatch, caches):
    monkeypatch.setattr(storage, "MOST_BYTES_IN_MEMORY", 100)
    mixed = {"runtime.precision": "mixed_bfloat16"}
    cached, plain = lab.run(spec(), mixed), lab.run(spec(), mixed | PLAIN)
    assert caches[0].on_disk and caches[0].bytes == 41 * 5 * 2
    assert cached.metrics("train") == pytest.approx(plain.metrics("train"), rel=0.02)

import json

import numpy as np
import pytest
import yaml

import tfpipe
from tfpipe.backend.training.batches import Batches
from tfpipe.seeds import _stable_order, derive, permutation

NOISY = """
    seed: {value: 5, threads: 2}
    data: {d: {path: data.npz}}
    graph:
      inputs: {x: {shape: [6]}}
      nodes:
        left: {type: Dense, in: x, units: 6}
        right: {type: Dense, in: x, units: 6}
        drop: {type: Dropout, in: left + right, rate: 0.5}
        twin: {type: Dropout, in: left + right, rate: 0.5}
        cell: {type: LSTM, in: "drop[:, :, null]", units: 2, dropout: 0.5}
        loss: square(cell + random_normal([2]))
    stages:
      - {type: train, data: d, loss: loss, optimizer: Adam, epochs: 2, batch_size: 4}
      - {type: predict, data: d, outputs: [drop, twin], feed: {is_training: true}}
"""


@pytest.fixture
def noisy(lab):
    lab.arrays(x=np.random.default_rng(0).normal(size=(10, 6)))
    return NOISY


def test_a_new_process_gives_the_same_bytes(lab, noisy):
    here = lab.run(noisy)
    there = lab.python("-m", "tfpipe", "run", "spec.yaml", "--json", PYTHONHASHSEED="123")
    assert there.returncode == 0, there.stderr
    assert "tensorflow/" not in there.stderr and "WARNING" not in there.stderr

    record = json.loads(there.stdout)
    folder = lab.folder / "runs/spec" / record["id"]
    for file in ("build/weights.npz", "train/weights.npz", "predict/predictions.npz"):
        assert (folder / file).read_bytes() == (here.path / file).read_bytes()


def test_an_unrelated_node_and_the_order_of_nodes_change_nothing(lab, noisy):
    before = lab.run(noisy)
    spec = yaml.safe_load(noisy)  # written back with its keys sorted
    spec["graph"]["nodes"]["aaa"] = {
        "in": "x",
        "layers": [{"type": "Dense", "units": 6}, {"type": "Dropout", "rate": 0.5}],
    }
    spec["stages"][0]["metrics"] = ["aaa"]
    after = lab.run(spec)

    for name, weight in before.weights().items():
        assert after.weights()[name].tobytes() == weight.tobytes(), name
    np.testing.assert_array_equal(after.predictions()["drop"], before.predictions()["drop"])


def test_nodes_of_one_shape_have_their_own_values_and_masks(lab, noisy):
    same = {"type": "RandomNormal", "seed": 1}
    run = lab.run(noisy, {f"graph.nodes.{n}.kernel_initializer": same for n in ("left", "right")})
    assert not np.any(run.weights("build")["left.kernel"] == run.weights("build")["right.kernel"])
    assert np.any((run.predictions()["drop"] == 0) != (run.predictions()["twin"] == 0))


def test_a_seed_on_a_node_replaces_the_root_beneath_it(lab, noisy):
    pinned = {"graph.nodes.left.seed": 9, "graph.nodes.drop.seed": 9}
    one, two = (lab.run(noisy, {**pinned, "seed.value": value}) for value in (1, 2))

    def same_start(name):
        return np.array_equal(one.weights("build")[name], two.weights("build")[name])

    def same_mask(name):
        return np.array_equal(one.predictions()[name] == 0, two.predictions()[name] == 0)

    assert same_start("left.kernel") and same_mask("drop")
    assert not (
        same_start("right.kernel") or same_start("cell.recurrent_kernel") or same_mask("twin")
    )


def test_each_step_draws_anew(lab):
    run = lab.run("""
        graph:
          nodes:
            w: {type: Variable, value: 1}
            kept: {type: Variable, value: 0, shape: [1, 200], trainable: false}
            drop: {type: Dropout, in: "ones([1, 200])", rate: 0.5}
        stages:
          - {type: train, loss: w, optimizer: SGD, steps: 2, updates: [{kept: kept + drop}]}
    """)
    assert set(run.weights()["kept"].flat) == {0, 2, 4}


def test_each_batch_of_a_prediction_draws_anew(lab):
    lab.arrays(x=np.ones((4, 64)))
    run = lab.run("""
        data: {d: {path: data.npz}}
        graph:
          inputs: {x: {shape: [64]}}
          nodes: {drop: {type: Dropout, in: x, rate: 0.5, training: true}}
        stages: [{type: predict, data: d, outputs: [drop], batch_size: 1}]
    """)
    assert len(np.unique(run.predictions()["drop"], axis=0)) == 4


def test_each_epoch_stage_and_seed_has_its_own_order():
    orders = [
        Batches(50, 8, True, root, stage).order(epoch).tolist()
        for root, stage, epoch in [(0, "a", 0), (0, "a", 1), (0, "b", 0), (1, "a", 0)]
    ]
    assert len(set(map(tuple, orders))) == 4
    assert all(sorted(order) == list(range(50)) for order in orders)


def test_the_derivation_is_the_released_one():
    # printf '[1217, "initial", "fc.kernel"]' | sha256sum
    assert derive(1217, "initial", "fc.kernel").to_bytes(8, "little").hex() == "0b896c3d56ef35bf"
    assert permutation(1, 8).tolist() == [3, 5, 2, 7, 0, 6, 1, 4]


def test_a_thread_count_that_can_no_longer_be_set_is_refused(lab, noisy):
    lab.run(noisy)
    with pytest.raises(tfpipe.TfpipeError, match="threads: 1"):
        lab.run(noisy, {"seed.threads": 1})


def test_equal_draws_keep_their_order_in_a_shuffle():
    draws = np.random.default_rng(0).integers(5, size=300).astype(np.uint64)
    assert _stable_order(draws).tolist() == sorted(range(300), key=draws.__getitem__)

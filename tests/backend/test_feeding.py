import numpy as np
import pytest

from tfpipe.backend.batches import Batches, Portion
from tfpipe.backend.feeding import feed_of
from tfpipe.data.staged import read_data

SPEC = """
data: {d: {path: data.npz, stream: STREAM}}
graph:
  inputs: {x: {shape: [3]}, y: {shape: [1]}, word: {dtype: string}}
  nodes:
    out: {type: Dense, units: 1, in: x}
    loss: mean(square(out - y))
stages:
  - {type: train, data: d, loss: loss, optimizer: Adam, epochs: 3, batch_size: 4}
  - {type: predict, data: d, outputs: [out, word], batch_size: 10}
"""


@pytest.fixture(autouse=True)
def small_chunks(lab, monkeypatch):
    monkeypatch.setattr("tfpipe.backend.feeding.MOST_ROWS_A_CHUNK", 12)
    random = np.random.default_rng(0)
    lab.arrays(x=random.normal(size=(43, 3)), y=np.arange(43), word=np.arange(43).astype(str))


def test_streaming_gives_the_same_bytes(lab):
    held, streamed = (lab.run(SPEC.replace("STREAM", word)) for word in ("false", "true"))
    assert held.moved()
    np.testing.assert_equal(streamed.weights(), held.weights())
    np.testing.assert_equal(streamed.predictions(), held.predictions())
    assert streamed.metrics("train") == held.metrics("train")


@pytest.mark.parametrize("size", [1, 4, 20])
def test_a_stream_starts_at_any_step(lab, size):
    rows = read_data(lab.plan(SPEC.replace("STREAM", "true"))).rows["predict"]
    batches = Batches(43, size, True, 0, "train")
    steps = 3 * batches.per_epoch
    feed = feed_of(rows, ["word"], batches, steps, Portion())
    for step in [*range(steps), *np.random.default_rng(0).permutation(steps)[:8].tolist()]:
        data, block = feed.at(step, 2)
        assert len(data["word"]) <= max(12, size)
        for offset, places in enumerate(block):
            epoch, done = divmod(step + offset, batches.per_epoch)
            expected = batches.order(epoch)[done * size : (done + 1) * size]
            assert data["word"].numpy()[places].astype(int).tolist() == expected.tolist()

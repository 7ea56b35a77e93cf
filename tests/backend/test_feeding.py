import numpy as np
import pytest

from tfpipe.backend.distribute.strategy import BatchShard
from tfpipe.backend.training.batches import Batches
from tfpipe.backend.training.feeding import feed_of
from tfpipe.data.load import read_data
from tfpipe.data.rows import Rows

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
    monkeypatch.setattr("tfpipe.backend.training.feeding.MOST_ROWS_A_CHUNK", 12)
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
    feed = feed_of(rows, ["word"], batches, steps, BatchShard())
    for step in [*range(steps), *np.random.default_rng(0).permutation(steps)[:8].tolist()]:
        data, block = feed.at(step, 2)
        assert len(data["word"]) <= max(12, size)
        for offset, places in enumerate(block):
            epoch, done = divmod(step + offset, batches.per_epoch)
            expected = batches.order(epoch)[done * size : (done + 1) * size]
            assert data["word"].numpy()[places].astype(int).tolist() == expected.tolist()


@pytest.mark.parametrize(("stream", "size"), [("true", 6), ("true", 20), ("false", 43)])
def test_a_worker_takes_only_its_own_rows(lab, monkeypatch, stream, size):
    rows = read_data(lab.plan(SPEC.replace("STREAM", stream))).rows["predict"]
    batches = Batches(43, size, False, 0, "train")
    read, take = [], Rows.take
    monkeypatch.setattr(Rows, "take", lambda *given: read.extend(given[1]) or take(*given))
    # The second half of each batch. With 6, the last has one row, which stands in.
    halves = [batch[len(batch) // 2 + len(batch) % 2 :] for batch in batched(43, size)]
    expected = [half or [42] for half in halves]

    feed = feed_of(rows, ["word"], batches, batches.per_epoch, BatchShard(1, 2))
    for step, own in enumerate(expected):
        data, [line] = feed.at(step, 1)
        words = data["word"].numpy().astype(int)
        assert (words if batches.is_whole else words[line[-len(own) :]]).tolist() == own
    assert sorted(read) == [row for own in expected for row in own]


def batched(count, size):
    return [list(range(start, min(start + size, count))) for start in range(0, count, size)]

"""A stage's files cost what they hold."""

import csv
import json
import tracemalloc

import numpy as np

from tfpipe.runs.artifacts import npz, predictions
from tfpipe.runs.artifacts.class_scores import ClassScores
from tfpipe.runs.artifacts.tables import write_table
from tfpipe.runs.record import is_text_of, to_text


def test_one_long_text_does_not_pad_the_others(tmp_path):
    texts = np.array([b"ok", "n\u00e9".encode(), b""] * 2000, object).reshape(-1, 2)
    texts[5, 1] = b"w" * 10_000
    npz.write_arrays(path := tmp_path / "a.npz", {"long": texts, "plain": texts[:2]})
    assert path.stat().st_size < 100_000
    expected = [[cell.decode() for cell in row] for row in texts]
    assert npz.read_arrays(path)["long"].tolist() == expected
    with np.load(path) as stored:
        assert stored["plain"].dtype == "U2" and stored["plain"].tolist() == expected[:2]
        cells = np.split(stored["long:utf8"], stored["long:ends"].ravel()[:-1])
        assert [bytes(cell) for cell in cells] == list(texts.flat)


def test_a_vocabulary_with_a_long_token_is_stored_and_loaded(lab, monkeypatch):
    monkeypatch.setattr(npz, "_PADDED_BYTES", 1000)
    words = [f"w{index}" for index in range(300)] + ["z" * 5000]
    lab.arrays(x=np.array(words))
    predict = {"type": "predict", "data": "rows", "outputs": {"ids": "ids", "x": "x"}}
    train = {"type": "train", "data": "rows", "loss": "loss", "optimizer": "SGD", "steps": 1}
    spec = {
        "data": {"rows": {"path": "data.npz"}},
        "graph": {
            "inputs": {"x": {"dtype": "string"}},
            "nodes": {
                "ids": {"type": "StringLookup", "in": "x"},
                "e": {"type": "Embedding", "in": "ids", "input_dim": 302, "output_dim": 1},
                "loss": "e * e",
            },
        },
        "stages": [train, predict],
    }
    run = lab.run(spec)
    assert (run.path / "build/weights.npz").stat().st_size < 20_000
    assert npz.read_arrays(run.path / "predict/predictions.npz")["x"].tolist() == words
    load = {"type": "load", "from": str(run.path / "build/weights.npz")}
    loaded = lab.run({**spec, "stages": [load, predict]})
    assert sorted(loaded.predictions()["ids"]) == list(range(1, 302))


def test_predictions_are_written_a_chunk_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(predictions, "_CELLS_AT_ONCE", 300)
    scores = np.random.default_rng(0).random((10_000, 2), np.float32)
    names = np.array([b"=a", b"b"] * 5000, object)
    outputs = {"p": scores, "name": names}
    tracemalloc.start()
    write_table(
        path := tmp_path / "p.csv", predictions.csv_header(outputs), predictions.csv_rows(outputs)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert path.read_bytes().startswith(b"p[0],p[1],name\r\n")
    header, *rows = csv.reader(path.read_text().splitlines())
    assert header == ["p[0]", "p[1]", "name"]
    assert (np.array([row[:2] for row in rows], np.float32) == scores).all()
    assert [row[2] for row in rows] == ["'=a", "b"] * 5000


def record_of(classes):
    scores = ClassScores(tuple(range(classes)), np.eye(classes, dtype=np.int64))
    return {"stages": [{"confusion": scores.to_json(), "\u00e9": [[], {}, None, 0.5]}]}


def test_a_large_confusion_matrix_takes_a_line_a_row():
    assert to_text(record_of(10)) == json.dumps(record_of(10), indent=2) + "\n"
    text = to_text(record := record_of(200))
    assert json.loads(text) == record and len(text) < 3 * 200**2
    assert is_text_of(record, text) and is_text_of(record, json.dumps(record, indent=2) + "\n")
    assert not is_text_of(record, json.dumps(record))

"""`pad`, against Keras's `pad_sequences`."""

import json

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from tfpipe.data.load import read_data
from tfpipe.errors import InputError

LISTS = [[4, 17, 9], [], [5], [1, 2, 3, 4, 5, 6], [7, 8]]
TAGS = [["O", "PER"], ["LOC"], ["O", "O", "ORG"]]


def save(folder, kind, lists):
    path = folder / f"rows.{kind}"
    if kind == "parquet":
        pq.write_table(pa.table({"n": range(len(lists)), "v": lists}), path)
    elif kind == "jsonl":
        path.write_text("".join(json.dumps({"n": n, "v": v}) + "\n" for n, v in enumerate(lists)))
    elif kind == "csv":
        rows = (f"{n},{' '.join(map(str, v))}\n" for n, v in enumerate(lists))
        path.write_text("n,v\n" + "".join(rows))
    else:
        with tf.io.TFRecordWriter(str(path)) as writer:
            for n, items in enumerate(lists):
                example = tf.train.Example()
                feature = example.features.feature
                feature["n"].int64_list.value.append(n)
                if items and isinstance(items[0], str):
                    feature["v"].bytes_list.value.extend(map(str.encode, items))
                else:
                    feature["v"].int64_list.value.extend(items)
                writer.write(example.SerializeToString())
    return path.name


@pytest.fixture
def padded(lab):
    def padded(kind, lists, shape, dtype="int32", source=None, **binding):
        keys = {"path": save(lab.folder, kind, lists), "inputs": {"x": {"column": "v", **binding}}}
        spec = {
            "data": {"d": keys | (source or {})},
            "graph": {"inputs": {"x": {"shape": shape, "dtype": dtype}}},
            "stages": [{"type": "predict", "data": "d", "outputs": {"seen": "x"}}],
        }
        data = read_data(lab.plan(spec))
        return data.rows["predict"].arrays["x"].tolist(), data

    return padded


every_format = pytest.mark.parametrize("kind", ["parquet", "jsonl", "csv", "tfrecord"])


@every_format
@pytest.mark.parametrize("length", [4, None])
@pytest.mark.parametrize("lists", [LISTS, [[1, 2], [], [3, 4]], [[1], [2]]])
def test_lists_are_padded_and_cut_at_the_end(padded, kind, length, lists):
    rows, data = padded(kind, lists, [length], pad=-1)
    expected = keras.utils.pad_sequences(lists, length, padding="post", truncating="post", value=-1)
    assert rows == expected.tolist()
    cut = ["cut 1 of 5 rows to the length 4 of 'x'"] if length and lists is LISTS else []
    assert [note.message for note in data.notes] == cut


@every_format
def test_a_null_axis_takes_the_longest_kept_row_on_disk_too(padded, kind, monkeypatch):
    monkeypatch.setattr("tfpipe.data.readers.typed.CHUNK_ROWS", 2)
    monkeypatch.setattr("tfpipe.data.binding.padding._BYTES_AT_ONCE", 24)
    rows, data = padded(kind, LISTS, [None], source={"where": "n != 3", "stream": True}, pad=0)
    assert rows == [[4, 17, 9], [0, 0, 0], [5, 0, 0], [7, 8, 0]]
    assert data.rows["predict"].streamed


@every_format
def test_items_can_be_labels_or_words(padded, kind):
    rows, data = padded(kind, TAGS, [None], classes="auto", pad=-1, source={"where": "n != 1"})
    assert data.classes["x"] == ("LOC", "O", "ORG", "PER")
    assert rows == [[1, 3, -1], [1, 1, 2]]
    rows, _ = padded(kind, TAGS, [2], classes=["PER", "O", "X"], pad="O", spellings={"LOC": "X"})
    assert rows == [[1, 0], [2, 1], [1, 1]]
    rows, _ = padded(kind, [["why", "?"], ["NA"]], [None], "string", pad="")
    assert rows == [["why", "?"], ["NA", ""]]


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
def test_items_can_have_a_shape(padded, kind):
    rows, _ = padded(kind, [[], [[1, 2], [3, 4]], None, [[5, 6]]], [None, 2], "float32", pad=0)
    assert rows == [[[0, 0], [0, 0]], [[1, 2], [3, 4]], [[0, 0], [0, 0]], [[5, 6], [0, 0]]]


@pytest.mark.parametrize(
    ("lists", "shape", "binding", "words"),
    [
        (LISTS, [4], {}, "{column: NAME, pad: 0}"),
        (LISTS, [], {"pad": 0}, "`pad` works along the first axis"),
        (LISTS, [4], {"pad": 0.5}, "is int32, and cannot be padded with 0.5"),
        (LISTS, [4], {"pad": ""}, "is int32, and cannot be padded with ''"),
        (LISTS, [4, 2], {"pad": 0}, "Declare it with shape: [4]."),
        (LISTS, [4], {"pad": 0, "column": ["n", "v"]}, "'pad' needs one column"),
        ([[1], [2, 2.5]], [4], {"pad": 0}, "row 2, column 'v': '2.5' is not a whole number"),
        ([[1], [2, None]], [4], {"pad": 0}, "row 2, column 'v': an empty cell is a missing value"),
        (TAGS, [4], {"pad": "o", "classes": "auto"}, "'o' is not one of the classes"),
    ],
)
def test_mistakes_are_named(padded, lists, shape, binding, words):
    with pytest.raises(InputError) as raised:
        padded("jsonl", lists, shape, **binding)
    [mistake] = raised.value.diagnostics
    assert words in f"{mistake.message} {mistake.hint}"


def test_nan_can_pad_floats(padded):
    rows, _ = padded("parquet", [[1.5], [2.5, 3.5]], [2], "float32", pad=float("nan"))
    np.testing.assert_array_equal(rows, [[1.5, np.nan], [2.5, 3.5]])

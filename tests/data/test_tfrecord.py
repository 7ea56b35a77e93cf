import io
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tfpipe.data.binding import pixels
from tfpipe.data.readers import typed
from tfpipe.data.readers.tfrecord import read_tfrecord
from tfpipe.data.row_files import paths_in
from tfpipe.errors import InputError, Position, Source
from tfpipe.spec.types import InputDecl, Located, ReadOptions

AT = Position(Source("spec.yaml", "path"), 0, 4)


def example(row):
    made = tf.train.Example()
    for name, values in row.items():
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
        getattr(made.features.feature[name], kind).value.extend(values)
    return made.SerializeToString()


@pytest.fixture
def write(tmp_path):
    def write(rows, compression=""):
        with tf.io.TFRecordWriter(str(path := tmp_path / "t.tfrecord"), compression) as writer:
            for row in rows:
                writer.write(row if isinstance(row, bytes) else example(row))
        return path

    return write


def chunks(path, **keys):
    reading = ReadOptions(**{key: Located(value, at=AT) for key, value in keys.items()})
    return list(read_tfrecord(path, "t", AT, reading))


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_reads_what_tensorflow_wrote_in_chunks(write, monkeypatch, compression):
    monkeypatch.setattr(typed, "CHUNK_ROWS", 128)
    rows = [
        {"x": [i / 2, 1.0], "n": [2**60 + i], "s": [b"\xc3\xa9" + b"a" * i]} for i in range(300)
    ]
    tables = chunks(write(rows, compression))
    assert [table.count for table in tables] == [128, 128, 44]
    assert tables[1].column("n", AT).row_numbers[0] == 129
    x, n = (np.concatenate([t.column(name, AT).numbers() for t in tables]) for name in "xn")
    assert x.tolist() == [row["x"] for row in rows]
    assert n.tolist() == [row["n"][0] for row in rows]
    assert tables[2].column("s", AT).texts()[-1] == "é" + "a" * 299


def test_an_absent_feature_is_a_missing_value(write):
    (table,) = chunks(write([{"n": [1]}, {"s": [b"a"]}, {"n": [-9]}]), missing=(-9,))
    assert table.column("n", AT).missing().tolist() == [False, True, True]
    assert table.column("s", AT).missing().tolist() == [True, False, True]


def test_a_feature_may_first_appear_in_a_later_chunk(write, monkeypatch):
    monkeypatch.setattr(typed, "CHUNK_ROWS", 1)
    tables = chunks(write([{"n": [1]}, {"n": [2], "s": [b"a"], "v": [1.0, 2.0]}]))
    assert [table.column("s", AT).texts().tolist() for table in tables] == [[""], ["a"]]
    found = [table.column("v", AT).numbers() for table in tables]
    np.testing.assert_equal(found, [[[np.nan, np.nan]], [[1, 2]]])


def test_an_uneven_feature_is_refused_only_when_used(write):
    (table,) = chunks(write([{"a": [1], "b": [1]}, {"a": [2], "b": [1, 2]}]))
    assert table.column("a", AT).numbers().tolist() == [1, 2]
    with pytest.raises(InputError, match=r"record 2: 'b' is int64_list\[2\], but int64_list\[1\]"):
        table.column("b", AT).numbers()


def test_bytes_are_decoded_as_images_but_not_as_text(write):
    Image.new("RGB", (5, 5), (9, 8, 7)).save(encoded := io.BytesIO(), "PNG")
    (table,) = chunks(write([{"x": [encoded.getvalue()]}]))
    column, decl = table.column("x", AT), InputDecl(at=AT, shape=(1, 2, 3), dtype="float32")
    assert pixels.holds_images(column, decl)
    assert pixels.decode(column, decl, Path()).tolist() == [[[[9, 8, 7]] * 2]]
    assert paths_in(column, Path()) == []
    with pytest.raises(InputError, match="is not UTF-8 text"):
        column.texts()


def test_every_damaged_byte_and_every_cut_is_named(write):
    path = write([{"x": [1.5]}] * 3)
    whole = path.read_bytes()
    size = len(whole) // 3
    for place in range(size, 2 * size):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with pytest.raises(InputError, match="record 2: it is corrupt"):
            chunks(path)
    for place in range(size + 1, 2 * size):
        path.write_bytes(whole[:place])
        with pytest.raises(InputError, match="record 2: the file is cut short"):
            chunks(path)


def test_a_cut_gzip_file_is_named(write):
    path = write([{"x": [1.5]}] * 3, "GZIP")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="cut short"):
        chunks(path)


def test_other_messages_are_refused(write):
    with pytest.raises(InputError, match=r"record 1: it is not a tf\.train\.Example"):
        chunks(write([b"\xff\xff"]))
    sequence = tf.train.SequenceExample()
    sequence.feature_lists.feature_list["x"].feature.add().float_list.value.append(1)
    with pytest.raises(InputError, match="SequenceExample"):
        chunks(write([sequence.SerializeToString()]))


def test_a_key_for_text_files_is_refused(write):
    with pytest.raises(InputError, match="'delimiter' does not apply"):
        chunks(write([]), delimiter=";")

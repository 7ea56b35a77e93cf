"""Oversized data is refused at a limit that the environment raises, and unused data is not read."""

import gzip
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image

from tfpipe.data.load import read_data
from tfpipe.data.readers import read_table
from tfpipe.data.readers.tables import parquet_batches
from tfpipe.errors import InputError
from tfpipe.spec.types import ReadOptions

LONG = "w" * 3000


def spec(path, x=None, **source):
    return {
        "data": {"rows": {"path": path, **source}},
        "graph": {"inputs": {"x": x or {}}},
        "stages": [{"type": "predict", "data": "rows", "outputs": {"x": "x"}}],
    }


def read(lab, *arguments, **source):
    return read_data(lab.plan(spec(*arguments, **source))).rows["predict"].arrays["x"]


def workbook(path, rows, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    book.save(path)


def write_texts(path, texts):
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress("\n".join(["x", *texts]).encode()))
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(json.dumps({"x": text}) for text in texts))
    elif path.suffix == ".tfrecord":
        with tf.io.TFRecordWriter(str(path)) as writer:
            for text in texts:
                example = tf.train.Example()
                example.features.feature["x"].bytes_list.value.append(text.encode())
                writer.write(example.SerializeToString())
    elif path.suffix == ".xlsx":
        workbook(path, [["x"], *([text] for text in texts)])
    else:
        pq.write_table(pa.table({"x": texts}), path, use_dictionary=path.stem != "plain")


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("t.csv.gz", "line 11"),
        ("t.jsonl", "line 10"),
        ("t.parquet", "row 10"),
        ("plain.parquet", "row 10"),
        ("t.xlsx", "a cell"),
        ("t.tfrecord", "record 10"),
    ],
)
def test_a_long_row_is_refused_until_the_limit_is_raised(lab, monkeypatch, name, place):
    texts = [*"abcdefghi", LONG, "z"]
    write_texts(lab.folder / name, texts)
    monkeypatch.setenv("TFPIPE_MAX_ROW_BYTES", "2000")
    error = lab.error(spec(name, {"dtype": "string"}))
    assert place in error.message and "past the limit of 2,000 bytes" in error.message
    assert "TFPIPE_MAX_ROW_BYTES" in error.hint
    monkeypatch.setenv("TFPIPE_MAX_ROW_BYTES", "3100")
    assert read(lab, name, {"dtype": "string"}).tolist() == texts


def test_lines_that_end_in_a_carriage_return_are_lines(lab, monkeypatch):
    monkeypatch.setenv("TFPIPE_MAX_ROW_BYTES", "2000")
    (lab.folder / "t.csv").write_bytes(b"x\r" + b"1\r" * 5000)
    assert len(read(lab, "t.csv")) == 5000


def test_too_many_columns(lab, monkeypatch):
    monkeypatch.setenv("TFPIPE_MAX_COLUMNS", "2")
    (lab.folder / "t.csv").write_text("x,y,z\n1,2,3\n")
    assert "a row of 3 cells is past the limit of 2 columns" in lab.error(spec("t.csv")).message


def test_a_far_cell_is_refused(lab, monkeypatch):
    workbook("t.xlsx", [["x", "y"], [1, 2]], XFD9000="stray")
    assert "9,000 rows by 16,384 columns, is past" in lab.error(spec("t.xlsx")).message
    monkeypatch.setenv("TFPIPE_MAX_SHEET_CELLS", "200000000")
    assert "row 9000: 'stray' is to the right" in lab.error(spec("t.xlsx")).message


def test_a_large_image_is_refused_from_its_header(lab, monkeypatch):
    Image.new("1", (13_000, 13_000)).save("big.png")
    (lab.folder / "t.csv").write_text("x\nbig.png\n")
    error = lab.error(spec("t.csv", {"shape": [4, 4, 1]}))
    assert "'big.png', of 13,000 by 13,000, is past the limit" in error.message
    Image.new("L", (10, 10), 7).save("big.png")
    monkeypatch.setenv("TFPIPE_MAX_IMAGE_PIXELS", "99")
    assert "limit of 99 pixels" in lab.error(spec("t.csv", {"shape": [4, 4, 1]})).message
    monkeypatch.setenv("TFPIPE_MAX_IMAGE_PIXELS", "100")
    assert (read(lab, "t.csv", {"shape": [4, 4, 1]}) == 7).all()


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
def test_pillow_has_its_own_limit_back_after_a_read(lab, monkeypatch, name):
    Image.new("L", (10, 10), 7).save(name)
    (lab.folder / "t.csv").write_text("x\n" + f"{name}\n" * 20)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 9)
    assert (read(lab, "t.csv", {"shape": [4, 4, 1], "dtype": "int32"}) == 7).all()
    assert Image.MAX_IMAGE_PIXELS == 9
    monkeypatch.setenv("TFPIPE_MAX_IMAGE_PIXELS", "99")
    with pytest.raises(InputError):
        read(lab, "t.csv", {"shape": [4, 4, 1]})
    assert Image.MAX_IMAGE_PIXELS == 9


@pytest.mark.parametrize(("length", "ahead"), [(10**12, None), (2, 2**63 - 1)])
def test_a_huge_window_is_refused(lab, length, ahead):
    (lab.folder / "t.csv").write_text("x\n1\n2\n3\n")
    inputs = {"x": {"column": "x", "ahead": ahead} if ahead else "x"}
    error = lab.error(spec("t.csv", {"shape": [None]}, window={"length": length}, inputs=inputs))
    assert "past the limit of 10,000,000 rows" in error.message


def test_a_limit_changes_no_run_id_and_must_be_a_number(lab, monkeypatch):
    (lab.folder / "t.csv").write_text("x\n1\n2\n")
    first = lab.run(spec("t.csv")).record["id"]
    monkeypatch.setenv("TFPIPE_MAX_ROW_BYTES", "999999999")
    assert lab.run(spec("t.csv")).record["id"] == first
    monkeypatch.setenv("TFPIPE_MAX_ROW_BYTES", "1GB")
    assert "TFPIPE_MAX_ROW_BYTES is '1GB'" in lab.error(spec("t.csv")).message


def test_only_the_used_columns_of_parquet_are_read(lab, monkeypatch):
    monkeypatch.setenv("TFPIPE_MAX_ROW_BYTES", "2000")
    columns = {"notes": [LONG] * 4, "P1": [1, 2, 3, 4], "a": [{"keep": k} for k in (1, 1, 0, 1)]}
    pq.write_table(pa.table({**columns, "kind": list("uvuv")}), "t.parquet")
    source = {"where": "a.keep == 1", "group": "kind", "split": {"a": 0.5, "b": 0.5}}
    assert read(lab, "t.parquet", inputs={"x": "p*"}, **source).tolist() == [1, 2, 4]
    assert "notes" in lab.error(spec("t.parquet", inputs={"x": "note"})).hint
    with pytest.raises(InputError, match="past the limit"):
        read(lab, "t.parquet", {"dtype": "string"}, inputs={"x": "notes"})


def test_long_text_after_short_text_comes_in_small_chunks(lab, monkeypatch):
    monkeypatch.setattr(parquet_batches, "CHUNK_BYTES", 5000)
    texts = ["a"] * 100 + [LONG] * 100
    write_texts(path := lab.folder / "t.parquet", texts)
    chunks = [each.columns[0].texts() for each in read_table(path, "t", None, ReadOptions())]
    assert np.concatenate(chunks).tolist() == texts
    assert max(sum(map(len, chunk)) for chunk in chunks) < 15_000


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_wide_table_keeps_its_order_and_names_its_wrong_cell(lab, name):
    def write(columns):
        table = pa.table({f"c{index}": cells for index, cells in enumerate(columns)})
        (pa.csv.write_csv if name == "t.csv" else pq.write_table)(table, name)

    columns = [np.arange(3) * 100 + index + (0.5 if index % 3 else 0) for index in range(40)]
    write(columns)
    assert (read(lab, name, {"shape": [40]}, inputs={"x": "c*"}) == np.array(columns).T).all()
    write([*columns[:25], [1.0, 1e300, 1.0], *columns[26:]])
    error = lab.error(spec(name, {"shape": [40]}, inputs={"x": "c*"}))
    assert f"row {3 if name == 't.csv' else 2}, column 'c25'" in error.message

"""Tables as other tools write them: JSON arrays, partitions, images, tensors and dates."""

import bz2
import io
import json
import pickle
from datetime import UTC, date, datetime
from itertools import permutations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tfpipe.cli import main
from tfpipe.data.fingerprint import fingerprint
from tfpipe.data.readers.tables import json_array

ROWS = [{"x": 1.5, "s": "a ], {é"}, {"s": "b", "x": 2}, {"x": -3e2, "n": {"v": [1, 2]}}]


def saved(name, content):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        pq.write_table(pa.table(content), path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("size", [1, 7, 1 << 20])
@pytest.mark.parametrize(("indent", "encoding"), [(None, "utf-8-sig"), (1, "utf-16")])
def test_json_arrays_however_they_are_cut(read, monkeypatch, size, indent, encoding):
    monkeypatch.setattr(json_array, "CHUNK_BYTES", size)
    path = saved("t.json", json.dumps(ROWS, indent=indent).encode(encoding))
    assert read(path, x="float32") == [1.5, 2, -300]
    assert read(path, inputs={"x": "s"}, x="string") == ["a ], {é", "b", ""]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[{"x": 1}, {"x": 2}', "after row 2: the file is cut short"),
        ('[{"x": 1}, {"x": }]', "row 2: not JSON at character 7"),
        ('[{"x": 1} {"x": 2}]', "after row 1: expected , or ]"),
        ('[{"x": 1}][{"x": 2}]', "goes on after the end of its array"),
        ("[[1, 2]]", "row 1: this is not a JSON object"),
        ('[{"x": 1},\n]', "after row 1: a comma ends the array"),
        ("[]", "is empty"),
        ('// rows\n[{"x": 1}]', "starts with a comment"),
        ('{\n "data": [{"x": 1}]\n}', "this object spans several lines"),
        (f'[{{"x": "{"a" * 200}"}}]', "row 1 is past the limit of 100 bytes"),
    ],
)
def test_broken_json_is_named(refusal, monkeypatch, text, said):
    monkeypatch.setenv("TFPIPE_MAX_ROW_BYTES", "100")
    assert said in refusal(saved("t.json", text), x="float32")


def test_a_header_in_brackets_is_no_json(read):
    assert read("[m],x\n1,2\n", x="float32") == [2]


def test_hive_partitions_are_columns_when_named(read):
    rows = {"v": [1, 2, 3], "year": [2023, 2024, 2024], "city": ["A/B é", None, "C"]}
    pq.write_to_dataset(pa.table(rows), "rows", partition_cols=["year", "city"])
    path = Path("rows")
    expected = pyarrow.dataset.dataset(path, partitioning="hive").to_table().to_pydict()
    assert read(path, inputs={"x": "year"}, x="int32") == expected["year"]
    assert read(path, inputs={"x": "city"}, x="string") == [c or "" for c in expected["city"]]
    assert read(path, inputs={"x": "*"}, x="int32") == expected["v"]
    assert read(path, inputs={"x": "v"}, where="year > 2023 and isnan(city)", x="int32") == [2]


def test_a_file_s_own_column_wins_over_its_folder(read):
    assert read(saved("x=1/t.csv", "x\n2\n"), x="int32") == [2]


@pytest.mark.parametrize("path", ["rows", "rows/k=%d/t.csv"])
def test_only_a_named_partition_is_in_the_fingerprint(lab, path):
    def of(value, column):
        plan = lab.plan(
            {
                "data": {"d": {"path": path.replace("%d", str(value)), "inputs": {"x": column}}},
                "graph": {"inputs": {"x": {}}},
                "stages": [{"type": "predict", "data": "d", "outputs": {"seen": "x"}}],
            }
        )
        return fingerprint(plan.spec.data["d"], {"x": plan.graph.nodes["x"].decl})

    folder = saved("rows/k=1/t.csv", "v\n5\n").parent
    named, unnamed = of(1, "k"), of(1, "v")
    folder.rename("rows/k=2")
    assert of(2, "k") != named
    assert of(2, "v") == unnamed


def encoded(pixels, kind):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["PNG", "BMP", "PPM"])
def test_parquet_images(read, kind):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 2, 2, 3)
    files = [encoded(each, kind) for each in pixels]
    table = {
        "plain": files,
        "within": [{"bytes": each, "path": "gone.png"} for each in files],
        "beside": [{"bytes": None, "path": str(saved(f"{i}.png", f))} for i, f in enumerate(files)],
    }
    path = saved("t.parquet", table)
    for column in table:
        assert read(path, inputs={"x": column}, x=("int32", [2, 2, 3])) == pixels.tolist()


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 2, 1)])
def test_parquet_tensors(read, axes):
    tensors = np.arange(48, dtype=np.float32).reshape(2, 2, 3, 4).transpose(axes)
    path = saved("t.parquet", {"x": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)})
    assert read(path, x=("float32", tensors.shape[1:])) == tensors.tolist()


@pytest.mark.parametrize("axes", [*permutations(range(3))])
def test_permuted_tensors_are_read_as_pyarrow_does_or_refused(read, refusal, axes):
    kind = pa.fixed_shape_tensor(pa.float32(), [2, 3, 4], permutation=axes)
    flat = pa.FixedSizeListArray.from_arrays(np.arange(48, dtype=np.float32), 24)
    tensors = pa.ExtensionArray.from_storage(kind, flat)
    path, right = saved("t.parquet", {"x": tensors, "y": [5, 6]}), tensors.to_numpy_ndarray()
    if axes in ((1, 2, 0), (2, 0, 1)):
        assert f"permutation {list(axes)}" in refusal(path, x=("float32", right.shape[1:]))
    else:
        assert read(path, x=("float32", right.shape[1:])) == right.tolist()
    assert read(path, inputs={"x": "y"}, x="int32") == [5, 6]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ('day <= "2024-01-31"', [0, 1]),
        ('day == "2024-01-31"', [1]),
        ('day != "2024-01-31T00:00"', [0, 2, 3]),
        ('"2024-01-31 00:00:00.5" < day', [2]),
        ('day in ["2024-01-30", "2024-02-01 00:00:00"]', [0, 2]),
    ],
)
def test_dates_compare_alike_in_every_format(read, where, kept):
    days, x = [date(2024, 1, 30), date(2024, 1, 31), date(2024, 2, 1), None], [0, 1, 2, 3]
    times = [day and datetime(day.year, day.month, day.day) for day in days]
    rows = [
        {"x": i, "day": t and t.isoformat(timespec="milliseconds")} for i, t in enumerate(times)
    ]
    for data in (
        "day,x\n" + "".join(f"{day or 'NA'},{i}\n" for i, day in enumerate(days)),
        saved("days.parquet", {"day": days, "x": x}),
        saved("times.parquet", {"day": times, "x": x}),
        saved("utc.parquet", {"day": [t and t.replace(tzinfo=UTC) for t in times], "x": x}),
        saved("t.json", json.dumps(rows)),
        {"day": np.array(days, "datetime64[ns]"), "x": np.array(x)},
    ):
        assert read(data, where=where, x="int32") == kept


def test_zones_count_where_both_sides_have_one(read):
    text = (
        "a,b,x\n2024-01-01 00:30+01:00,2023-12-31T23:30Z,0\n2024-01-01 00:30-01:00,2024-01-01,1\n"
    )
    assert read(text, where="a == b", x="int32") == [0]
    assert read(text, where='a < "2024-01-01T00:00Z"', x="int32") == [0]
    assert read(text, where='a >= "2024-01-01"', x="int32") == [0, 1]


def test_formats_that_are_not_read_are_named(refusal):
    pyarrow.feather.write_feather(pa.table({"x": [1]}), "t.feather")
    saved("set/dataset_spec.pb", b"\x01")
    saved("set/123/00000000.shard/00000000.snapshot", b"\x00")
    for path, name in {
        saved("t.arff", "% a, b\n\n@RELATION r\n@attribute x numeric\n@data\n1\n"): "an ARFF file",
        saved("t.pkl", pickle.dumps({})): "a pickle",
        saved("t.csv.bz2", bz2.compress(b"x\n1\n")): "compressed with bzip2",
        Path("t.feather"): "an Arrow or Feather file",
        Path("set"): "a saved tf.data dataset",
    }.items():
        assert f"{name}, a format that is not read" in refusal(path, x="float32")


def test_python_code_is_no_table(refusal):
    assert "load.py is Python code" in refusal(saved("load.py", "x\n1\n"), x="float32")


def test_aligned_numbers_before_a_tab(read):
    path = saved("t.data", 'a     x   name\n1.5   8\t"red barn"\n22.0  4\t"gate"\n3.25  6\t"a b"\n')
    assert read(path, x="int32") == [8, 4, 6]
    assert read(path, inputs={"x": "name"}, x="string") == ["red barn", "gate", "a b"]
    assert read(saved("t.txt", "x\tb\n1 2 3\t0\n4 5 6\t1\n"), x="string") == ["1 2 3", "4 5 6"]


def test_init_takes_a_missing_number_by_value(lab, capsys):
    saved("t.csv", "a,y\n1,-200\n2,-200.0\n" + "".join(f"{i % 4},{i}.5\n" for i in range(13)))
    assert main(["init", "s.yaml", "--data", "t.csv", "--target", "y", "--missing=-200"]) == 0
    assert "Left out (no 'y'): 2 of 15 rows" in capsys.readouterr().out
    assert "missing: [-200]" in Path("s.yaml").read_text()


def test_init_notes_a_second_header_and_its_advice_works(lab, capsys):
    saved("t.csv", "size,y\nAnswer,Answer\n" + "S,yes\nM,no\nL,no\n" * 5)
    words = ["--data", "t.csv", "--target", "y"]
    assert main(["init", "a.yaml", *words]) == 0
    advice = "one row, the first. If that is a second header, give --skip 2 --columns size,y."
    assert advice in capsys.readouterr().out
    assert main(["init", "b.yaml", *words, "--skip", "2", "--columns", "size,y"]) == 0
    assert "'y' has 2 classes" in capsys.readouterr().out


@pytest.mark.parametrize("path", ["rows", "rows/**/*.parquet"])
def test_what_spark_and_others_leave_beside_tables_is_skipped(read, path):
    saved("rows/_k=1/part-0.parquet", {"x": [1]})
    saved("rows/_temporary/0/part-0.parquet", {"x": [2]})
    saved("rows/about.json", '[{"x": 3}]')
    assert read(Path(path), x="int32") == [1]


def test_a_folder_of_json_arrays(read):
    saved("rows/a.json", '[{"x": 1}]')
    saved("rows/b.json", '[{"x": 2}]')
    saved("rows/README.md", "Two rows.")
    assert read(Path("rows"), x="int32") == [1, 2]

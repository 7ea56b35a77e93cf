from pathlib import Path

import numpy as np
import pytest

DIGITS = Path(__file__).parents[2] / "pipelines/data/digits.csv"


def test_digits_match_numpy_and_the_published_class_counts(load):
    data = load(DIGITS, {"x": "p*", "y": "label"}, x=("float32", [8, 8]), y="int32")
    x, y = data.rows(None).arrays.values()
    assert (x.dtype, y.dtype) == (np.float32, np.int32)
    expected = np.loadtxt(DIGITS, delimiter=",", skiprows=1)
    np.testing.assert_array_equal(x, expected[:, :64].reshape(1797, 8, 8))
    assert np.bincount(y).tolist() == [178, 182, 177, 183, 181, 182, 181, 179, 174, 180]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,a\n2,b",
        "\ufeffx,y\r\n1,a\r\n2,b\r\n",
        "x,y\r1,a\r2,b\r",
        "x,y\n\n1,a\n,\n2,b\n\n\n",
        '"x","y"\n"1","a,\n""b"""\n 2 ,5" nail\n',
        "x\n1\n2\n\n",
        "x,y,y\n1,a,a\n2,b,b\n",
    ],
)
def test_spellings_of_one_csv(read, text):
    assert read(text, x="int32") == [1, 2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "<path> t.csv is empty"),
        ("x,y", "<path> t.csv has no rows"),
        ("x,y\n1,2\n\n3\n", "<path> t.csv, row 4: the number of cells is 1, but the header has 2"),
        ('x,y\n1,a\n2,"b\n3,c\n', "<path> t.csv, line 3: a cell starts with a quote"),
        ('x,y\n1,"a\n2,"b"\n3,c\n', "line 2: a cell starts with a quote"),
        ("x,x\n1,2\n", "2 columns named 'x'"),
        ("x\n1\n\n2\n", "row 3, column 'x': an empty cell is a missing value"),
        ('x,y\n1,"a\nb"\n\nq,c\n', "row 4, column 'x': 'q' is not a number"),
    ],
)
def test_bad_csv(refusal, text, expected):
    assert expected in refusal(text, x="float32")


def test_bad_paths(refusal, tmp_path):
    (tmp_path / "digits.xls").touch()
    assert "<path> digit.xls does not exist Did you mean 'digits.xls'?" in refusal(
        tmp_path / "digit.xls"
    )
    (tmp_path / "empty").mkdir()
    assert "empty holds no files" in refusal(tmp_path / "empty")
    assert "<path> " in refusal(tmp_path / ("long" * 100))


@pytest.mark.parametrize("texts", [np.array(["é", "b"]), np.array(["é".encode(), b"b"])])
def test_npz_text_becomes_str(load, texts):
    x = load({"x": texts}, x="string").rows(None).arrays["x"]
    assert (x.dtype, type(x[0]), x.tolist()) == (object, str, ["é", "b"])


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"x": np.array([{}], dtype=object)}, "<path> t.npz: 'x' holds pickled objects"),
        ({"x": np.ones(2), "y": np.ones(3)}, "t.npz: 'x' has 2 rows, but 'y' has 3"),
        ({"x": np.array(1.0)}, "'x' is not an array of rows"),
        ({"x": np.array([1j])}, "'x' holds complex128"),
        ({"x": np.array([b"\xff"])}, "not UTF-8"),
        ({"x": [1, 2], "y": [1]}, "<y> the source 'd': 'y' has 1 row, but 'x' has 2"),
        ({"x": [1, np.nan]}, "row 2, column 'x': nan is a missing value"),
    ],
)
def test_bad_arrays(refusal, data, expected):
    assert expected in refusal(data, x="float32")


def test_an_archive_may_hold_anything_beside_the_arrays_in_use(read, refusal):
    """As mnist.npz does, and files that carry their class names or settings."""
    extras = {"version": np.array(2), "settings": np.array([{}]), "names": np.array([b"\xff"])}
    arrays = {"x_train": np.arange(3), "x_test": np.array([7, 8]), **extras}
    assert read(arrays, {"x": "x_test"}, x="int32") == [7, 8]
    assert read(arrays, {"x": "x_tr*"}, x="int32") == [0, 1, 2]
    assert read({**extras, "x": np.arange(2)}, x="int32") == [0, 1]
    mixed = refusal(arrays, {"x": "x_test", "y": "x_train"}, x="int32", y="int32")
    assert "<x_train> t.npz: 'x_train' has 3 rows, but 'x_test' has 2" in mixed


def test_nan_is_missing_in_an_array_of_text_too(refusal):
    labels = {"x": {"column": "x", "classes": "auto"}}
    assert "'nan' is a missing value" in refusal({"x": np.array(["a", "nan"])}, labels, x="int32")


def test_damaged_npz(refusal, tmp_path):
    np.savez_compressed(path := tmp_path / "a.npz", x=np.arange(1000))
    whole = path.read_bytes()
    path.write_bytes(whole[:200])
    assert "not a complete .npz archive" in refusal(path)
    path.write_bytes(whole[:100] + bytes(100) + whole[200:])
    assert "<path> cannot read a.npz" in refusal(path)


def test_the_order_of_values_changes_nothing(load):
    one, other = (
        load(values, {"x": "a*"}, x=("int32", [2]))
        for values in ({"a10": [10], "a2": [2]}, {"a2": [2], "a10": [10]})
    )
    assert one.rows(None).arrays["x"].tolist() == other.rows(None).arrays["x"].tolist() == [[2, 10]]

import numpy as np
import pytest

TABLE = "b2,age,b1,b[0]\n1,2,3,4\n5,6,7,8\n"


@pytest.mark.parametrize(
    ("columns", "shape", "first_row"),
    [
        ("age", [], 2),
        ("age", [1], [2]),
        ("b?", [2], [1, 3]),
        ("b[0]", [], 4),
        (["age", "b*"], [2, 2], [[2, 1], [3, 4]]),
        ("*", [None, 2], [[1, 2], [3, 4]]),
    ],
)
def test_columns_fill_the_shape(read, columns, shape, first_row):
    assert read(TABLE, {"x": columns}, x=("int32", shape))[0] == first_row


@pytest.mark.parametrize(
    ("shape", "filled"),
    [([6], (6,)), ([2, 3, 1], (2, 3, 1)), ([None, None], (2, 3)), ([None, 3, 1], (2, 3, 1))],
)
def test_an_array_fills_the_shape(read, shape, filled):
    x = np.arange(12).reshape(2, 2, 3)
    assert read({"x": x}, x=("float32", shape)) == x.reshape(2, *filled).tolist()


def test_axes_are_never_reshuffled(refusal):
    error = refusal({"x": np.ones((1, 3, 4, 4))}, x=("float32", [4, 4, 3]))
    assert "<graph.inputs.x> the input 'x' has the shape [4, 4, 3], but each row" in error


@pytest.mark.parametrize(
    ("columns", "shape", "expected"),
    [
        ("Agee", [], "<Agee> t.csv has no column 'Agee' Did you mean 'age'?"),
        ("z*", [], "<z*> no column of t.csv matches 'z*' The columns are age, b1"),
        ("b*", [2], "<inputs.x> the input 'x' has the shape [2], but it gets 3 values a row"),
        ("b*", [], "Declare it with shape: [3]"),
        ("b*", [None, 2], "has the shape [null, 2]"),
        ("age", [None, None], "it gets 1 value a row"),
    ],
)
def test_bad_bindings(refusal, columns, shape, expected):
    assert expected in refusal(TABLE, {"x": columns}, x=("float32", shape))


def test_uneven_lists_are_named_as_the_cause_and_not_the_shape(refusal):
    error = refusal('{"x": [1, 2]}\n{"x": [1]}\n', x=("float32", [2]))
    assert "row 2, column 'x': the shape is [1], but earlier rows have [2]" in error


def test_every_input_reports_its_mistake(refusal):
    error = refusal(TABLE, x="int32", y="int32")
    assert "inputs: {x: COLUMN}" in error
    assert "inputs: {y: COLUMN}" in error


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        ("3.0 1e2 +4", "int32", [3, 100, 4]),
        ("0 255", "uint8", [0, 255]),
        ("9223372036854775807 9007199254740993", "int64", [2**63 - 1, 2**53 + 1]),
        ("18446744073709551615", "uint64", [2**64 - 1]),
        ("0.1 -inf", "float64", [0.1, -np.inf]),
        ("TRUE false 1 0", "bool", [True, False, True, False]),
        ("007 1.50 NA", "string", ["007", "1.50", "NA"]),
    ],
)
def test_cells_keep_their_value(read, cells, dtype, expected):
    assert read("\n".join(["x", *cells.split()]), x=dtype) == expected


@pytest.mark.parametrize(
    ("cell", "dtype", "cause"),
    [
        ("1.5", "int32", "is not a whole number"),
        ("256", "uint8", "does not fit in uint8"),
        ("-1", "uint8", "does not fit in uint8"),
        ("inf", "int32", "does not fit in int32"),
        ("9223372036854775808", "int64", "does not fit in int64"),
        ("9007199254740993.0", "int64", "cannot be read exactly"),
        ("1e39", "float32", "does not fit in float32"),
        ("1e999", "float64", "does not fit in float64"),
        ("0x10", "int32", "is not a number"),
        ("true", "float32", "is not a number"),
        ("2", "bool", "is not true or false"),
        ("NA", "bool", "is a missing value"),
        *[(cell, "float32", "is a missing value") for cell in ("NA", "N/A", "NaN", "null", "?")],
    ],
)
def test_a_bad_cell_is_named(refusal, cell, dtype, cause):
    error = refusal(f"a\n1\n0\n{cell}\n1\n", {"x": "a"}, x=dtype)
    assert f"<a> t.csv, row 4, column 'a': '{cell}' {cause}" in error


@pytest.mark.parametrize(
    ("array", "declared", "expected"),
    [
        ([[1, 2], [3, np.nan]], ("float32", [2]), "row 2, column 'x'[1]: nan is a missing value"),
        ([1, 1.5, 2.5], "int64", "row 2, column 'x': 1.5 is not a whole number (and 1 more"),
        ([2.0**63], "int64", "does not fit in int64"),
        ([2**31], "int32", "does not fit in int32"),
        (["1"], "float32", "'1' is text, not a number"),
        ([1], "string", "1 is not text"),
        ([2], "bool", "2 is not true or false"),
    ],
)
def test_arrays_are_not_retyped(refusal, array, declared, expected):
    assert expected in refusal({"x": np.array(array)}, x=declared)

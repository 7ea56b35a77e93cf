import numpy as np
import pytest

TABLE = """\
x,age,kind,ok,zip code,size
0,30,cat,true,01,9
1,NA,dog,false,1,big
2,5,cat,false,02,10
3,41.5,?,true,2,2
"""


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("age > 10", [0, 3]),
        ("1 <= x < 3", [1, 2]),
        ("not isnan(age)", [0, 2, 3]),
        ("isnan(kind) or isnan(age * 2)", [1, 3]),
        ("kind == 'cat'", [0, 2]),
        ("kind not in ['cat', 'dog']", [3]),
        ("x in [1, 3, 7]", [1, 3]),
        ("ok", [0, 3]),
        ("ok == false and x % 2 == 0", [2]),
        ("`zip code` == '01'", [0]),
        ("`zip code` == 1", [0, 1]),
        ("x < age", [0, 2, 3]),
        ("size != 'big' and size > 5", [0, 2]),
        ("(x if ok else -x) < 0", [1, 2]),
        ("abs(x - 2) ** 2 / 2 < 1 and maximum(x, 1) < pi", [1, 2, 3]),
        ("1 // x > 1", [0]),
        ("x * 9223372036854775807 > 0", [1, 2, 3]),
        ("true", [0, 1, 2, 3]),
    ],
)
def test_where_keeps_rows(read, where, kept):
    assert read(TABLE, where=where, x="int32") == kept


@pytest.mark.parametrize("where", ["byte * 2 > 300", "pair[:, -1] == 0.1", "id - 1 == 2**60"])
def test_arrays_neither_wrap_nor_round(read, where):
    arrays = {
        "x": np.arange(2),
        "byte": np.array([1, 200], np.uint8),
        "pair": np.array([[0.1, 0], [0, 0.1]], np.float32),
        "id": np.array([2**60, 2**60 + 1]),
    }
    assert read(arrays, where=where.replace("2**60", str(2**60)), x="int32") == [1]


def test_only_kept_rows_are_checked_and_they_keep_their_numbers(read, refusal):
    assert read(TABLE, {"x": "age"}, where="not isnan(age)", x="float32") == [30, 5, 41.5]
    assert "row 5, column 'age'" in refusal(TABLE, {"x": "age"}, where="x > 1", x="int32")


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("agee > 1", "<agee> t.csv has no column 'agee' Did you mean 'age'?"),
        ("kind == cat", "Text goes in quotes"),
        ("size > 5", "<size> t.csv, row 3, column 'size': 'big' is not a number"),
        ("x + 1", "expected true or false here, but got a number"),
        ("x + 1 == 'a'", "expected text here, but got a number"),
        ("x > 9", "keeps none of the 4 rows"),
        ("age == null", "write isnan(column)"),
        ("is_nan(age)", "<is_nan> 'where' has no function 'is_nan' Did you mean 'isnan'?"),
        ("abs(x, x) > 1", "abs(x)"),
        ("'c' in kind", "<kind> 'in' needs a list"),
        ("x[0] > 1", "an index picks one value of every row"),
        ("x[()] > 1", "an index picks one value of every row"),
        ("x @ x", "not supported"),
        (f"x < {2**70}", "does not fit in 64 bits"),
    ],
)
def test_bad_conditions(refusal, where, expected):
    assert expected in refusal(TABLE, where=where)


def test_a_condition_gives_one_flag_a_row(refusal):
    assert "Pick one value a row: x[:, 0]" in refusal({"x": [[1, 2]]}, where="x > 0")


def test_dates_without_leading_zeros_compare_by_value(read):
    table = "x,t\n1,2024-3-2 9:30\n2,2024-3-2 10:30\n3,2024-10-1\n"
    assert read(table, where="t > '2024-03-02 10:00'", x="int32") == [2, 3]


@pytest.mark.parametrize("date", ["3/2/2024", "02.03.2024 10:00", "2024/03/02", "2-Mar-24"])
def test_other_dates_are_not_ordered_as_text(refusal, date):
    message = refusal(f"x,t\n1,{date}\n", where="t < '2024-06-01'", x="int32")
    assert f"{date!r} has no order as a date" in message

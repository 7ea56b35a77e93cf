import csv
import gzip
import json
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from tfpipe.data.readers import read_table
from tfpipe.data.readers.tables import delimited, jsonl, parquet_batches, workbook
from tfpipe.data.table.columns import TypedColumn, UnusableColumn, WrittenColumn
from tfpipe.data.table.table import Table
from tfpipe.errors import InputError, Position, Source
from tfpipe.spec.types import Located, ReadOptions

AT = Position(Source("spec.yaml", "path"), 0, 4)
SHARED = Path(__file__).parents[4] / "shared/data"
CLEAN = "x,name\n1.5,José\n1234.25,b c\n"
VALUES = {"x": [1.5, 1234.25], "name": ["José", "b c"]}
NAMED = {"columns": ("x", "name")}


def chunks(path, **keys):
    reading = ReadOptions(**{key: Located(value, at=AT) for key, value in keys.items()})
    return list(read_table(path, path.name, AT, reading))


def join_columns(chunks):
    """One column from its consecutive chunks in one file."""
    first = next((each for each in chunks if isinstance(each, UnusableColumn)), chunks[0])
    joined = {"row_numbers": np.concatenate([c.row_numbers for c in chunks])}
    written = [each.cells for each in chunks if isinstance(each, WrittenColumn)]
    typed = [each for each in chunks if isinstance(each, TypedColumn)]
    if isinstance(first, WrittenColumn):
        joined["cells"] = pa.chunked_array(written)
    elif isinstance(first, TypedColumn):
        joined["cells"] = np.concatenate([each.cells for each in typed])
        if any(each.absent is not None for each in typed):
            joined["absent"] = np.concatenate([each.missing() for each in typed])
    return replace(first, **joined)


def join_chunks(tables):
    in_use = [[c if t.rows is None else c.take(t.rows) for c in t.columns] for t in tables]
    if len(tables) == 1:
        return Table(tables[0].origin, in_use[0])
    return Table(tables[0].origin, [join_columns(each) for each in zip(*in_use, strict=True)])


def values(column):
    cells = column.read(column.kind()).astype(object)
    return np.where(column.missing(), None, cells).tolist()


def contents(path, **keys):
    return {each.name: values(each) for each in join_chunks(chunks(path, **keys)).columns}


def refusal(path, **keys):
    with pytest.raises(InputError) as caught:
        contents(path, **keys)
    return str(caught.value)


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="t.csv"):
        path = tmp_path / name
        if isinstance(content, pa.Table):
            pyarrow.parquet.write_table(content, path)
        elif isinstance(content, dict):
            book = pytest.importorskip("openpyxl").Workbook()
            for title, rows in content.items():
                sheet = book.create_sheet(title)
                for row in rows:
                    sheet.append(row)
            book.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return saved


@pytest.mark.parametrize("name", ["t.csv", "t.dat"])
@pytest.mark.parametrize(
    ("content", "keys"),
    [
        *[(CLEAN.replace(",", mark), {}) for mark in (",", ";", "\t", "|", ", ", " | ", ":")],
        *[(CLEAN.replace("\n", end), {}) for end in ("\r\n", "\r", "\n\n", ",\n", "\n  \n")],
        *[(CLEAN.encode(code), {}) for code in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")],
        (gzip.compress(CLEAN.encode(), mtime=0), {}),
        (CLEAN.encode("cp850"), {"encoding": "cp850"}),
        (CLEAN.replace(",", "§"), {"delimiter": "§"}),
        ("Report\nMade on, Monday, by, me\n\n" + CLEAN, {}),
        ("Report,\n,\n" + CLEAN, {}),
        ('a,b\n"c\n' + CLEAN, {"skip": 2}),
        ("sep=;\nx;name\n1,5;José\n1.234,25;b c\n", {}),
        ('x,name\n"1,5",José\n"1 234,25",b c', {}),
        (' x , name\n1.5, "José"\n"1,234.25", "b c" \n', {}),
        ("|1x3 A note\n1.5, José\n1234.25, b c\n", NAMED),
        ("1,5;José\n1234,25;b c\n", NAMED),
        (CLEAN, NAMED),
        ('  x   name\n 15E-1  José\n1234.25 "b c"\n', {"delimiter": "whitespace"}),
        ('{"x": 1.5, "name": "José"}\n\n{"name": "b c", "x": 1234.25}', {}),
    ],
)
def test_spellings_of_one_table(saved, name, content, keys):
    assert contents(saved(content, name), **keys) == VALUES


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        ("x;y\n1.234;a\n", {}, "row 2, column 'x': '1.234' could be 1.234 or 1234"),
        ('x,y\n"1,234",a\n', {}, 'decimal: ","'),
        ("x;y\n1.5;a\n2,5;b\n", {}, "row 3, column 'x': '2,5' is not a number with the decimal"),
        ("x;y\n1.5;a\n", {"decimal": ","}, "'1.5' is not a number with the decimal mark ','"),
        ("x\ty\n1.200\t1,5\n", {}, "could be 1.200 or 1200"),
        ("x;y\n1,200;1.5\n", {}, "could be 1.200 or 1200"),
        ("x,y\n1,a\n2,b\n3,Total\n", {}, "row 4: this row holds the others' totals"),
        ("1,a\n2,b\n", {}, "row 1: this looks like data"),
        ("1,a\n2,b\n", {"columns": ("x",)}, "2 cells a row, but 'columns' has 1"),
        ("1\n2,b\n3,c\n", NAMED, "row 1: the number of cells is 1"),
        ("x,y\n1,2,3\n4,5,6\n", {}, "row 2: the number of cells is 3"),
        ("Title\nx,y\n1,2\n \n3,4\n5\n", {}, "row 6: the number of cells is 1"),
        ('x,y\n1,"a\n2,b\n', {}, "line 2: a cell starts with a quote"),
        (
            ("x,y\n" + "1,Á\n" * 40_000).encode() + b"2,\xe9\n",
            {},
            "line 40002: the text is not UTF-8",
        ),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "damaged or cut short"),
        (CLEAN, {"encoding": "rot13"}, "unknown encoding"),
        (CLEAN, {"sheet": 1}, "'sheet' does not apply"),
        (CLEAN, {"skip": 9}, "nothing after skip: 9"),
        ('{"x": 1}\n{"x": 2\n', {}, "row 2: not JSON"),
        ('{"x": 1}\n[1]\n', {}, "row 2: this is not a JSON object"),
        ('{"x": 1, "x": 2}\n', {}, "'x' appears twice"),
        ('{"x": [1]}\n{"x": [1, 2]}\n', {}, "row 2, column 'x': the shape is [2]"),
        ('{"x": 1}\n', {"delimiter": ";"}, "'delimiter' does not apply"),
        (pa.table({"x": [[1], [2, 3]]}), {}, "row 2, column 'x': the shape is not [1]"),
        (pa.table({"x": [1]}), {"skip": 0}, "'skip' does not apply"),
        (b"\x11\0\0\0\0\0\0\0" + b"\x90\xff" * 20, {}, "told by its suffix"),
        (b"PK\x03\x04 and no more", {}, "damaged or cut short"),
    ],
)
def test_refusals(saved, content, keys, expected):
    with pytest.raises(InputError) as caught:
        join_chunks(chunks(saved(content), **keys)).columns[0].numbers()
    assert expected in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("cells", [["ÀÉ", "Çà", "été"], ["€", "±°"], ["日本語😀"] * 20_000])
def test_unicode_is_never_taken_for_another_encoding(saved, encoding, cells):
    path = saved("\n".join(["n", *cells, ""]).encode(encoding))
    assert contents(path) == {"n": cells}
    assert chunks(path)[0].warning is None


def test_a_guessed_encoding_is_shown_until_one_is_named(saved):
    path = saved(("x,y\n" + "1,a\n" * 50_000 + "2,Łódź\n").encode("cp1250"))
    warning = chunks(path)[0].warning
    assert "'£ódŸ'" in warning.message
    assert "encoding: cp1252" in warning.hint
    assert chunks(path, encoding="cp1252")[0].warning is None
    assert contents(path, encoding="cp1250")["y"][-1] == "Łódź"


def test_russian_in_eight_bits_is_not_read_in_silence(saved):
    path = saved(("x,y\n" + "1,привет всем\n" * 9).encode("cp1251"))
    assert "'ïðèâåò'" in chunks(path)[0].warning.message
    assert contents(path, encoding="cp1251")["y"][0] == "привет всем"


@pytest.mark.parametrize(("mark", "expected"), [(".", [1.234, 5678]), (",", [1234, 5.678])])
def test_decimal_settles_an_unclear_mark(saved, mark, expected):
    assert contents(saved("x;y\n1.234;a\n5,678;b\n"), decimal=mark)["x"] == expected


def test_a_row_that_is_only_called_total_is_data(saved):
    assert contents(saved("x,y\n1,Esso\n2,Shell\n4,Total\n"))["x"] == [1, 2, 4]


def test_skip_settles_a_header_of_numbers(saved):
    assert contents(saved("2019,2020\n1,2\n"), skip=0) == {"2019": [1], "2020": [2]}


@pytest.mark.parametrize(
    "texts", [['"Hi" he said', '5" nail'], ['"opens', "plain", 'closes"'], ['"alone', "b"]]
)
def test_bare_quotes_in_a_tsv_are_text(saved, texts):
    content = "x\ttext\n" + "".join(f"1\t{text}\n" for text in texts)
    assert contents(saved(content, "t.tsv"))["text"] == texts


@pytest.mark.parametrize("delimiter", ",\t;")
@pytest.mark.parametrize("size", [7, 64, 1000])
def test_the_cut_changes_nothing(tmp_path, monkeypatch, delimiter, size):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", size)
    texts = ["a\n\nb", 'say "x", "y"', "tab\there", "é;", "plain"] * 30
    with (path := tmp_path / "t.txt").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("n", "text"), *enumerate(texts, 2)])
    assert len(chunks(path)) > 1
    assert contents(path) == {"n": list(range(2, 152)), "text": texts}
    assert join_chunks(chunks(path)).columns[0].row_numbers.tolist() == list(range(2, 152))


def test_further_missing_values(saved):
    path = saved("x,y\n-999.0,n.a.\n-9990,nxax\n")
    assert contents(path, missing=(-999, "n.a.")) == {"x": [None, -9990], "y": [None, "nxax"]}


@pytest.mark.parametrize(
    ("cells", "marker", "expected"),
    [
        ("-3.4e+38 -3.40E38 1.5", -3.4e38, [None, None, 1.5]),
        ("1e20 1.0E+20 1e2", 1e20, [None, None, 100]),
        ('99 "99,000" "1,234.5"', 99, [None, 99000, 1234.5]),
        ('"-99,90" "1,5"', -99.9, [None, 1.5]),
        ("9.0 +9 word", 9, [None, None, "word"]),
    ],
)
def test_a_number_that_means_missing_is_matched_by_value(saved, cells, marker, expected):
    text = "x,y\n" + "".join(f"{cell},a\n" for cell in cells.split())
    assert contents(saved(text), missing=(marker,))["x"] == expected


def test_a_name_is_found_in_any_case_but_its_own_case_wins(saved):
    (table,) = chunks(saved("Body  Mass,x,X\n1,2,3\n"))
    found = [table.matching(name, AT)[0].numbers()[0] for name in ("body mass", "body*", "X")]
    assert found == [1, 1, 3]


def test_json_lines_with_lists_and_late_keys(saved, monkeypatch):
    monkeypatch.setattr(jsonl, "CHUNK_BYTES", 1)
    rows = [{"id": 2**60 + 1}, {"v": [[1, None]], "ok": True}, {"id": 3, "a": {"b": "c"}}]
    path = saved("\n".join(map(json.dumps, rows)), "t.jsonl")
    assert len(chunks(path)) == 3
    assert contents(path) == {
        "id": [2**60 + 1, None, 3],
        "v": [[[None, None]], [[1, None]], [[None, None]]],
        "ok": [None, True, None],
        "a.b": [None, None, "c"],
    }


@pytest.mark.parametrize("size", [1, 1 << 20])
def test_parquet_types(saved, monkeypatch, size):
    monkeypatch.setattr(parquet_batches, "CHUNK_BYTES", size)
    plain = {"id": [None, 2**60 + 1], "ok": [False, None], "zip": ["007", None]}
    table = {
        **plain,
        "kind": pa.array(["a", None]).dictionary_encode(),
        "v": [None, [[1.5, None]]],
        "day": [date(2024, 2, 1), None],
        "time": [datetime(2024, 2, 1, 3, 4), None],
        "price": [Decimal("0.10"), Decimal(-9)],
        "a": [{"b": 1}, None],
    }
    assert contents(saved(pa.table(table), "t.parquet"), missing=(-9,)) == {
        **plain,
        "kind": ["a", None],
        "v": [[[None, None]], [[1.5, None]]],
        "day": ["2024-02-01", None],
        "time": ["2024-02-01 03:04:00", None],
        "price": [0.1, None],
        "a.b": [1, None],
    }


def test_a_damaged_parquet_file_gives_its_own_rows_or_an_error(tmp_path):
    path = tmp_path / "t.parquet"
    table = pa.table({"x": [1.0, 2.0, 3.0], "s": ["a", "b", "a"]})
    pyarrow.parquet.write_table(table, path, store_schema=False, write_page_checksum=True)
    whole, said = path.read_bytes(), set()
    for place in range(5, len(whole)):
        path.write_bytes(whole[:place] + b"\0" + whole[place + 1 :])
        try:
            assert list(contents(path).values()) == [[1, 2, 3], ["a", "b", "a"]], place
        except InputError as error:
            said.add(error.diagnostics[0].message)
    assert all(message.startswith("t.parquet is damaged") for message in said)
    assert any("promises 3 rows, and holds 0" in message for message in said)
    assert any("checksum" in message for message in said)


def test_an_empty_parquet_file_has_its_columns(saved):
    assert contents(saved(pa.table({"x": pa.array([], pa.int8())}), "t.parquet")) == {"x": []}


def test_workbook(saved, monkeypatch):
    monkeypatch.setattr(workbook, "CHUNK_BYTES", 1)
    rows = [["Report"], [], ["x", "name"], [1.5, "José"], [], [1234.25, "b c"]]
    path = saved({"data": rows}, "t.xlsx")
    assert contents(path) == VALUES
    assert join_chunks(chunks(path)).columns[0].row_numbers.tolist() == [4, 6]
    path = saved({"notes": [["day"], [date(2024, 2, 1)]], "data": rows}, "t.xlsx")
    assert "2 sheets: 'notes', 'data'" in refusal(path)
    assert "no sheet 'other'" in refusal(path, sheet="other")
    assert contents(path, sheet="data") == contents(path, sheet=3) == VALUES
    assert contents(path, sheet="notes") == {"day": ["2024-02-01"]}


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the published data sets")
def test_published_tables():
    for path in (SHARED / "nist").glob("*.dat"):
        found = contents(path, skip=60, columns=("y", "x"))
        assert [found["y"], found["x"]] == np.loadtxt(path, skiprows=60).T.tolist()
    adult = contents(SHARED / "tables/adult-train.csv", columns=tuple("abcdefghijklmno"))
    assert (len(adult["o"]), adult["o"].count(">50K")) == (32561, 7841)
    wine = SHARED / "tables/winequality-red.csv"
    assert list(contents(wine).values()) == np.loadtxt(wine, delimiter=";", skiprows=1).T.tolist()

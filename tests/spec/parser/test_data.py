import pytest

GRAPH = "graph: {inputs: {x: {}, y: {}, z: {}}}\n"


def source(keys):
    return f"{GRAPH}data: {{d: {{{keys}}}}}\nstages: [{{type: predict, data: d, outputs: [x]}}]"


def test_a_path_starts_from_the_spec(parse, tmp_path):
    (tmp_path / "rows.csv").touch()
    assert parse(source("path: rows.csv")).data["d"].path.value == tmp_path.resolve() / "rows.csv"


def test_a_link_keeps_its_suffix(parse, tmp_path):
    (tmp_path / "blob").touch()
    (tmp_path / "rows.csv").symlink_to(tmp_path / "blob")
    assert parse(source("path: rows.csv")).data["d"].path.value.name == "rows.csv"


def test_a_misspelt_path(refused, tmp_path):
    (tmp_path / "rows.csv").touch()
    refused(source("path: row.csv"), "row.csv", "Did you mean 'rows.csv'?")


def test_bindings(parse):
    inputs = "{x: [a, 'p*'], y: {column: c, classes: auto}, z: {column: c, classes: [b, a]}}"
    found = parse(source(f"values: {{a: [[1, 2]]}}, inputs: {inputs}")).data["d"]
    assert found.values["a"].value == ((1, 2),)
    assert [column.value for column in found.inputs["x"].columns] == ["a", "p*"]
    assert [binding.classes for binding in found.inputs.values()] == [None, (), ("b", "a")]


@pytest.mark.parametrize(
    ("split", "consecutive"),
    [("{b: 0.7, a: 0.2, c: 0.1}", False), ("[{b: 0.7}, {a: 0.2}, {c: 0.1}]", True)],
)
def test_splits(parse, split, consecutive):
    found = parse(source(f"values: {{x: [1]}}, split: {split}")).data["d"].split
    assert list(found.fractions.items()) == [("b", 0.7), ("a", 0.2), ("c", 0.1)]
    assert found.consecutive is consecutive


@pytest.mark.parametrize(
    ("keys", "mark", "words"),
    [
        ("", "d", "`path`"),
        ("path: no/such.csv", "no/such.csv", "starts from the folder of the file"),
        (r'path: "a\0/b"', r'"a\0/b"', ""),
        ("path: spec.yaml, values: {x: [1]}", "values", "`values`"),
        ("valeus: {x: [1]}", "valeus", "Did you mean 'values'?"),
        ("values: {x: [[1, 2], [3]]}", "[3]", "differ in length"),
        ("values: {x: [1, a]}", "a", "mixes 1 and 'a'"),
        ("values: {x: []}", "[]", "cannot be empty"),
        ("values: {x: [1]}, split: {a: 0.8, b: 0.1}", "split", "sum to 0.9, not 1"),
        ("values: {x: [1]}, split: {a: .nan}", ".nan", "must be above 0, not nan"),
        ("values: {x: [1]}, split: {a: 80}", "80", "must be at most 1"),
        ("values: {x: [1]}, split: [{a: 0.5}, {a: 0.5}]", "a", "named twice"),
        ("values: {x: [1]}, split: [{a: 0.5, b: 0.5}]", "{a: 0.5, b: 0.5}", "exactly 1 key"),
        ("values: {x: [1]}, inputs: {x: {column: c, classes: all}}", "all", "auto or a list"),
        ("values: {x: [1]}, inputs: {x: {column: c, classes: [a, a]}}", "a", "holds 'a' twice"),
        ("path: '*.csv'", "'*.csv'", "no file matches"),
        ("files: {a: gone.csv}", "gone.csv", "there is no file"),
        ("files: {a: spec.yaml}, split: {a: 1}", "split", "gives the parts already"),
        ("path: spec.yaml, stratify: y", "stratify", "needs a random `split`"),
        ("path: spec.yaml, stratify: y, split: [{a: 1}]", "stratify", "needs a random `split`"),
        ("path: spec.yaml, group: y", "group", "does nothing"),
        ("path: spec.yaml, window: {length: 2}, split: {a: 1}", "split", "as a list"),
        ("path: spec.yaml, inputs: {y: {column: c, ahead: 0}}", "y", "no `window`"),
        ("path: spec.yaml, delimiter: ',', decimal: ','", "decimal", "same character"),
        ("values: {x: [1]}, skip: 0", "skip", "how to read a file"),
        ("path: ., inputs: {y: {column: c, classes: [a], spellings: {k: b}}}", "b", "not one of"),
        ("path: ., inputs: {y: {column: c, spellings: {k: b, b: a}}}", "b", "itself another"),
        ("values: {x: [1]}, where: x ^ 2", "^", "write **"),
    ],
)
def test_mistakes(refused, keys, mark, words):
    refused(source(keys), mark, words)


def test_an_unreadable_section_hides_no_source(refused):
    stages = "stages: [{type: predict, data: d.test, outputs: [x]}]"
    refused(f"{GRAPH}data: rows.csv\n{stages}", "rows.csv", "must be a mapping")

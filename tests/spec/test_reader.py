import math

import pytest
import yaml

from tfpipe.errors import InputError, Problems, Source
from tfpipe.spec.yaml import limits, reader
from tfpipe.spec.yaml.reader import read_file, read_tree
from tfpipe.spec.yaml.tree import Broken, plain


@pytest.fixture(autouse=True, params=["CBaseLoader", "BaseLoader"])
def either_parser(request, monkeypatch):
    monkeypatch.setattr(reader, "_LOADER", getattr(yaml, request.param, yaml.BaseLoader))


def read(text):
    problems = Problems()
    tree = read_tree(Source("s.yaml", text), problems)
    problems.raise_errors()
    return tree


def only_error(call, *arguments):
    with pytest.raises(InputError) as caught:
        call(*arguments)
    (error,) = caught.value.diagnostics
    return error


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("1e-3", 0.001), ("-.5", -0.5), ("1.", 1.0), ("010", 10), ("0o10", 8), ("0x1F", 31),
        ("+7", 7), ("-.inf", -math.inf), ("True", True), ("~", None), ("", None), ("no", "no"),
        ("on", "on"), ("1:30", "1:30"), ("2024-01-02", "2024-01-02"), ("'1'", "1"),
        ("!!str 1", "1"), ("!!int '1'", 1), ("|\n  1", "1"),
    ],
)  # fmt: skip
def test_scalars_follow_yaml_1_2(written, value):
    found = read(f"a: {written}").entries["a"].value
    assert (found, type(found)) == (value, type(value))


def test_positions_count_characters():
    text = "é😀: 日本語\nb:\n  - {c: 'd é'}\n"
    inner = read(text).entries["b"].items[0]
    at = inner.entries["c"].at
    assert (str(inner.key_at["c"]), text[at.start : at.end]) == ("s.yaml:3:6", "'d é'")


def test_keys_stay_as_written():
    assert plain(read("{010: a, true: b, '<<': c}")) == {"010": "a", "true": "b", "<<": "c"}


def test_own_keys_outrank_merged_ones_and_the_first_merge_wins():
    tree = read("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}")
    assert plain(tree)["c"] == {"x": 3, "y": 1, "z": 2}
    assert tree.entries["c"].key_at["z"].line == 2


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ("a: 1\nb: 2\na: 3", "3:1", "duplicate key 'a'"),
        ("a:\n\tb: 1", "2:1", "a tab"),
        ("a:\n  b: 1\n\tc: 1", "3:1", "a tab"),
        ("a:\n    b: 1\n  c: 1", "3:3", "indent"),
        ("a:\n  b: 1\n    c: 1", "3:5", "indented too far"),
        ("a:\n  - b: 1\n  c: 1", "3:3", "indent"),
        ("  a: 1\nb: 1", "2:1", "indent"),
        ("a: 1\nb:\xa02\nc: 1", "2:3", "looks like a space"),
        ("a:\xa01\n# note\n\nb: 1", "1:3", "looks like a space"),
        ("a: 1\nb\nc: 1", "2:1", "no ':'"),
        ("z: 1\na: b: c", "2:5", "a second ': '"),
        ("a: 'b\nc: 1", "1:4", "quote is never closed"),
        ("a: [1, 2\nb: 1\nc: 1", "1:4", "'[' is never closed"),
        ("a: 1\n---\nb: 2", "2:1", "second YAML document"),
        ("a: !!python/name:os.getcwd ''", "1:4", "'!!python/name:os.getcwd' is not supported"),
        ("a: !thing {b: 1}", "1:4", "'!thing' is not supported"),
        ("a: &a [*a]", "1:8", "no anchor &a"),
        ("a: **.bias", "1:4", "needs quotes"),
        ("a: {<<: 1}", "1:9", "merges a mapping"),
        ("a: {{width}}", "1:5", "cannot be a key"),
        ("a: \x00", "1:4", "U+0000"),
        ("a: 1e999", "1:4", "too large"),
        ("a: " + "9" * 101, "1:4", "100 digits"),
    ],
)
def test_a_syntax_error_is_named_at_its_place(text, place, cause):
    error = only_error(read, text)
    assert str(error.at) == f"s.yaml:{place}"
    assert cause in error.message


@pytest.mark.parametrize("form", ["{a: %s, b: 1}", "{b: 1, a: %s}", "[%s, 1]"])
@pytest.mark.parametrize(
    "expression", ["clip(w, 0, 0)", "f(g(a, b), c) + 1", "x[:, 0]", "${w * 2}", "f(x, [1, 2])"]
)
def test_an_unquoted_expression_is_one_error_and_the_rest_is_read(form, expression):
    problems = Problems()
    tree = read_tree(Source("s.yaml", form % expression), problems)
    (error,) = problems.diagnostics
    assert "needs quotes" in error.message
    assert error.hint == f'Write "{expression}".'
    assert plain(tree) in ({"a": None, "b": 1}, [None, 1])


def test_a_wrong_value_is_marked_broken():
    assert isinstance(read_tree(Source("s", "a: *b"), Problems()).entries["a"], Broken)


def test_brackets_that_belong_to_no_expression_are_text():
    assert plain(read("[f(a), size (cm, b]")) == ["f(a)", "size (cm", "b"]


def test_empty_documents_are_ignored():
    assert plain(read("---\na: 1\n---\n# the end\n")) == {"a": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_bom_and_crlf(tmp_path, encoding):
    (path := tmp_path / "s.yaml").write_bytes("\ufeffa: é\r\nb: 2\r\n".encode(encoding))
    tree = read_file(path, Problems())
    assert plain(tree) == {"a": "é", "b": 2}
    assert (tree.key_at["b"].line, tree.key_at["b"].column) == (2, 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# nothing\n", ":1:1: error: the spec is empty"),
        (b"- a", "not a spec"),
        (b"a: 1\nb: caf\xe9", ":2:7: error: this is not UTF-8"),
        pytest.param(b"a: 1\n" + b"#" * limits.MAX_BYTES, "larger than", id="large"),
        (None, "No such file"),
    ],
)
def test_a_file_that_holds_no_spec(tmp_path, content, cause):
    if content:
        (tmp_path / "s.yaml").write_bytes(content)
    assert cause in str(only_error(read_file, tmp_path / "s.yaml", Problems()))


def test_nesting_is_bounded_through_aliases_too():
    assert "nested" in only_error(read, "[" * 100 + "]" * 100).message
    chain = "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))
    assert "nested" in only_error(read, "a0: &a0 1\n" + chain).message


def test_aliases_count_each_time_they_are_used():
    doubling = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
    assert "grows past" in only_error(read, "a0: &a0 1\n" + doubling).message

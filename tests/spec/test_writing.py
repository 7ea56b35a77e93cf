import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tfpipe.errors import Position, Problems, Source
from tfpipe.spec.templates.expansion import apply_templates
from tfpipe.spec.yaml.reader import read_tree
from tfpipe.spec.yaml.scalars import from_python
from tfpipe.spec.yaml.tree import plain
from tfpipe.spec.yaml.writer import write_yaml

TEXT = (
    st.text(max_size=6)
    | st.text("a1e.-:#$ ,[{(*'\"\n", max_size=6)
    | st.sampled_from(["<<", "null", "1e3", "${a}", "nodes", "stages", "type", "k" * 1100])
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=12,
)


def write(value):
    return write_yaml(from_python(value, Position(Source("", ""), 0, 0)))


def reverse_keys(value):
    if isinstance(value, dict):
        return {key: reverse_keys(value[key]) for key in reversed(value)}
    return list(map(reverse_keys, value)) if isinstance(value, list) else value


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(TEXT, VALUES, min_size=1, max_size=3))
def test_text_reads_back_and_ignores_key_order(value):
    problems, text = Problems(), write(value)
    back = plain(apply_templates(read_tree(Source("s", text), problems), problems))
    assert problems.diagnostics == []
    assert json.dumps(back, sort_keys=True) == json.dumps(value, sort_keys=True)
    assert write(reverse_keys(value)) == text


def test_layout():
    stage = {"optimizer": {"learning_rate": 1e-5, "type": "Adam"}, "type": "train", "name": "no"}
    nodes = {"loss": "f(a, b)", "a": {"units": 1, "in": "f(x, y)", "type": "Dense"}}
    assert write({"stages": [stage], "graph": {"nodes": nodes}, "name": "a$", "version": 1}) == (
        "version: 1\n"
        "name: a$$\n"
        "\n"
        "graph:\n"
        "  nodes:\n"
        '    a: {type: Dense, in: "f(x, y)", units: 1}\n'
        "    loss: f(a, b)\n"
        "\n"
        "stages:\n"
        '  - name: "no"\n'
        "    type: train\n"
        "    optimizer: {type: Adam, learning_rate: 1.0e-05}\n"
    )

import pytest


def spec(*layers):
    nodes = {"net": {"layers": list(layers)}, "twin": {"reuse": "net", "in": "b"}}
    return {"graph": {"inputs": {"a": {}, "b": {}}, "nodes": nodes}}


@pytest.mark.parametrize(
    "first",
    [
        {"type": "ReLU", "in": "a"},
        {"expression": "a / 2"},
        {"layers": [{"expression": "a / 2"}]},
        {"nodes": {"half": "a / 2"}, "output": "half"},
    ],
)
def test_a_reused_chain_reads_its_own_input_however_it_starts(lab, first):
    plan = lab.plan(spec(first, "ReLU"))
    assert [plan.graph.inputs_of([name]) for name in ("net", "twin")] == [("a",), ("b",)]
    assert not plan.warnings


def test_a_first_expression_of_two_outer_names_needs_a_mapping(lab):
    assert "Say which of them to replace" in lab.error(spec({"expression": "a + b"})).hint


def test_a_later_entry_that_names_the_old_input_gets_a_warning(lab):
    [warning] = lab.plan(spec({"type": "ReLU", "in": "a"}, {"expression": "relu_1 + a"})).warnings
    assert "'net.expression_1' reads 'a' by name" in warning.message
    mended = lab.plan(
        spec({"name": "input", "type": "Identity", "in": "a"}, {"expression": "2 * input"})
    )
    assert (mended.warnings, mended.graph.inputs_of(["twin"])) == ((), ("b",))

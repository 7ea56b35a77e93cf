import math

import pytest

from tfpipe.spec.types import MetricDecl, ScopeDecl


def nodes(text):
    return f"graph:\n  inputs: {{x: {{shape: [2]}}}}\n  nodes: {{{text}}}"


def test_types_follow_the_graph(parse):
    graph = parse("""
graph:
  dtype: float64
  inputs: {x: {}, y: {shape: [null, 3], dtype: int32}}
  placeholders: {a: 10, b: true, c: text, d: [1, 2], e: {value: 3, dtype: int32}}
  nodes: {w: {type: Variable, value: 10}}
""").graph
    assert [(i.shape, i.dtype) for i in graph.inputs.values()] == [
        ((), "float64"),
        ((None, 3), "int32"),
    ]
    assert [(p.default, p.dtype) for p in graph.placeholders.values()] == [
        (10, "float64"),
        (True, "bool"),
        ("text", "string"),
        ((1, 2), "float64"),
        (3, "int32"),
    ]
    assert graph.nodes["w"].dtype == "float64"


def test_numbers_and_lists_are_expressions(parse):
    found = parse(nodes("a: 2, b: '2', c: [1, [x]], d: '[1, [x]]'")).graph.nodes
    assert (found["a"], found["c"]) == (found["b"], found["d"])


def test_forms(parse):
    found = parse(
        nodes(
            "e: {expression: x, seed: 3, training: false}, s: {nodes: {a: x}},"
            "m: {type: AUC, in: [x, x]}, d: {type: Dropout, in: x, rate: 0.5, seed: 7}"
        )
    ).graph.nodes
    assert (found["e"].seed, found["e"].training) == (3, False)
    assert isinstance(found["s"], ScopeDecl) and found["s"].output is None
    assert isinstance(found["m"], MetricDecl)
    assert (found["d"].seed, found["d"].config.arguments) == (7, {"rate": 0.5})


def test_automatic_names(parse):
    dense = "{type: Dense, units: 2}"
    named = "{name: fc, type: Dense, units: 2}"
    text = f"c: {{in: x, layers: [{dense}, ReLU, {named}, {dense}, {{layers: [{dense}]}}, "
    layers = parse(nodes(text + "{reuse: fc}]}")).graph.nodes["c"].layers
    assert list(layers) == ["dense_1", "relu_1", "fc", "dense_3", "chain_1", "reuse_1"]
    assert list(layers["chain_1"].layers) == ["dense_1"]


@pytest.mark.parametrize("bounds", ["[0, null]", "[0, .inf]"])
def test_open_bounds(parse, bounds):
    found = parse(nodes(f"w: {{type: Variable, value: 1, bounds: {bounds}}}")).graph.nodes["w"]
    assert found.bounds.value == (0, math.inf)


def test_a_long_chain(parse):
    chain = parse(nodes(f"c: {{in: x, layers: [{'{type: ReLU}, ' * 2000}]}}")).graph.nodes["c"]
    assert list(chain.layers)[-1] == "relu_2000"


@pytest.mark.parametrize(
    ("text", "mark", "words"),
    [
        ("a: ", "", "must be an expression, a number or a list, not null"),
        ("my-node: x, b: my-node", "my-node", "usable in an expression"),
        ("a.b: x, c: a.b", "a.b", "usable in an expression"),
        ("not: x", "not", "usable in an expression"),
        ("x: 1", "x", "'x' is already an input"),
        ("is_training: 1", "is_training", "already built in"),
        ("a: {in: x, units: 3}, b: a.kernel", "a", "needs `type`, `layers`, `nodes`, `reuse`"),
        ("a: {tpye: Dense, in: x, units: 3}", "tpye", "Did you mean 'type'?"),
        ("a: {type: ReLU}", "a", "'a' needs `in`"),
        ("a: {type: ReLU, input: x}", "input", "Did you mean 'in'?"),
        ("a: {type: ReLU, from: x}", "from", "has no argument 'from'"),
        ("a: {type: ReLU, in: x, name: b}", "name", "only an entry of a chain"),
        ("a: {type: ReLU, in: x, trainable: false}", "trainable", "`freeze: [...]`"),
        ("a: {type: ReLU, in: {input: x}}", "x", "Did you mean 'inputs'?"),
        ("a: {layers: [ReLU]}", "a", "'a' needs `in`"),
        ("a: {in: x, layer: [ReLU]}, b: a.relu_1", "layer", "Did you mean 'layers'?"),
        ("a: {in: x, layers: []}", "[]", "cannot be empty"),
        ("a: {in: x, layers: [3]}, b: a", "3", "a mapping or a layer's class name"),
        ("a: {in: x, layers: [Variable]}", "Variable", "needs `value` or `initializer`"),
        ("a: {in: x, layers: [RLU]}, b: a.relu_1", "RLU", "Did you mean 'ReLU'?"),
        ("a: {in: x, layers: [ReLU, {type: ELU, name: relu_1}]}", "relu_1", "already has"),
        ("a: {in: x, layers: [{type: ELU, name: 1a}]}", "1a", "usable in an expression"),
        ("a: {nodes: {b: x}, outptu: b}, c: a", "outptu", "Did you mean 'output'?"),
        ("a: {nodes: {b: x}, result: b}, c: a", "result", "a scope has no key"),
        ("a: {type: Varible, value: 1}", "Varible", "Did you mean 'Variable'?"),
        ("a: {type: Variable, value: 1, initializer: Ones}", "initializer", "not both"),
        ("a: {type: Variable, value: 1, bounds: [2, 1]}", "[2, 1]", "must be below"),
        ("a: {type: Variable, value: 1, dtype: int8, trainable: true}", "true", "has no gradient"),
        ("a: {type: Variable, value: 1, bounds: [2]}", "[2]", "exactly 2 items"),
    ],
)
def test_mistakes_in_nodes(refused, text, mark, words):
    refused(nodes(text), mark, words)


@pytest.mark.parametrize(
    ("text", "mark", "words"),
    [
        ("inputs: [x]", "[x]", "must be a mapping"),
        ("inputs: {x: {shape: 64}}", "64", "must be a list"),
        ("inputs: {x: {shape: [-1]}}", "-1", "Write null for an axis of any length"),
        ("inputs: {x: {}}, dtype: int32", "int32", "float32, float64"),
        ("placeholders: {x: {value: 0.5, dtype: int32}}", "0.5", "is int32, but its default"),
        ("placeholders: {x: {value: 256, dtype: uint8}}", "256", "is uint8, but its default"),
        ("placeholders: {x: {dtype: int32}}", "x", "needs `value`"),
        ("variables: {x: 1}", "variables", "the graph has no key"),
    ],
)
def test_mistakes_in_sections(refused, text, mark, words):
    refused(f"graph: {{nodes: {{y: x}}, {text}}}", mark, words)


@pytest.mark.parametrize(
    ("text", "marks"),
    [
        ("a: {tpye: Dense, in: nope, units: 3}", ["tpye", "nope"]),
        ("a: {type: Dens, in: x, unts: 3}", ["Dens", "unts"]),
        ("a: {type: ReLU, in: x, seeed: -1}", ["seeed", "-1"]),
        ("a: {type: Dense}", ["a", "Dense"]),
    ],
)
def test_one_mistake_hides_no_other(mistakes, text, marks):
    assert [mark for mark, _, _ in mistakes(nodes(text))] == marks


def test_an_import_says_how_to_mend_its_path(refused, tmp_path):
    (tmp_path / "base.H5").touch()
    refused(nodes("a: {type: Import, in: x, path: bse.H5}"), "bse.H5", "Did you mean 'base.H5'?")

import random
import textwrap

import numpy as np
import pytest
import yaml

from tfpipe.errors import InputError
from tfpipe.graph import load_plan
from tfpipe.resources import PIPELINES
from tfpipe.spec import Override
from tfpipe.spec.yaml.tree import plain

BLOCKS = """
params: {width: 5, body: [{block: fc, units: 1}]}
blocks:
  fc:
    params: {units: required, activation: null}
    layers: [{type: Dense, units: $units, activation: $activation}]
  wide:
    params: {width: $width, units: "${width * 2}"}
    layers: [{block: fc, units: $units}]
  dense: {layers: [ReLU]}
  skip:
    layers: [{name: inner, block: fc, units: 2}, {expression: input + inner}]
"""


def spec(node, blocks=BLOCKS):
    graph = f"graph:\n  inputs: {{x: {{shape: [2]}}}}\n  nodes:\n    net: {node}\n"
    return textwrap.dedent(blocks) + graph


def chain(*entries):
    return f"{{in: x, layers: [{', '.join(entries)}]}}"


def units(plan):
    layers = {name: node for name, node in plan.graph.nodes.items() if hasattr(node, "config")}
    dense = {name: node for name, node in layers.items() if node.config.type == "Dense"}
    return {
        name.removeprefix("net."): node.config.arguments["units"] for name, node in dense.items()
    }


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("{block: fc, in: x, units: 3}", {"dense_1": 3}),
        ("{type: Dense, in: x, repeat: 2, units: '${index + 1}'}", {"dense_1": 1, "dense_2": 2}),
        ("{in: x, layers: $body}", {"fc_1.dense_1": 1}),
        (chain("{block: fc, repeat: {units: [4, 3]}}"), {"fc_1.dense_1": 4, "fc_2.dense_1": 3}),
        (chain("{name: h, type: Dense, repeat: {n: [4, 3]}, units: $n}"), {"h_1": 4, "h_2": 3}),
        (chain("{name: h$n, type: Dense, repeat: {n: [4, 3]}, units: $n}"), {"h4": 4, "h3": 3}),
        (chain("{block: wide}"), {"wide_1.fc_1.dense_1": 10}),
        (chain("{block: wide, width: 2}"), {"wide_1.fc_1.dense_1": 4}),
        (chain("{block: $b, repeat: {b: [fc], units: [7]}}"), {"fc_1.dense_1": 7}),
        (chain("{block: dense}", "{type: Dense, units: 1}"), {"dense_2": 1}),
        (chain("{block: dense}", "{layers: [{type: Dense, units: 1}]}"), {"chain_1.dense_1": 1}),
        (chain("{block: wide, repeat: 0}"), {}),
        (chain("{type: Dense, units: $width, repeat: 2, when: '${index > 0}'}"), {"dense_1": 5}),
    ],
)
def test_copies_have_their_names_and_values(lab, node, expected):
    assert units(lab.plan(spec(node))) == expected


def test_each_residual_adds_its_own_input_and_has_its_own_weights(lab):
    node = "{layers: [{block: skip, in: 2 * x, repeat: 2}, {name: off, block: wide, when: false}]}"
    run = lab.run(
        spec(node)
        + "data: {d: {values: {x: [[1, 2]]}}}\n"
        + "stages: [{type: predict, data: d, outputs: [net.off]}]"
    )
    weights, expected = run.weights("build"), np.array([[2.0, 4.0]])
    kernels = [weights[f"net.skip_{n}.inner.dense_1.kernel"] for n in (1, 2)]
    for kernel in kernels:
        expected = expected + expected @ kernel
    assert not np.array_equal(*kernels)
    np.testing.assert_allclose(run.predictions()["net.off"], expected, rtol=1e-5)


def test_blocks_come_from_another_file_and_can_be_set(lab):
    lab.write(BLOCKS, "lib/blocks.yaml")
    path = lab.write(spec(chain("{block: wide}"), "extends: lib/blocks.yaml\n"))
    for setting in ("blocks.wide.params.width=1", "graph.nodes.net.layers.wide_1.units=2"):
        assert units(load_plan(path, [Override.parse(setting)])) == {"wide_1.fc_1.dense_1": 2}


@pytest.mark.parametrize(
    ("entry", "marked", "words"),
    [
        ("{block: wdie}", "wdie", "Did you mean 'wide'?"),
        ("{blok: wide}", "blok", "Did you mean 'block'?"),
        ("{block: [fc]}", "[fc]", "name of a block"),
        ("{block: fc, unitz: 1}", "unitz", "Did you mean 'units'?"),
        ("{block: fc}", "block", "needs `units`"),
        ("{block: fc, units: $nope}", "$nope", "unknown param"),
        ("{block: fc, repeat: {unit: [1]}}", "unit", "Did you mean 'units'?"),
        ("{block: fc, units: 1, repeat: {units: [1]}}", "units", "nothing uses"),
        ("{block: fc, repeat: {units: [1], activation: []}}", "[]", "differ in length"),
        ("{block: fc, repeat: {units: 1}}", "1", "must be a list"),
        ("{block: wide, repeat: 1.5}", "1.5", "whole number"),
        ("{block: wide, repeat: true}", "true", "whole number"),
        ("{block: wide, repeat: -1}", "-1", "whole number"),
        ("{block: wide, when: width > 1}", "width > 1", "true or false"),
        ("{type: Dense, units: $unitz}", "$unitz", "unknown param"),
        ("{type: Dense, units: $outer}", "$outer", "unknown param"),
        ("{type: Dense, units: 1, activaton: relu}", "activaton", "Did you mean"),
        ("{type: Dnese, units: 1}", "Dnese", "Did you mean"),
        ("{block: bad}", "bad", "uses itself"),
        ("{expression: input + zzz}", "zzz", "unknown node"),
        ("{name: b, expression: b + input}", None, ""),
        ("{name: a, block: dense}, {expression: a.z}", "a.z", "no node"),
    ],
)
def test_a_mistake_in_a_block_used_sixty_times_is_one_error(lab, entry, marked, words):
    blocks = f"{BLOCKS}  bad: {{layers: [{entry}]}}\n"
    use = "{repeat: {outer: [a, b]}, name: $outer, layers: [{block: bad, repeat: 30}]}"
    found = lab.error(spec(chain(use), blocks))
    assert words in str(found)
    assert marked in (None, lab.marked(found))


@pytest.mark.parametrize(
    ("blocks", "words"),
    [
        ("[b]", "`blocks`"),
        ("{b: 3}", "the block 'b'"),
        ("{b: {layer: [ReLU]}}", "Did you mean 'layers'?"),
        ("{b: {layers: []}}", "`layers`"),
        ("{b: {param: {n: 1}, layers: [ReLU]}}", "Did you mean 'params'?"),
        ("{b: {params: {seed: 1}, layers: [ReLU]}}", "cannot be named 'seed'"),
        ("{b: {layers: [{block: c}]}, c: {layers: [{block: b}]}}", "through 'c'"),
    ],
)
def test_a_bad_declaration_is_one_error(lab, blocks, words):
    assert words in str(lab.error(spec(chain("{block: b}", "{block: b}"), f"blocks: {blocks}\n")))


def ladder(steps, uses):
    rungs = {
        f"b{n}": {"layers": [{"block": f"b{n + 1}"} for _ in range(uses)]} for n in range(steps)
    }
    return yaml.safe_dump({"blocks": {**rungs, f"b{steps}": {"layers": ["ReLU"]}}})


@pytest.mark.parametrize(
    ("entry", "blocks", "words"),
    [
        ("{type: ReLU, repeat: 1e15}", "", "grows past"),
        ("{block: b0}", ladder(10, 10), "grows past"),
        ("{block: b0}", ladder(500, 1), "nested more than"),
    ],
    ids=["repeat", "fan", "depth"],
)
def test_expansion_is_bounded(lab, entry, blocks, words):
    assert words in lab.error(spec(chain(entry), blocks)).message


def containers(value):
    if isinstance(value, dict | list) and value:
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from containers(inner)


def resnet():
    written = yaml.safe_load((PIPELINES / "resnet.yaml").read_text())
    return {"params": {"depth": 8}, "blocks": written["blocks"], "graph": written["graph"]}


def test_key_order_does_not_change_the_expansion(lab):
    chance, trees = random.Random(0), []
    for _ in range(3):
        written = resnet()
        for part in [part for part in containers(written) if isinstance(part, dict)]:
            for key in chance.sample(list(part), len(part)):
                part[key] = part.pop(key)
        trees.append(plain(lab.plan(yaml.safe_dump(written, sort_keys=False)).loaded.tree))
    assert trees[0] == trees[1] == trees[2]


def test_no_mutant_gives_a_traceback_or_a_silent_refusal(lab):
    chance, refused = random.Random(0), 0
    odd = [None, True, 0, 2, "", "$index", "$depth", "conv", [], {}, [[]], {"block": "conv"}]
    for _ in range(40):
        written = resnet()
        parent = chance.choice(list(containers(written)))
        extra = ["repeat", "when", "block", "name"]
        keys = [*parent, *extra] if isinstance(parent, dict) else range(len(parent))
        parent[chance.choice(keys)] = chance.choice(odd)
        try:
            lab.plan(written)
        except InputError as error:
            refused += 1
            assert error.diagnostics and all(found.at for found in error.diagnostics), written
    assert refused > 10

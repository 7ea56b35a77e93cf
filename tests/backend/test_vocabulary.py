"""`vocabulary(NODE)`."""

SPEC = """
data:
  texts: {values: {text: [b a b, b é a]}}
graph:
  inputs: {text: {dtype: string}}
  nodes:
    ids: {in: text, layers: [{type: TextVectorization, output_sequence_length: 3}]}
    vectors: {type: Embedding, in: ids, output_dim: 2}
stages:
  - {type: train, data: texts, loss: sum(vectors), optimizer: SGD, steps: 1}
  - {type: predict, data: texts, outputs: {words: "vocabulary(ids)[ids]"}}
"""


def test_it_turns_indices_back_into_words(lab):
    assert lab.run(SPEC).predictions()["words"].tolist() == [["b", "a", "b"], ["b", "é", "a"]]


def test_it_takes_only_a_lookup_layer(lab):
    error = lab.error(SPEC.replace("vocabulary(ids)", "vocabulary(vectors)"))
    assert (lab.marked(error), "lookup layer" in error.message) == ("vectors", True)


def test_a_layer_that_is_never_adapted_has_none(lab):
    spec = SPEC.replace("vocabulary(ids)", "vocabulary(other)")
    spec = spec.replace("  nodes:", "  nodes:\n    other: {type: StringLookup, in: text}")
    assert "no train stage uses it" in lab.error(spec).message


def test_a_plugins_function_of_that_name_wins(lab):
    (lab.folder / "own.py").write_text("def vocabulary(x):\n    return x + 10\n")
    run = lab.run("""
        plugins: [own.py]
        graph: {nodes: {a: {type: Variable, value: 1}}}
        stages: [{type: evaluate, metrics: {b: vocabulary(a)}}]
    """)
    assert run.metrics() == {"b": 11}

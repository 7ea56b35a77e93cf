"""Tagging, from ragged lists laid out as in CoNLL-2003 on the Hugging Face Hub."""

import json

import tensorflow as tf

TAGS = {"Ada": "B-PER", "Lovelace": "I-PER", "Paris": "B-LOC", "Oslo": "B-LOC"}
SENTENCES = ["Ada Lovelace saw Paris ?", "Oslo", "Ada left Oslo", "Paris saw Ada Lovelace"]
SPEC = """
data:
  conll:
    path: train.jsonl
    inputs:
      tokens: {column: tokens, pad: ""}
      tags: {column: ner_tags, classes: [O, B-PER, I-PER, B-LOC], pad: -1}
graph:
  inputs:
    tokens: {shape: [null], dtype: string}
    tags: {shape: [null], dtype: int32}
  nodes:
    logits:
      in: tokens
      layers: [StringLookup, {type: Embedding, output_dim: 8}, {type: Dense, units: 4}]
    tag: argmax(logits, -1)
stages:
  - type: train
    data: conll
    loss: losses.sparse_categorical_crossentropy(tags, logits, from_logits=true, ignore_class=-1)
    optimizer: {type: Adam, learning_rate: 0.1}
    steps: 40
  - {type: export, outputs: [tag]}
"""


def test_the_export_tags_a_sentence_of_any_length(lab):
    rows = (
        {"id": str(number), "tokens": words, "ner_tags": [TAGS.get(word, "O") for word in words]}
        for number, words in enumerate(map(str.split, SENTENCES))
    )
    (lab.folder / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    model = tf.saved_model.load(str(lab.run(SPEC).path / "export/saved_model"))
    words = tf.constant([["Ada", "Lovelace", "left", "Paris", "saw", "Oslo", "?"]])
    tags = model.signatures["serving_default"](tokens=words)["tag"]
    assert tags.numpy().tolist() == [[1, 2, 0, 3, 0, 3, 0]]

"""A `tf.data` pipeline as it was written for `keras.fit`: parsed, shuffled and batched."""

import numpy as np
import tensorflow as tf

PIPELINE = """
import tensorflow as tf

def make_dataset(pattern, batch_size=32):
    def parse(line):
        *features, label = tf.io.decode_csv(line, [0.0, 0.0, 0])
        return tf.stack(features) / 10, label

    lines = tf.data.Dataset.list_files(pattern).interleave(tf.data.TextLineDataset)
    rows = lines.map(parse, num_parallel_calls=tf.data.AUTOTUNE, deterministic=False)
    return rows.cache().shuffle(100).batch(batch_size).prefetch(tf.data.AUTOTUNE)
"""
SPEC = """
plugins: [project/input_pipeline.py]
data:
  points:
    python: make_dataset
    arguments: {pattern: "part-*.csv", batch_size: 16}
    split: {train: 0.75, test: 0.25}
    stratify: y
    stream: true
graph:
  inputs: {x: {shape: [2]}, y: {dtype: int32}}
  nodes:
    probs: {type: Dense, in: x, units: 2, activation: softmax}
stages:
  - type: train
    data: points.train
    loss: sparse_categorical_crossentropy(y, probs)
    optimizer: {type: Adam, learning_rate: 0.2}
    steps: 40
  - {type: predict, data: points.test, outputs: [probs, y]}
  - {type: export, outputs: [probs]}
"""


def test_it_trains_exports_and_is_reused(lab):
    (project := lab.folder / "project").mkdir()
    (project / "input_pipeline.py").write_text(PIPELINE)
    for label, centre in enumerate((-8, 8)):
        points = np.random.default_rng(label).normal(centre, 1, (30, 2))
        (project / f"part-{label}.csv").write_text("".join(f"{a},{b},{label}\n" for a, b in points))
    result = lab.run(SPEC, out=lab.folder / "out")
    held_out = result.predictions()
    assert len(held_out["y"]) == 15
    np.testing.assert_array_equal(held_out["probs"].argmax(1), held_out["y"])
    model = tf.saved_model.load(str(result.path / "export/saved_model"))
    probs = model.signatures["serving_default"](x=tf.constant([[-0.8, -0.8], [0.8, 0.8]]))["probs"]
    assert probs.numpy().argmax(1).tolist() == [0, 1]
    again = lab.run(SPEC, out=lab.folder / "out")
    assert {stage["status"] for stage in again.record["stages"]} == {"reused"}

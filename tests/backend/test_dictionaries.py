"""Layers that take and give a dictionary."""

import numpy as np
import pytest
import tensorflow as tf

SPEC = """
data: {rows: {path: data.npz}}
graph:
  inputs: {x: {shape: [2, 2, 3]}, y: {shape: [8]}}
  nodes:
    mixed: {type: MixUp, alpha: 4, in: {data: {images: x, labels: y}}}
    images: mixed["images"] if is_training else x
    labels: mixed["labels"]
    logits: {in: images, layers: [Flatten, {type: Dense, units: 8}]}
stages:
  - type: train
    data: rows
    loss: categorical_crossentropy(labels, logits, from_logits=true)
    optimizer: SGD
    steps: 2
  - {type: predict, name: mix, data: rows, outputs: [images, labels], feed: {is_training: true}}
  - {type: predict, data: rows, outputs: [labels], batch_size: 3}
  - {type: export, outputs: [logits]}
"""


def test_mixup_mixes_images_and_labels_alike_and_only_in_training(lab):
    x = np.random.default_rng(0).random((8, 2, 2, 3), "float32")
    lab.arrays(x=x, y=np.eye(8))
    run = lab.run(SPEC)
    mixed = run.predictions("mix")
    assert not np.allclose(mixed["labels"], np.eye(8))
    assert mixed["images"] == pytest.approx(np.tensordot(mixed["labels"], x, 1), abs=1e-5)
    assert (run.predictions()["labels"] == np.eye(8)).all()
    exported = tf.saved_model.load(str(run.path / "export/saved_model"))
    assert list(exported.signatures["serving_default"].structured_input_signature[1]) == ["x"]
    assert lab.run(SPEC).predictions("mix")["labels"].tobytes() == mixed["labels"].tobytes()


def test_mistakes_say_what_to_write(lab):
    lab.arrays(x=np.ones((2, 2, 2, 3)), y=np.eye(8)[:2])
    assert "'images', 'labels'" in lab.error(SPEC.replace('["labels"]', "[1]")).message.replace(
        " and", ","
    )
    flat = SPEC.replace("{data: {images: x, labels: y}}", "{images: x, labels: y}")
    assert "{data:" in lab.error(flat).hint

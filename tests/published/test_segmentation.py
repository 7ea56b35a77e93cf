"""Segmentation, from JPEG photos and palette masks laid out as in Pascal VOC."""

import numpy as np
import tensorflow as tf
from PIL import Image

COLOURS = np.array([[20, 20, 20], [0, 0, 0], [0, 0, 0], [230, 30, 30]], np.uint8)
SPEC = """
data:
  voc:
    path: {image: "JPEGImages/*.jpg", mask: "SegmentationClass/*.png"}
    inputs: {mask: {column: mask, pixels: labels}}
graph:
  inputs: {image: {shape: [8, 8, 3]}, mask: {shape: [8, 8], dtype: int32}}
  nodes:
    logits: {type: Conv2D, in: image / 255, filters: 4, kernel_size: 1}
    segments: argmax(logits, -1)
stages:
  - type: train
    data: voc
    loss: losses.sparse_categorical_crossentropy(mask, logits, from_logits=true, ignore_class=255)
    optimizer: {type: Adam, learning_rate: 0.3}
    steps: 40
  - {type: predict, data: voc, outputs: [mask]}
  - {type: export, outputs: [segments]}
"""


def test_the_export_finds_the_object(lab):
    for folder in ("JPEGImages", "SegmentationClass"):
        (lab.folder / folder).mkdir()
    for number, left in enumerate((0, 5, 11, 16)):
        ids = np.zeros((32, 32), np.uint8)
        ids[8:24, left : left + 16] = 3
        Image.fromarray(COLOURS[ids]).save(lab.folder / f"JPEGImages/2007_00000{number}.jpg")
        ids[6:8] = 255  # an outline that is not scored
        mask = Image.fromarray(ids)
        mask.putpalette([level for index in range(256) for level in (128, index // 2, 64)])
        mask.save(lab.folder / f"SegmentationClass/2007_00000{number}.png")
    result = lab.run(SPEC)
    assert np.unique(result.predictions()["mask"]).tolist() == [0, 3, 255]
    model = tf.saved_model.load(str(result.path / "export/saved_model"))
    truth = 3 * np.eye(8, dtype=int)[None]
    found = model.signatures["serving_default"](image=tf.constant(COLOURS[truth], tf.float32))
    np.testing.assert_array_equal(found["segments"], truth)

"""Reading captchas with CTC, from a flat folder of images that are named after their text."""

from itertools import permutations

import numpy as np
import tensorflow as tf
from PIL import Image

ALPHABET = "2bx"
SPEC = """
data:
  captchas: {path: captcha_images}
graph:
  inputs: {image: {shape: [3, 4]}, name: {dtype: string}}
  nodes:
    characters: {type: TextVectorization, in: name, split: character, output_sequence_length: 2}
    columns: transpose(image, [0, 2, 1]) / 255
    logits: {type: Dense, in: columns, units: 5}
    decoded: ctc_decode(logits, full_like(logits[:, 0, 0], 4, dtype="int32"))[0][0]
    text: vocabulary(characters)[maximum(decoded, 0)]
stages:
  - type: train
    data: captchas
    loss: ctc(characters, logits)
    optimizer: {type: Adam, learning_rate: 0.2}
    steps: 60
  - {type: export, outputs: [text]}
"""


def drawn(text):
    """Each character is a dot at its own height, and then a gap."""
    pixels = np.zeros((3, 4), np.uint8)
    pixels[[*map(ALPHABET.index, text)], [0, 2]] = 255
    return pixels


def test_the_export_reads_a_captcha_that_it_never_saw(lab):
    (lab.folder / "captcha_images").mkdir()
    for text in map("".join, permutations(ALPHABET, 2)):
        if text != "xb":
            Image.fromarray(drawn(text)).save(lab.folder / f"captcha_images/{text}.png")
    model = tf.saved_model.load(str(lab.run(SPEC).path / "export/saved_model"))
    images = tf.constant(np.float32([drawn("xb"), drawn("2x")]))
    found = model.signatures["serving_default"](image=images)["text"]
    assert [b"".join(row) for row in found.numpy()] == [b"xb", b"2x"]

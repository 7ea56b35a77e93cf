"""`pixels: labels`, against TensorFlow's nearest-neighbour resizing."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tfpipe.data.load import read_data
from tfpipe.errors import InputError

IDS = np.where(np.add.outer(np.arange(24), np.arange(24)) > 20, 15, 0).astype(np.uint8)


def palette_image():
    image = Image.fromarray(IDS)
    image.putpalette([level for index in range(256) for level in (255 - index, 40, index)])
    return image


MASKS = {
    "grey": (Image.fromarray(IDS), IDS),
    "palette": (palette_image(), IDS),
    "grey as colours": (Image.fromarray(IDS).convert("RGBA"), IDS),
    "16 bits": (Image.fromarray(IDS.astype(np.uint16) * 100), IDS.astype(int) * 100),
    "1 bit": (Image.fromarray(IDS > 0), IDS // 15),
}


@pytest.fixture
def seen(lab):
    def seen(image, shape=(8, 8), dtype="int32", **binding):
        image.save(lab.folder / "a.png")
        spec = {
            "data": {
                "d": {"values": {"mask": ["a.png"]}, "inputs": {"x": {"column": "mask", **binding}}}
            },
            "graph": {"inputs": {"x": {"shape": list(shape), "dtype": dtype}}},
            "stages": [{"type": "predict", "data": "d", "outputs": {"seen": "x"}}],
        }
        data = read_data(lab.plan(spec))
        return data.rows["predict"].arrays["x"][0], data.notes

    return seen


@pytest.mark.parametrize("kind", MASKS)
def test_class_ids_are_kept_and_their_loss_is_warned_of(seen, kind):
    image, ids = MASKS[kind]
    mask, notes = seen(image, (8, 8, 1), pixels="labels")
    np.testing.assert_array_equal(mask, tf.image.resize(ids[..., None], (8, 8), "nearest"))
    assert not notes
    _, [warning] = seen(image)
    assert warning.severity == "warning"
    assert "{column: mask, pixels: labels}" in warning.hint


def test_no_warning_for_photos_floats_or_unchanged_masks(seen):
    noise = np.random.default_rng(0).integers(0, 256, (24, 24), np.uint8)
    assert not seen(Image.fromarray(noise))[1]
    assert not seen(Image.fromarray(noise // 16 * 16))[1]
    assert not seen(Image.fromarray(IDS), dtype="float32")[1]
    assert not seen(Image.fromarray(IDS), (24, 24))[1]


@pytest.mark.parametrize(
    ("image", "keys", "words"),
    [
        (palette_image().convert("RGB"), {}, "it holds colours"),
        (MASKS["16 bits"][0], {"dtype": "uint8"}, "it holds 1500, but uint8 class ids run"),
        (palette_image(), {"shape": (), "dtype": "string"}, "`pixels` is for images"),
        (palette_image(), {"classes": "auto"}, "both `pixels` and `classes`"),
    ],
)
def test_mistakes_are_named(seen, image, keys, words):
    with pytest.raises(InputError) as raised:
        seen(image, pixels="labels", **keys)
    assert words in raised.value.diagnostics[0].message

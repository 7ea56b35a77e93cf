import numpy as np
import pytest
from PIL import Image

from tfpipe.data.binding import pixels
from tfpipe.data.table.columns import TypedColumn
from tfpipe.errors import InputError, Position, Source
from tfpipe.spec.types import InputDecl

AT = Position(Source("spec.yaml", "path"), 0, 4)


def column(*cells):
    return TypedColumn("image", "t", np.arange(len(cells)) + 2, AT, np.array(cells, object))


def decl(*shape, dtype="float32"):
    return InputDecl(at=AT, shape=shape, dtype=dtype)


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.png", Image.new("L", (7, 5), 90), [90, 90, 90]),
        ("palette.gif", Image.new("RGB", (7, 5), (255, 0, 51)).convert("P"), [255, 0, 51]),
        ("opaque.png", Image.new("RGBA", (7, 5), (1, 2, 3, 255)), [1, 2, 3]),
        ("clear.png", Image.new("RGBA", (7, 5), (0, 0, 0, 0)), [255, 255, 255]),
        ("cyan.jpg", Image.new("CMYK", (7, 5), (255, 0, 0, 0)), [0, 255, 255]),
        ("deep.png", Image.fromarray(np.full((5, 7), 100 * 257, "uint16")), [100, 100, 100]),
    ],
)
def test_every_kind_of_image_becomes_rgb(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    decoded = pixels.decode(column(name, name), decl(2, 4, 3), tmp_path)
    assert decoded.dtype == np.uint8
    assert decoded.tolist() == [[[colour] * 4] * 2] * 2


@pytest.mark.parametrize("shape", [(3, 2), (3, 2, 1), (None, None)])
def test_an_image_is_turned_as_its_exif_says(tmp_path, shape):
    stored, exif = np.arange(6, dtype="uint8").reshape(2, 3), Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(stored).save(tmp_path / "a.png", exif=exif)
    (decoded,) = pixels.decode(column("a.png"), decl(*shape), tmp_path)
    assert decoded.tolist() == np.rot90(stored, -1).reshape(3, 2, *shape[2:]).tolist()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone.png", r"gone\.png' does not exist"),
        ("text.png", r"text\.png' is not an image"),
        ("cut.png", r"cut\.png' cannot be read as an image"),
        ("small.png", r"small\.png' has the shape \[1, 1\]"),
        ("", "names no image"),
    ],
)
def test_a_bad_image_is_named_with_its_row(tmp_path, name, cause):
    noise = np.random.default_rng(0).integers(256, size=(40, 40), dtype="uint8")
    Image.fromarray(noise).save(tmp_path / "good.png")
    Image.new("L", (1, 1)).save(tmp_path / "small.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:800])
    (tmp_path / "text.png").write_text("<html>")
    with pytest.raises(InputError, match=f"t, row 3, column 'image': .*{cause}"):
        pixels.decode(column("good.png", name), decl(None, None), tmp_path)


def test_only_text_for_a_numeric_grid_is_an_image():
    assert pixels.holds_images(column("a.png"), decl(4, 4))
    assert not pixels.holds_images(column("a.png"), decl(4))
    assert not pixels.holds_images(column("a.png"), decl(1, 1, dtype="string"))
    assert not pixels.holds_images(TypedColumn("x", "t", np.arange(1), AT, np.ones(1)), decl(1, 1))

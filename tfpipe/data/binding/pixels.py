"""From a column of image paths, or of encoded images, to the pixels that an input takes."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from math import prod
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from tfpipe.data.binding import masks
from tfpipe.data.limits import IMAGE_PIXELS
from tfpipe.data.table.columns import Array, Column
from tfpipe.errors import Diagnostic, InputError, input_error, listing
from tfpipe.extras import require_extra
from tfpipe.spec.types import InputDecl
from tfpipe.wording import shown_path

if TYPE_CHECKING:
    from PIL.Image import Image

# Listed, because Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_MODES: dict[int | None, str] = {1: "L", 3: "RGB", 4: "RGBA"}
_MASKS_SAMPLED = 4
_ORIENTATION, _QUARTER_TURNS = 0x0112, (5, 6, 7, 8)  # EXIF's tag, and its values
_LARGE_PIXELS, _ONE_AT_A_TIME = 1 << 24, Lock()
THREADS = min(8, os.cpu_count() or 1)


class _PillowLimitLifted:
    """Pillow's limit is a global that knows no setting. It is back once no thread is reading."""

    def __init__(self) -> None:
        self._lock, self._readers = Lock(), 0
        self._limit: int | None = None

    def __enter__(self) -> None:
        from PIL import Image

        with self._lock:
            if not self._readers:
                self._limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            self._readers += 1

    def __exit__(self, *_: object) -> None:
        from PIL import Image

        with self._lock:
            self._readers -= 1
            if not self._readers:
                Image.MAX_IMAGE_PIXELS = self._limit


_PILLOW_LIMIT_LIFTED = _PillowLimitLifted()


def holds_images(column: Column, decl: InputDecl) -> bool:
    return (
        decl.dtype not in ("string", "bool")
        and len(decl.shape) in (2, 3)
        and column.row_shape == ()
        and column.kind() == "text"
    )


def decode(column: Column, decl: InputDecl, folder: Path, labels: bool = False) -> Array:
    """The images as uint8 `[rows, *shape]`, or as class ids. A null axis is not resized."""
    require_extra("images", "reading images", column.at)
    height, width, channels = (*decl.shape, 1)[:3]
    if channels not in _MODES:
        message = f"{column.name!r} holds images, which have 1, 3 or 4 channels"
        hint = "Declare the input with shape: [height, width, 3]."
        raise input_error(decl.at, f"{message}, not {channels or 'null'}", hint)
    sources = _sources(column, folder)
    if not sources:
        return np.empty((0, *(size or 0 for size in decl.shape)), np.uint8)

    def read(row: int) -> Array:
        if (source := sources[row]) is None:
            raise column.error(row, "names no image", "Leave such rows out with `where`.")
        try:
            with _opened(column, row, source) as image:
                id_dtype = decl.dtype if labels else None
                with _ONE_AT_A_TIME if prod(image.size) > _LARGE_PIXELS else nullcontext():
                    return _pixels(image, height, width, _MODES[channels], id_dtype)
        except InputError:
            raise
        except Exception as error:  # each of Pillow's decoders fails in its own way
            raise _unreadable(column, row, source, error) from None

    first = read(0)
    images = np.empty((len(sources), *first.shape), first.dtype)
    images[0] = first

    def store(row: int) -> None:
        if (image := read(row)).shape != first.shape:
            cause = f"has the shape {list(image.shape)}, but the first has {list(first.shape)}"
            hint = "Give the input a height and a width, and every image is resized to them."
            raise _error(column, row, sources[row], cause, hint)
        images[row] = image

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(store, range(1, len(sources))))  # in order, so the first fault is named
    return images.reshape(*images.shape[:3], *([-1] if len(decl.shape) == 3 else []))


def mask_warning(
    name: str, decl: InputDecl, column: Column, folder: Path, decoded: Array
) -> Diagnostic | None:
    """For an integer input whose first images look like masks, and were changed in decoding."""
    if "int" not in decl.dtype or decl.shape[2:] not in ((), (1,)):
        return None
    column = column.take(np.arange(min(len(decoded), _MASKS_SAMPLED)))
    for row, source in enumerate(_sources(column, folder)):
        assert source
        with _opened(column, row, source) as image:
            found = masks.invented_values(image, decoded[row])
        if found:
            ids, invented = (listing(map(str, values), 4) for values in found)
            message = (
                f"{column.place(row)}: the image looks like a mask of the classes {ids}, "
                f"but {name!r} gets values such as {invented} from it"
            )
            hint = f"To keep class ids, bind it with {{column: {column.name}, pixels: labels}}."
            return Diagnostic(column.at, message, hint, "warning")
    return None


def turn_warning(photos: Column, drawn: Column, folder: Path) -> Diagnostic | None:
    """For the first photo that EXIF turns, and whose mask has the shape of the unturned one."""
    for row, pair in enumerate(zip(_sources(photos, folder), _sources(drawn, folder), strict=True)):
        photo, mask = pair
        with suppress(Exception):  # a broken file is reported where it is decoded
            if not (photo and mask):
                continue
            with _opened(photos, row, photo) as image:
                if not _is_turned(image) or image.width == image.height:
                    continue
                is_wide = image.width > image.height
            with _opened(drawn, row, mask) as ids:
                if _is_turned(ids) or ids.width == ids.height:
                    continue
                if (ids.width > ids.height) != is_wide:
                    continue
            cause = "is turned by its EXIF tag, but its mask is not, so the two do not line up"
            hint = "Remove the tag from such photos, or turn their masks the same way."
            [found] = _error(photos, row, photo, cause, hint).diagnostics
            return replace(found, severity="warning")
    return None


def _is_turned(image: Image) -> bool:
    """Asked for a tag that is not in its header, Pillow would decode all of a PNG."""
    return "exif" in image.info and image.getexif().get(_ORIENTATION) in _QUARTER_TURNS


def _sources(column: Column, folder: Path) -> list[Path | bytes | None]:
    cells = (None if gap else column.cell(row) for row, gap in enumerate(column.missing()))
    return [
        cell if cell is None or isinstance(cell, bytes) else folder / str(cell).strip()
        for cell in cells
    ]


@contextmanager
def _opened(column: Column, row: int, source: Path | bytes) -> Iterator[Image]:
    """Only its header has been read."""
    from PIL import Image

    file = io.BytesIO(source) if isinstance(source, bytes) else source
    with _PILLOW_LIMIT_LIFTED, Image.open(file, formats=_FORMATS) as image:
        if prod(image.size) > IMAGE_PIXELS.most(column.at):
            what = repr(shown_path(source)) if isinstance(source, Path) else "the image"
            subject = f"{column.place(row)}: {what}, of {image.width:,} by {image.height:,},"
            raise IMAGE_PIXELS.error(column.at, subject, "Save it smaller.")
        yield image


def _pixels(
    opened: Image, height: int | None, width: int | None, mode: str, id_dtype: str | None
) -> Array:
    from PIL import Image, ImageOps

    ImageOps.exif_transpose(opened, in_place=True)
    size = (width or opened.width, height or opened.height)
    if id_dtype:
        return masks.class_ids(opened, size, mode, id_dtype)
    return np.asarray(_in_mode(opened, mode).resize(size, Image.Resampling.BILINEAR))


def _in_mode(image: Image, mode: str) -> Image:
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        levels = np.asarray(image)
        if image.mode == "F" or levels.min() < 0 or levels.max() > 65535:
            raise ValueError("its pixels are not integers of 8 or 16 bits")
        image = Image.fromarray(np.rint(levels / 257).astype(np.uint8))
    if image.has_transparency_data and mode != "RGBA":
        # The colour under a clear pixel is arbitrary, and often that of the drawing itself.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _unreadable(column: Column, row: int, source: Path | bytes, error: Exception) -> InputError:
    from PIL import UnidentifiedImageError

    if isinstance(error, FileNotFoundError):
        hint = "A path starts from the folder of the table that holds it."
        return _error(column, row, source, "does not exist", hint)
    if isinstance(error, UnidentifiedImageError):
        hint = f"Replace or remove it. The formats are {', '.join(_FORMATS)}."
        return _error(column, row, source, "is not an image", hint)
    cause = f"cannot be read as an image: {getattr(error, 'strerror', None) or error}"
    return _error(column, row, source, cause, "Replace or remove it.")


def _error(
    column: Column, row: int, source: Path | bytes | None, cause: str, hint: str
) -> InputError:
    """Unlike the column's own errors, this never shortens a path."""
    what = repr(shown_path(source)) if isinstance(source, Path) else "the value"
    return input_error(column.at, f"{column.place(row)}: {what} {cause}", hint)

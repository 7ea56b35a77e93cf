"""TensorBoard's `Event` messages as bytes. Its own classes would cost an import and a dependency.

The numbers are those of the fields in event.proto, summary.proto and the hparams plugin's protos.
"""

from __future__ import annotations

import struct
import time
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from tfpipe.runs.checksums import checksums

ForwardMode: TypeAlias = bool | int | float | str

FILE_VERSION = "brain.Event:2"

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_DT_FLOAT = 1
_SESSION_START = 1


def opening() -> list[bytes]:
    """The file's version, and the mark on which a running TensorBoard drops what it read before."""
    return [_event(_text(3, FILE_VERSION)), _event(_nested(7, _integer(1, _SESSION_START)))]


def graph(graph_def: bytes) -> bytes:
    return _event(_nested(4, graph_def))


def scalars(values: Mapping[str, float], step: int) -> bytes:
    entries = (_nested(1, _text(1, tag), _float(2, value)) for tag, value in values.items())
    return _event(_nested(5, *entries), step)


def hyperparameters(settings: Mapping[str, ForwardMode]) -> bytes:
    pairs = (_nested(1, _text(1, k), _nested(2, _setting(v))) for k, v in settings.items())
    session = _nested(3, *pairs, _double(5, time.time()))
    metadata = _nested(9, _nested(1, _text(1, "hparams"), _nested(2, session)))
    no_tensor = _nested(8, _integer(1, _DT_FLOAT), _nested(2), _nested(4, bytes(4)))
    tag = _text(1, "_hparams_/session_start_info")
    return _event(_nested(5, _nested(1, tag, no_tensor, metadata)))


def framed(events: Sequence[bytes]) -> bytes:
    """As TFRecords: the length and the content of each, both followed by their checksum."""
    parts = [part for event in events for part in (struct.pack("<Q", len(event)), event)]
    sums = checksums(parts).tolist()
    return b"".join(part + struct.pack("<I", crc) for part, crc in zip(parts, sums, strict=True))


def _event(content: bytes, step: int = 0) -> bytes:
    return _double(1, time.time()) + _integer(2, step) + content


def _setting(value: ForwardMode) -> bytes:
    if isinstance(value, bool):
        return _integer(4, value)
    # A seed may have more digits than a double holds.
    if isinstance(value, str) or (isinstance(value, int) and abs(value) > 2**53):
        return _text(3, str(value))
    return _double(2, value)


def _integer(field: int, value: int) -> bytes:
    return _varint(field << 3 | _VARINT) + _varint(value)


def _double(field: int, value: float) -> bytes:
    return _varint(field << 3 | _FIXED64) + struct.pack("<d", value)


def _float(field: int, value: float) -> bytes:
    with np.errstate(over="ignore"):  # a float64 loss may be too large, and is then infinite
        return _varint(field << 3 | _FIXED32) + np.array(value).astype("<f4").tobytes()


def _text(field: int, text: str) -> bytes:
    return _nested(field, text.encode(errors="replace"))


def _nested(field: int, *parts: bytes) -> bytes:
    content = b"".join(parts)
    return _varint(field << 3 | _BYTES) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])

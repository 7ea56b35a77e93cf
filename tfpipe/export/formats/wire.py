"""Serializes a graph in pieces, among which its large weights are not copied.

Protobuf's own serializer would hold them several times over.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tfpipe.backend.graphdef.graphs import NodeDef
from tfpipe.backend.graphdef.model import Model
from tfpipe.backend.graphdef.weights import placeholder_for

Pieces: TypeAlias = list[bytes | memoryview]

MOST_BYTES = 2**31 - 2**20  # of a protobuf or a flatbuffer, less room for a signature


def fits(model: Model) -> bool:
    return model.bytes <= MOST_BYTES


def whole(message: Any) -> Pieces:
    return [message.SerializeToString(deterministic=True)]


def field(number: int, content: Pieces) -> Pieces:
    """A field that holds a message or bytes: its tag, its length as a varint, and its content."""
    head, length = [number << 3 | 2], sum(map(len, content))
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*head, length]), *content]


def graph_def(model: Model) -> Pieces:
    """With each of the model's `weights` as a constant."""
    pieces: Pieces = []
    for node in model.graph.node:
        value = model.weights.get(node.name)
        content = whole(node) if value is None else _constant(node.name, value)
        pieces += field(model.graph.NODE_FIELD_NUMBER, content)
    rest = model.copy_of_graph()
    rest.ClearField("node")
    return pieces + whole(rest)


def write(path: Path, pieces: Pieces) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)


def _constant(name: str, value: np.ndarray) -> Pieces:
    described = placeholder_for(name, value).attr
    node = NodeDef(name=name, op="Const", attr={"dtype": described["dtype"]})
    attr = described["value"]
    attr.tensor.dtype = described["dtype"].type
    attr.tensor.tensor_shape.CopyFrom(described["shape"].shape)
    content = value.ravel().view(np.uint8).data
    tensor = whole(attr.tensor) + field(attr.tensor.TENSOR_CONTENT_FIELD_NUMBER, [content])
    key, entry = field(1, [b"value"]), field(2, field(attr.TENSOR_FIELD_NUMBER, tensor))
    return whole(node) + field(node.ATTR_FIELD_NUMBER, key + entry)

"""A TensorFlow checkpoint: version 1 keeps names, and version 2 a graph of objects."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfpipe.backend.compat.graph_defs import OBJECT_GRAPH_KEY, TrackableObjectGraph

_SLOT = re.compile(r"(Adam|AdamW|Adadelta|Adagrad|Ftrl|Momentum|RMSProp)(_\d+)?")
_POWER = re.compile(r"beta[12]_power(_\d+)?")
_BOOKKEEPING = ("optimizer", "save_counter", "keras_api")


def entries(prefix: Path) -> Iterator[tuple[str, Any]]:
    reader = tf.train.load_checkpoint(str(prefix))
    keys = reader.get_variable_to_shape_map()
    if OBJECT_GRAPH_KEY in keys:
        named = _by_path(TrackableObjectGraph.FromString(reader.get_tensor(OBJECT_GRAPH_KEY)))
    else:
        named = ((key, key) for key in sorted(keys) if not _is_slot(key, keys))
    return ((name.replace("/", "."), reader.get_tensor(key)) for name, key in named)


def _is_slot(key: str, keys: Collection[str]) -> bool:
    owner, _, last = key.rpartition("/")
    return bool(_POWER.fullmatch(last) or (owner in keys and _SLOT.fullmatch(last)))


def _by_path(objects: Any) -> Iterator[tuple[str, str]]:
    """Each variable's shortest path that avoids optimizers, and its key.

    The key is a path too, but that of a model's kernel may lead through the optimizer.
    """
    seen, waiting = {0}, deque([("", objects.nodes[0])])
    while waiting:
        path, node = waiting.popleft()
        for attribute in node.attributes:
            if attribute.name == "VARIABLE_VALUE":
                yield path, attribute.checkpoint_key
        for child in node.children:
            inner, name = objects.nodes[child.node_id], child.local_name.lstrip("_")
            if child.node_id not in seen and name not in _BOOKKEEPING and not _optimizes(inner):
                seen.add(child.node_id)
                waiting.append((f"{path}/{name}" if path else name, inner))


def _optimizes(node: Any) -> bool:
    names = {child.local_name for child in node.children}
    return bool(node.slot_variables) or "_iterations" in names

"""Reads what TensorFlow's profiler records, for which it has no public way."""

from __future__ import annotations

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

_EVERY_OP = tf.profiler.experimental.ProfilerOptions(host_tracer_level=3, device_tracer_level=0)


def op_seconds(work: Callable[[], object]) -> dict[tuple[str, str], float]:
    """The host's time in each op that `work` runs, by the op's name and type."""
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder, _EVERY_OP):
            work()
        spaces = [XSpace.FromString(f.read_bytes()) for f in Path(folder).rglob("*.xplane.pb")]
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    for plane in (plane for space in spaces for plane in space.planes):
        for event in (event for line in plane.lines for event in line.events):
            if op := re.fullmatch(r"([^:\s]+):(\w+)", plane.event_metadata[event.metadata_id].name):
                seconds[op[1], op[2]] += event.duration_ps / 1e12
    return seconds

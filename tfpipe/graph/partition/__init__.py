"""Who trains in a stage. Decided here, once; the loop, the proof and the record all read it."""

from tfpipe.graph.partition.deciding import partition
from tfpipe.graph.partition.result import (
    NO_GRADIENT,
    NOT_TRAINABLE,
    UNREACHED,
    Partition,
    Reason,
    SlicesByVariable,
    across_turns,
    nothing_to_train,
)

__all__ = [
    "NOT_TRAINABLE",
    "NO_GRADIENT",
    "UNREACHED",
    "Partition",
    "Reason",
    "SlicesByVariable",
    "across_turns",
    "nothing_to_train",
    "partition",
]

"""Which nodes a step's time goes to, by TensorFlow's profiler."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import partial

from tfpipe.backend.compat.profiler import op_seconds
from tfpipe.backend.runtime.failures import node_finder
from tfpipe.backend.training.trainer import Trainer
from tfpipe.events import NodesTimed, NodeTime

MOST_STEPS = 20  # as the profiler keeps an event for each op
_LOOP = re.compile(r"^while/(body/_\d+/)?")
_GRADIENT = re.compile(r"(^|/)(gradient_tape|gradients)(_\d+)?/")
_HOLDERS = ("Call", "While", "If", "Case")  # their time is that of the ops in them


def advance_timed(trainer: Trainer, most: int) -> NodesTimed:
    """Has the effect of `trainer.advance`."""
    most = min(most, MOST_STEPS)
    if trainer.jit.xla:  # it merges the nodes, so steps without it are timed, and undone
        trainer.rehearse(1)
        ops = op_seconds(partial(trainer.rehearse, most))
        trainer.advance(most)
    else:
        ops = op_seconds(partial(trainer.advance, most))
    node_of = node_finder(trainer.model.graph)
    seconds: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for (name, kind), taken in ops.items():
        if kind.endswith(_HOLDERS):
            continue
        node = node_of(_LOOP.sub("", name))
        rest = "(fused updates)" if kind.startswith("ResourceApply") else "(other ops)"
        seconds[node.name if node else rest][bool(_GRADIENT.search(name))] += taken
    times = tuple(NodeTime(name, *parts) for name, parts in seconds.items())
    return NodesTimed(trainer.done, times, trainer.jit.xla)

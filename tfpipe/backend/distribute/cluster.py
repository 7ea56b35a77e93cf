"""The workers that TF_CONFIG names. Reading it needs no TensorFlow."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass

from tfpipe.errors import Position, input_error

_JOBS = ("chief", "worker")
_EVALUATOR = "evaluator"  # TensorFlow keeps it out of the training cluster
_HINT = (
    'Give each worker its own, such as {"cluster": {"worker": ["a:2222", "b:2222"]}, '
    '"task": {"type": "worker", "index": 0}}. To run alone, add `--set runtime.distribute=none`.'
)


@dataclass(frozen=True)
class Cluster:
    addresses: tuple[str, ...]  # by rank
    rank: int  # the chief's is 0

    @property
    def size(self) -> int:
        return len(self.addresses)


def read_cluster(at: Position | None) -> Cluster | None:
    """None for the evaluator, which is no member of it."""
    try:
        return _parsed(os.environ.get("TF_CONFIG", ""))
    except ValueError as error:
        message = f"`multi_worker` needs the variable TF_CONFIG, but {error}"
        raise input_error(at, message, _HINT) from None


def _parsed(text: str) -> Cluster | None:
    if not text.strip():
        raise ValueError("it is not set")
    try:
        config = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({error})") from None
    jobs, task = (config.get(k) if isinstance(config, dict) else None for k in ("cluster", "task"))
    if not (isinstance(jobs, dict) and isinstance(task, dict)):
        raise ValueError("it is not an object with a `cluster` and a `task`")
    for job, addresses in jobs.items():
        if job not in (*_JOBS, _EVALUATOR):
            raise ValueError(f"it has the job {job!r}, and only `chief` and `worker` take part")
        if not (isinstance(addresses, list) and addresses and all(map(_is_address, addresses))):
            raise ValueError(f"its `{job}` is not a list of addresses like HOST:PORT")
    for job in ("chief", _EVALUATOR):
        if len(jobs.get(job, ())) > 1:
            raise ValueError(f"it has more than one {job}")
    members = [(job, index) for job in _JOBS for index in range(len(jobs.get(job, ())))]
    by_rank = tuple(jobs[job][index] for job, index in members)
    if len(set(by_rank)) < len(by_rank):
        raise ValueError("it names an address twice")
    if task.get("type") == _EVALUATOR:
        return None
    index = task.get("index")
    own = task.get("type"), int(index) if isinstance(index, str) and index.isdecimal() else index
    if type(own[1]) is not int or own not in members:
        raise ValueError("its `task` is not the `type` and `index` of a member of its `cluster`")
    return Cluster(by_rank, members.index(own))


def _is_address(value: object) -> bool:
    match = re.fullmatch(r"[\w.:\[\]-]+:(\d{1,5})", value) if isinstance(value, str) else None
    return match is not None and 0 < int(match[1]) < 2**16

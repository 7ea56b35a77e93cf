"""The strategy that `runtime.distribute` asks for, and the workers' communication."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.backend.distribute.cluster import Cluster
from tfpipe.backend.runtime.failures import cause_of
from tfpipe.errors import Position, RunError, input_error, run_error
from tfpipe.spec.types import Runtime

BYTES_A_MESSAGE = 2**26
_BETWEEN_STAGES = -1  # in place of a step
_LOST = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
)
_AGAIN = "Start all workers again: the run goes on from the chief's last checkpoint."

_active: list[WorkerGroup] = []


@dataclass(frozen=True)
class BatchShard:
    """One of `count` nearly equal slices of every batch: a worker's, or a replica's."""

    index: int = 0
    count: int = 1

    def bounds(self, rows: Any) -> tuple[Any, Any]:
        """Its first row and its end. `rows` is the batch's size, as a number or a tensor."""
        start, end = (-(-rows * i // self.count) for i in (self.index, self.index + 1))
        return start, end

    def taken(self, rows: Any) -> slice:
        """Its rows. If it has none, one stands in at a weight of zero, as a step needs some."""
        start, end = self.bounds(rows)
        stand_in = (end - start - 1) // rows  # -1 if it is empty, and else 0
        return slice(start + stand_in, end)


def strategy_of(runtime: Runtime) -> Any | None:
    """None where one device does it all, as when a spec for many workers is only inspected."""
    if group := active_worker_group():
        return group.strategy
    if not (runtime.distribute and runtime.distribute.value == "mirrored"):
        return None
    devices = _local_devices(runtime)
    return _mirrored(devices) if len(devices) > 1 else None


def replicas_of(runtime: Runtime) -> int | None:
    """How many share a batch. None for a spec of many workers that is only inspected."""
    if strategy := strategy_of(runtime):
        return strategy.num_replicas_in_sync
    return None if runtime.distribute and runtime.distribute.value == "multi_worker" else 1


@cache
def _mirrored(devices: tuple[str, ...]) -> Any:
    # The sums are needed where the variables are, and this way their order is fixed.
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())


def device_count() -> int:
    """How many `mirrored` takes by default. This initializes no device, and claims no GPU."""
    gpus = tf.config.get_visible_devices("GPU")
    return sum(len(tf.config.get_logical_device_configuration(gpu) or [gpu]) for gpu in gpus) or 1


def _local_devices(runtime: Runtime) -> tuple[str, ...]:
    """The GPUs, or else the CPU, which can be split only before TensorFlow first computes."""
    wanted = runtime.replicas
    kind = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
    hint = "Lower `replicas`, or leave it out to use them all."
    if wanted and kind == "CPU":
        parts = [tf.config.LogicalDeviceConfiguration()] * wanted.value
        try:
            tf.config.set_logical_device_configuration(
                tf.config.list_physical_devices(kind)[0], parts
            )
        except RuntimeError:
            hint = "TensorFlow had started before this run. Run it in a new process."
    names = tuple(device.name for device in tf.config.list_logical_devices(kind))
    if not wanted:
        return names[: device_count()]
    if len(names) < wanted.value:
        message = f"the run needs {wanted.value} {kind} devices, and this process has {len(names)}"
        raise input_error(wanted.at, message, hint)
    return names[: wanted.value]


def active_worker_group() -> WorkerGroup | None:
    return _active[-1] if _active else None


def worker_shard() -> BatchShard:
    """What this process takes of each batch."""
    group = active_worker_group()
    return BatchShard(group.cluster.rank, group.cluster.size) if group else BatchShard()


@contextmanager
def joined(cluster: Cluster, at: Position | None) -> Iterator[WorkerGroup]:
    """Waits for all workers. Train stages prepared within the block are shared among them."""
    try:
        group = WorkerGroup(cluster, _connected(cluster))
    except RuntimeError as error:
        message = f"this process cannot become a worker: {cause_of(error)}"
        raise input_error(at, message, "Run it in a new process.") from error
    except tf.errors.OpError as error:
        hint = "Check that all workers start, and that the ports in TF_CONFIG are free and open."
        raise run_error(at, f"the workers cannot meet: {cause_of(error)}", hint) from error
    _active.append(group)
    try:
        yield group
    finally:
        _active.pop()


@cache  # a process joins once
def _connected(cluster: Cluster) -> Any:
    return tf.distribute.MultiWorkerMirroredStrategy()


class WorkerGroup:
    """Every worker must call the same methods in the same order."""

    def __init__(self, cluster: Cluster, strategy: Any) -> None:
        self.cluster = cluster
        self.strategy = strategy

    def fewest_steps(self, first: int, count: int) -> int:
        """Each worker's clock suggests how many steps a call takes, and they must take the same."""
        return min(self._poll(first, count))

    def broadcast(self, message: bytes = b"") -> bytes:
        """The chief's message. The others give none."""
        length = self._poll(_BETWEEN_STAGES, len(message))[0]
        words = np.frombuffer(message.ljust(length + -length % 8, b"\0"), np.int64)
        size = BYTES_A_MESSAGE // 8
        parts = [self._sum(words[start : start + size]) for start in range(0, len(words), size)]
        return b"".join(part.tobytes() for part in parts)[:length]

    @contextmanager
    def in_contact(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            if isinstance(error, _LOST) or "ollective ops is aborted" in error.message:
                raise _lost() from error
            raise

    def _poll(self, step: int, number: int) -> list[int]:
        table = np.zeros((self.cluster.size, 2), np.int64)
        table[self.cluster.rank] = step, number
        steps, numbers = self._sum(table).T.tolist()
        if len(set(steps)) > 1:
            hint = "They must compute alike, so use machines of one kind."
            raise run_error(None, "the workers are no longer at the same step", f"{hint} {_AGAIN}")
        return numbers

    def _sum(self, array: Any) -> Any:
        """Over the workers: each has a replica for every GPU, and only its first one counts."""
        local = self.strategy.num_replicas_in_sync // self.cluster.size
        values = self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(array * (context.replica_id_in_sync_group % local == 0))
        )
        try:
            return self.strategy.reduce("SUM", values, axis=None).numpy()
        except tf.errors.OpError as error:
            raise _lost() from error


def _lost() -> RunError:
    hint = f"Its own output says why: see to that first. {_AGAIN}"
    return run_error(None, "another worker has stopped, or cannot be reached", hint)

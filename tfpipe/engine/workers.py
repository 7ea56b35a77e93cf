"""A run on several workers. The chief decides and writes, and the others train when it says so."""

from __future__ import annotations

import io
import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfpipe import events
from tfpipe.backend.distribute.cluster import read_cluster
from tfpipe.backend.runtime.startup import start
from tfpipe.engine.inputs import HashedInputs
from tfpipe.engine.interrupts import ending_on_ctrl_c
from tfpipe.engine.prepare import built, with_replicas
from tfpipe.errors import Diagnostic, input_error, listing
from tfpipe.graph import Plan
from tfpipe.runs.cache.stage_keys import CAUSES, Key
from tfpipe.runs.checkpoints import Checkpoint, Checkpoints
from tfpipe.runs.folder import WEIGHTS

if TYPE_CHECKING:
    from tfpipe.backend.distribute.strategy import WorkerGroup

# The parts of a key whose names say too little.
_PARTS = {
    "revision": "version of tfpipe",
    "seed": "seed policy or number of threads",
    "versions": "package versions",
    "device": "kind of GPU",
}
_EVALUATOR_HAS_NO_WORK = "TF_CONFIG makes this the evaluator, but the chief evaluates"


@contextmanager
def distributed(plan: Plan, listener: events.Listener) -> Iterator[tuple[Plan, WorkerGroup | None]]:
    """Joins the other workers, if there are any. The plan then has their number of replicas."""
    how = plan.spec.runtime.distribute
    if not (how and how.value == "multi_worker"):
        yield plan, None
        return
    if not (cluster := read_cluster(how.at)):
        raise input_error(how.at, _EVALUATOR_HAS_NO_WORK, "Start only the chief and the workers.")
    listener(events.Working("starting TensorFlow"))
    start(plan.spec)
    from tfpipe.backend.distribute import strategy  # TensorFlow, which `start` has to import first

    with ExitStack() as stack:
        with ending_on_ctrl_c():  # nothing has been written yet
            listener(events.Working(f"waiting for the workers {listing(cluster.addresses, 4)}"))
            group = stack.enter_context(strategy.joined(cluster, how.at))
        yield with_replicas(plan, group.strategy.num_replicas_in_sync), group


@dataclass(frozen=True)
class _ChiefCheckpoints(Checkpoints):
    """All workers resume from the chief's checkpoint, and only the chief saves any."""

    start: Checkpoint | None
    is_chief: bool

    def latest(self) -> Checkpoint | None:
        return self.start

    def save(self, checkpoint: Checkpoint) -> None:
        if self.is_chief:
            super().save(checkpoint)


def start_stage(
    group: WorkerGroup, key: Key, weights: Path, checkpoints: Checkpoints
) -> Checkpoints:
    """Has all workers run a stage with the chief, from the same weights and checkpoint."""
    found = checkpoints.latest()
    progress = found and {"step": found.step, "notes": found.notes}
    _send(group, {"stage": checkpoints.stage, "key": key, "checkpoint": progress})
    group.broadcast(weights.read_bytes())
    if found:
        import numpy as np  # which a reused run does without

        np.savez(packed := io.BytesIO(), allow_pickle=False, **found.arrays)
        group.broadcast(packed.getvalue())
    return _ChiefCheckpoints(**vars(checkpoints), start=found, is_chief=True)


def release_workers(group: WorkerGroup, path: Path, record: Mapping[str, Any]) -> None:
    _send(group, {"path": str(path), "record": record})


def _send(group: WorkerGroup, command: Mapping[str, Any]) -> None:
    group.broadcast(json.dumps(command).encode())


def run_as_worker(
    plan: Plan, group: WorkerGroup, listener: events.Listener
) -> tuple[Path, dict[str, Any]]:
    """Runs the chief's stages until its run ends. Returns the chief's folder and record."""
    inputs = HashedInputs.of(plan)
    stages = {bound.stage.name: bound for bound in plan.stages}

    def note(text: str) -> None:
        message = f"worker {group.cluster.rank} {text}"
        listener(events.Noted(Diagnostic(None, message, severity="note")))

    # The chief shows the warnings and the progress.
    with built(plan, lambda event: None) as pipeline:
        inputs.check_unchanged()
        while "stage" in (command := json.loads(group.broadcast())):
            # A stage that this worker's spec lacks counts as one with other settings.
            bound, key = stages.get(command["stage"]), command["key"]
            own = inputs.keys.stage(bound, key["weights"]) if bound else {**key, "settings": ""}
            _check_same_key(command["stage"], own, key)
            stage = stages[command["stage"]].stage
            note(f"joins the stage {stage.name!r}")
            with tempfile.TemporaryDirectory(prefix="tfpipe-") as name:
                scratch = Path(name)
                (scratch / WEIGHTS).write_bytes(group.broadcast())
                pipeline.load_weights(scratch / WEIGHTS)
                found = _received(group, command["checkpoint"])
                unused = Checkpoints(scratch, stage.name, "", (), lambda _: None)
                checkpoints = _ChiefCheckpoints(**vars(unused), start=found, is_chief=False)
                if failure := pipeline.run(stage, scratch, checkpoints).failure:
                    raise failure
    note(f"is done; the chief has the run in {command['path']}")
    return Path(command["path"]), command["record"]


def _received(group: WorkerGroup, progress: Mapping[str, Any] | None) -> Checkpoint | None:
    if not progress:
        return None
    from tfpipe.runs.artifacts.npz import read_arrays  # NumPy

    arrays = read_arrays(io.BytesIO(group.broadcast()))
    return Checkpoint(progress["step"], arrays, progress["notes"])


def _check_same_key(stage: str, own: Key, chiefs: Key) -> None:
    if parts := [_PARTS.get(name, name) for name in CAUSES if own.get(name) != chiefs.get(name)]:
        raise input_error(
            None,
            f"this worker's stage {stage!r} differs from the chief's in its {' and '.join(parts)}",
            "Give all workers the same spec, `--set`, data, packages, GPUs and `seed.threads`.",
        )

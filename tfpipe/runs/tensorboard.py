"""Writes a run's `tensorboard/` folder as the run goes."""

from __future__ import annotations

import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfpipe import events
from tfpipe.files import is_plain_file
from tfpipe.graph import Plan
from tfpipe.importing import hiding
from tfpipe.runs.artifacts.tables import read_history
from tfpipe.runs.folder import BUILD, GRAPH, RECORD, TENSORBOARD, read_json
from tfpipe.spec.types import Scalar
from tfpipe.spec.yaml.tree import plain

_FILE = "events.out.tfevents.{}.tfpipe"
_FILE_VERSION = "brain.Event:2"
# At START, a running TensorBoard drops what it read before.
_OPENING = ({"file_version": _FILE_VERSION}, {"session_log": {"status": "START"}})
# tensorboardX imports those that it finds, for writers that are not used here.
_OPTIONAL = ("boto3", "comet_ml", "google.cloud", "torch")
_NOT_HPARAMS = {"name", "type", "from", "expect", "checkpoint_every", "skip", "before", "after"}


class TensorBoardLog:
    """A listener. It writes all events anew, so none is ever there twice.

    Each stage's curves are in a folder of their own, as each counts its steps from 0.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._run = Path()
        self._name = ""
        self._stage = ""
        self._has_rows = False

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self._begin(event.path)
            case events.StageStarted():
                if not self._stage:  # the build is in place by now
                    self._add("", [{"graph_def": (self._run / BUILD / GRAPH).read_bytes()}])
                self._stage, self._has_rows = event.name, False
            case events.Measured():
                self._add_rows([event.row])
            case events.StageFinished():
                self._finish_stage(event.record)

    def _begin(self, run: Path) -> None:
        # A TensorBoard that is watching goes on only to a file whose name sorts later.
        self._run, self._name = run, _FILE.format(f"{time.time():.6f}")
        in_use = {TENSORBOARD, *(stage.name for stage in self._plan.spec.stages)}
        for earlier in event_files(run):
            earlier.unlink()
            if earlier.parent.name not in in_use:
                with suppress(OSError):  # it holds other files too
                    earlier.parent.rmdir()
        self._add("", [_hyperparameters(settings_of(self._plan))])

    def _finish_stage(self, record: Mapping[str, Any]) -> None:
        # Reused stages and SciPy fits emit no rows. With no weights, a history is an earlier run's.
        if not self._has_rows and record["weights_sha256"]:
            self._add_rows(read_history(self._run / self._stage))
        metrics = record["metrics"].items()
        if final := {f"{self._stage}/{k}": value for k, value in metrics if value is not None}:
            self._add("", [_scalars({**final, "step": record.get("steps", 0)})])

    def _add_rows(self, rows: Sequence[Mapping[str, float]]) -> None:
        if rows:
            self._has_rows = True
            self._add(self._stage, list(map(_scalars, rows)))

    def _add(self, folder: str, messages: Sequence[Mapping[str, Any]]) -> None:
        """Appends, since TensorBoard follows a growing file, and passes over a torn last record."""
        with hiding(_OPTIONAL):
            from tensorboardX.proto.event_pb2 import Event  # slow to import

        path = self._run / TENSORBOARD / folder / self._name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            for fields in (*(() if file.tell() else _OPENING), *messages):
                event = Event(wall_time=time.time(), **fields).SerializeToString()
                for part in (struct.pack("<Q", len(event)), event):
                    file.write(part + masked_crc32c(part))


def masked_crc32c(content: bytes) -> bytes:
    """The checksum of a TFRecord, which frames events and data files alike."""
    import google_crc32c  # which a run with nothing to do does without

    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def is_logged(run: Path, run_id: str, stages: Sequence[str]) -> bool:
    """Whether the folder's last run finished these stages, and left its events."""
    record = read_json(run / RECORD)
    if (record.get("id"), record.get("status")) != (run_id, "succeeded"):
        return False
    done = {stage["name"] for stage in record["stages"] if stage["status"] in ("ran", "reused")}
    return done.issuperset(stages) and bool(event_files(run))


def event_files(run: Path) -> list[Path]:
    """tfpipe's own, and none through a link."""
    root = run / TENSORBOARD
    folders = [] if root.is_symlink() else [root, *root.glob("*")]
    named = (p for f in folders if not f.is_symlink() for p in f.glob(_FILE.format("*")))
    return [path for path in named if is_plain_file(path) and _holds_events(path)]


def _holds_events(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(64)
    return not head or _FILE_VERSION.encode() in head


def _scalars(row: Mapping[str, float]) -> dict[str, Any]:
    values = [{"tag": tag, "simple_value": value} for tag, value in row.items() if tag != "step"]
    return {"step": int(row["step"]), "summary": {"value": values}}


def _hyperparameters(settings: Mapping[str, Scalar]) -> dict[str, Any]:
    from google.protobuf.struct_pb2 import Value

    with hiding(_OPTIONAL):
        from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData  # slow to import

    hparams = {name: Value(**_hparam_value(value)) for name, value in settings.items()}
    session = {"hparams": hparams, "start_time_secs": time.time()}
    content = HParamsPluginData(session_start_info=session).SerializeToString()
    summary = {
        "tag": "_hparams_/session_start_info",
        "tensor": {"dtype": "DT_FLOAT", "tensor_shape": {}, "tensor_content": bytes(4)},
        "metadata": {"plugin_data": {"plugin_name": "hparams", "content": content}},
    }
    return {"summary": {"value": [summary]}}


def _hparam_value(value: Scalar) -> dict[str, Scalar]:
    # A seed may have more digits than a double holds.
    if isinstance(value, str) or (isinstance(value, int) and abs(value) > 2**53):
        return {"string_value": str(value).encode(errors="replace").decode()}
    return {"bool_value" if isinstance(value, bool) else "number_value": value}


def settings_of(plan: Plan) -> dict[str, Scalar]:
    """The params, the seed and the stages' single values, by the path that `--set` takes."""
    written = plain(plan.loaded.tree)
    stages = {entry.get("name", entry.get("type")): entry for entry in written.get("stages", ())}
    found = {"params": written.get("params"), "seed.value": plan.spec.seed.value}
    for stage in plan.spec.stages:
        entry = stages.get(stage.name, {})
        found |= {f"stages.{stage.name}.{k}": entry[k] for k in entry.keys() - _NOT_HPARAMS}
    return dict(sorted(pair for path, value in found.items() for pair in _leaves(path, value)))


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Scalar]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(f"{path}.{key}", inner)
    elif isinstance(value, list):
        if not any(isinstance(item, dict | list) for item in value):
            yield path, f"[{', '.join(map(str, value))}]"
    elif value is not None:
        yield path, value

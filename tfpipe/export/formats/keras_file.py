"""A `.keras` archive. It is written from a functional model, where other formats take a graph."""

from __future__ import annotations

import json
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.graphdef.model import Arrays, Model, Runner, to_arrays, to_tensors

FILE_NAME = "model.keras"
_DATE_SAVED = "1980-01-01@00:00:00"  # the earliest that a zip file can state


def write(functional: Any, path: Path) -> None:
    """As Keras saves it, less the dates and memory addresses that differ from run to run."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        folder = Path(scratch)
        keras.saving.save_model(functional, folder, zipped=False)
        config, metadata = folder / "config.json", folder / "metadata.json"
        config.write_text(_renumbered(config.read_text()))
        metadata.write_text(
            json.dumps(json.loads(metadata.read_text()) | {"date_saved": _DATE_SAVED})
        )
        with zipfile.ZipFile(path, "w") as archive:
            for file in sorted(filter(Path.is_file, folder.rglob("*"))):
                entry = zipfile.ZipInfo(file.relative_to(folder).as_posix())
                entry.file_size = file.stat().st_size
                with file.open("rb") as source, archive.open(entry, "w") as target:
                    shutil.copyfileobj(source, target)


def _renumbered(config: str) -> str:
    numbers: dict[int, int] = {}

    def renumber(entry: dict[str, Any]) -> dict[str, Any]:
        if address := entry.get("shared_object_id"):
            entry["shared_object_id"] = numbers.setdefault(address, len(numbers) + 1)
        return entry

    return json.dumps(json.loads(config, object_hook=renumber))


def load(path: Path, model: Model) -> Runner:
    loaded = keras.saving.load_model(path, safe_mode=True)
    call = tf.function(lambda inputs: loaded(inputs, training=False), autograph=False)
    specs, _ = model.specs()

    def run(feeds: Arrays) -> Arrays:
        tensors = to_tensors(feeds, specs)
        results = call(tf.nest.map_structure(lambda x: tensors[x.name], loaded.input))
        return to_arrays(
            results if isinstance(results, dict) else dict.fromkeys(model.outputs, results)
        )

    return run

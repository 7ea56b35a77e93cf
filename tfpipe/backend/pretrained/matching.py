"""What the file of a load stage offers, under this graph's names."""

from __future__ import annotations

from tfpipe.backend.pretrained.keras_files import Unloadable
from tfpipe.backend.pretrained.weights import read_saved
from tfpipe.errors import input_error, suggest
from tfpipe.graph.class_order import stored_orders
from tfpipe.graph.nodes import lineage
from tfpipe.runs.artifacts.npz import Arrays
from tfpipe.spec.types import LoadStage


def offered_by(stage: LoadStage) -> Arrays:
    """The file's arrays after `rename`, `only` and `exclude`."""
    return {name: array for name, array in renamed(stage).items() if stage.selects(name)}


def stored(stage: LoadStage) -> Arrays:
    """The file's arrays under its own names."""
    path = stage.file.value
    try:
        return read_saved(path)
    except Exception as error:  # Keras, TensorFlow, h5py and zipfile each fail in their own ways
        cause = str(error).strip().partition("\n")[0][:300]
        hint = error.hint if isinstance(error, Unloadable) else ""
        hint = hint or "Copy it again, or save the weights anew, as with `model.save_weights`."
        raise input_error(stage.file.at, f"cannot read {path.name}: {cause}", hint) from error


def renamed(stage: LoadStage) -> Arrays:
    arrays = stored(stage)
    scopes = {scope for name in arrays for scope in lineage(name)}
    scopes.update(stored_orders(stage.file.value))  # an input is renamed with its class order
    for old, new in stage.rename.items():
        if old and old not in scopes:
            message = f"{stage.file.value.name} has nothing named {old!r}"
            raise input_error(new.at, message, suggest(old, scopes, "names in it"))
    origins: dict[str, str] = {}
    for name in arrays:
        target = stage.name_in_graph(name)
        if (other := origins.setdefault(target, name)) != name:
            rule = stage.rename_rule(name if target != name else other)
            message = f"`rename` gives both {other!r} and {name!r} the name {target!r}"
            hint = "Rename one of them to something else."
            raise input_error(stage.rename[rule or ""].at, message, hint)
    return {target: arrays[name] for target, name in origins.items()}

"""Turns a hub model into a Keras model of one input, whose layers an import can unfold."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.pretrained.presets.backbone import load_backbone
from tfpipe.backend.pretrained.presets.images import image_model
from tfpipe.backend.pretrained.presets.text import TEXT_INPUTS, text_model
from tfpipe.backend.runtime.failures import cause_of
from tfpipe.backend.runtime.memory import check_files_fit
from tfpipe.errors import TfpipeError, input_error, listing
from tfpipe.graph.nodes import ImportedNodes, Ref, join
from tfpipe.spec.hub import Preset, fetch

MAIN_OUTPUTS = ("sequence_output", "feature_map")


def load_preset(preset: Preset) -> Any:
    """The model's outputs are a dictionary that has one of `MAIN_OUTPUTS`."""
    snapshot = fetch(preset)
    check_files_fit(str(preset), snapshot.files.values(), preset.at)
    try:
        with keras_layers.fresh_automatic_names():
            backbone = load_backbone(preset, snapshot)
            names = {tensor.name for tensor in backbone.inputs}
            if "token_ids" in names and names <= TEXT_INPUTS:
                return text_model(backbone, snapshot)
            if [len(tensor.shape) for tensor in backbone.inputs] == [4]:
                return image_model(backbone, snapshot)
            raise ValueError(f"it takes {listing(sorted(names))}, and not ids or an image alone")
    except TfpipeError:
        raise
    except Exception as error:  # a reader or a converter may fail in any way on a foreign file
        cause = f"it lacks {error}" if isinstance(error, KeyError) else cause_of(error)
        hint = "A preset is a text encoder or an image model of a family in docs/pretrained.md."
        raise input_error(preset.at, f"{preset} cannot be imported: {cause}", hint) from error


def with_main_output(nodes: ImportedNodes, model: Any, scope: str) -> ImportedNodes:
    """The import's own value is one tensor, whatever else the family gives."""
    name = next(name for name in MAIN_OUTPUTS if name in model.output)
    return replace(nodes, output=Ref(join(scope, name), at=nodes.entry.at))

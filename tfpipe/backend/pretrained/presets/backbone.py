"""Loads a backbone with keras-hub, and applies the settings that its converters overlook."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import keras

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.compat.hub import has_converter, import_keras_hub
from tfpipe.errors import input_error
from tfpipe.extras import require_extra
from tfpipe.spec.hub import CONFIG, Preset, Snapshot

_TANH_GELU = partial(keras.activations.gelu, approximate=True)
_ACTIVATIONS = {  # by their names in transformers
    "gelu": keras.activations.gelu,
    "gelu_new": _TANH_GELU,
    "gelu_pytorch_tanh": _TANH_GELU,
    "relu": keras.activations.relu,
    "silu": keras.activations.silu,
    "swish": keras.activations.silu,
}
# Each was compared with transformers or timm. Some of keras-hub's other conversions are wrong.
_FAMILIES = re.compile(
    r"bert|distilbert|albert|roberta|xlm-roberta|vit|dinov2|dinov2_with_registers"
    r"|resnet\d+|efficientnet_b\d|mobilenetv3_small_\d+"
)
_BERT_ARGUMENTS = {"hidden_dropout_prob": "dropout", "type_vocab_size": "num_segments"}


def load_backbone(preset: Preset, snapshot: Snapshot) -> Any:
    config = read_json(snapshot, CONFIG)
    _check(config)
    require_extra("hub", "`preset`", preset.at)
    keras_hub = import_keras_hub()
    if config.get("model_type") == "roberta" and not has_converter("roberta"):
        message = f"RoBERTa needs keras-hub 0.32, and {keras_hub.__version__} is installed"
        hint = 'Run pip install "keras-hub>=0.32,<0.33". It needs TensorFlow 2.20 or later.'
        raise input_error(preset.at, message, hint)
    arguments = {}
    if config.get("model_type") == "bert":
        arguments = {ours: config[key] for key, ours in _BERT_ARGUMENTS.items() if key in config}
    with redirect_stdout(io.StringIO()):  # some converters print a line for each weight
        backbone = keras_hub.models.Backbone.from_preset(str(snapshot.folder), **arguments)
    if config.get("model_type") == "roberta":
        _add_segment_embedding(backbone, snapshot)
    if "model_type" in config:
        _follow(config, backbone)
    return backbone


def read_json(snapshot: Snapshot, name: str) -> dict[str, Any]:
    """Empty if the model has no such file."""
    if name not in snapshot.files:
        return {}
    try:
        content = json.loads(snapshot.files[name].read_bytes())
    except ValueError as error:
        raise ValueError(f"its {name} is not JSON: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"its {name} is not a JSON object")
    return content


def _check(config: Mapping[str, Any]) -> None:
    """keras-hub would load these weights into a model that computes something else."""
    is_foreign = not config.get("registered_name", "keras_hub>").startswith("keras_hub>")
    if is_foreign or "AutoModel" in config.get("auto_map", ()):
        raise ValueError("it is defined by code of its own, which tfpipe never runs")
    if (positions := config.get("position_embedding_type", "absolute")) != "absolute":
        raise ValueError(f"keras-hub has no {positions!r} position embeddings")
    if config.get("is_decoder"):
        raise ValueError("it is a decoder")
    family = config.get("model_type", config.get("architecture"))
    if family and not _FAMILIES.fullmatch(family):
        raise ValueError(f"keras-hub's {family!r} is not known to compute what the original does")
    if family in ("roberta", "xlm-roberta") and config.get("pad_token_id", 1) != 1:
        raise ValueError("its `pad_token_id`, after which its positions start, is not 1")


def _add_segment_embedding(backbone: Any, snapshot: Snapshot) -> None:
    """RoBERTa adds the embedding of its one segment to every token. keras-hub leaves it out."""
    positions, segments = (
        _stored(snapshot, f"embeddings.{kind}_embeddings.weight").astype("float32")
        for kind in ("position", "token_type")
    )
    backbone.embeddings.position_embedding.position_embeddings.assign(positions[2:] + segments[0])


def _stored(snapshot: Snapshot, ending: str) -> Any:
    from safetensors import safe_open

    for name, path in snapshot.files.items():
        if name.endswith(".safetensors"):
            with safe_open(path, "np") as file:
                keys = file.keys()
                if key := next((key for key in keys if key.endswith(ending)), None):
                    return file.get_tensor(key)
    raise KeyError(ending)


def _follow(config: Mapping[str, Any], backbone: Any) -> None:
    """keras-hub fixes the activation and the epsilon for each family. The config has the truth."""
    activation = config.get("hidden_act", config.get("activation"))
    for layer in keras_layers.all_layers(backbone):
        if isinstance(layer, keras.layers.LayerNormalization):
            layer.epsilon = config.get("layer_norm_eps", layer.epsilon)
        elif activation and isinstance(layer, keras.layers.Dense) and _is_gelu(layer.activation):
            if activation not in _ACTIVATIONS:
                raise ValueError(f"its activation {activation!r} is not supported")
            layer.activation = _ACTIVATIONS[activation]


def _is_gelu(activation: Any) -> bool:
    return getattr(activation, "__name__", "").startswith("gelu")

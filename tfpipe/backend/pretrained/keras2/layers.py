"""One layer of Keras 2, as a class and arguments of Keras 3."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import keras

from tfpipe.backend.pretrained.keras2 import augmentation, behaviour, keras1, time_major
from tfpipe.backend.pretrained.keras2.configs import Config, Origin, UnknownName

# Arguments that change no result, by the classes that saved them.
_UNUSED = {
    r".*": "input_length implementation time_major rng_type force_generator",
    r"(Depthwise|Separable)Conv\dD": "groups kernel_regularizer kernel_constraint",
    r"DepthwiseConv\dD": "filters",
    r"Conv\dDTranspose": "groups",
    r"Embedding": "sparse",
    r"SpatialDropout\dD": "noise_shape",
    r"BatchNormalization": "fused virtual_batch_size adjustment",
    r"MultiHeadAttention": "query_shape key_shape value_shape softmax_robust_masking",
    r"Softmax": "robust_masking",
    r"(Additive)?Attention": "causal",  # now an argument of the call
    r"LSTM|GRU|SimpleRNN": "input_dim",
    r"\w+Lookup|TextVectorization": "has_input_vocabulary",
}
_RENAMED = {
    "SyncBatchNormalization": "BatchNormalization",
    "BatchNormalizationV1": "BatchNormalization",
}
_REMOVED = r"LocallyConnected\dD|DenseFeatures|Instance(Method|Property)"
_ACTIVATIONS = {"hard_sigmoid": behaviour.keras2_hard_sigmoid, "softmax_v2": "softmax"}


def translated(kind: str, saved: Config, origin: Origin, *, masked: bool) -> tuple[Any, Config]:
    """`masked` says that the model has masks. Inner layers and functions stay as saved."""
    if origin.version < (2,):
        kind, saved = keras1.upgraded(kind, saved)
    _check(kind, origin)
    steps_first, saved = time_major.split(saved)
    unused = {
        key
        for classes, keys in _UNUSED.items()
        if re.fullmatch(classes, kind)
        for key in keys.split()
    }
    # The file has the weights, so no initializer is needed, and a custom one is no obstacle.
    config = {k: v for k, v in saved.items() if k not in unused and not k.endswith("_initializer")}
    match kind := _RENAMED.get(kind, kind):
        case "CuDNNLSTM":
            kind = "LSTM"
        case "CuDNNGRU":
            kind, config["reset_after"] = "GRU", True
        case "GRU" | "GRUCell":
            config.setdefault("reset_after", False)
        case "LeakyReLU":
            config["negative_slope"] = config.pop("alpha")
        case "ThresholdedReLU":
            kind, config["threshold"] = "ReLU", config.pop("theta")
        case "BatchNormalization" if isinstance(config.get("axis"), list | tuple):
            if len(config["axis"]) > 1:
                raise ValueError("Keras 3 normalizes a batch along one axis only")
            config["axis"] = config["axis"][0]
        case "UpSampling2D" if origin.is_standalone and config.get("interpolation") == "bilinear":
            return behaviour.UpSampling2D, config
        case "RandomCrop":
            return augmentation.RandomCrop, {**config, "resizes_first": origin.version < (2, 7)}
        case "RandomHeight" | "RandomWidth":
            axis = -3 if kind == "RandomHeight" else -2
            return augmentation.RandomStretch, {**config, "axis": axis}
    if masked and kind in behaviour.MERGES:
        return behaviour.masked_merge(kind), config
    found = getattr(keras.layers, kind, None)
    if not (isinstance(found, type) and issubclass(found, keras.layers.Layer)):
        raise UnknownName(kind)
    return time_major.variant_of(found) if steps_first else found, config


def _check(kind: str, origin: Origin) -> None:
    if re.fullmatch(_REMOVED, kind) or kind == "TFSMLayer":
        raise ValueError("Keras 3 has no such layer")
    if origin.backend == "theano" and "Conv" in kind:
        raise ValueError("Theano flips kernels and pads in its own way")


def activation(name: str, custom: Mapping[str, Any]) -> Any:
    if name in custom:
        return custom[name]
    try:
        return keras.activations.get(_ACTIVATIONS.get(name, name))
    except ValueError:
        raise UnknownName(name) from None


def penalty(key: str, saved: Config, custom: Mapping[str, Any]) -> Any:
    """A regularizer or a constraint."""
    module = keras.regularizers if key.endswith("regularizer") else keras.constraints
    kind = saved.get("registered_name") or saved["class_name"]
    if not isinstance(found := custom.get(kind) or getattr(module, kind, None), type):
        raise UnknownName(kind)
    return found(**saved["config"])

"""An image model that takes pixels from 0 to 255, with a node for each block of a transformer."""

from __future__ import annotations

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfpipe.backend.pretrained.presets.backbone import read_json
from tfpipe.spec.hub import CONFIG, CONVERTER, PROCESSOR, Snapshot

_CUBIC = -0.75  # PyTorch's coefficient; TensorFlow's bicubic resize has -0.5


def image_model(backbone: Any, snapshot: Snapshot) -> Any:
    parts = _transformer_parts(backbone)
    shape = backbone.inputs[0].shape[1:]
    pixels = keras.Input((None, None, shape[-1]) if parts else shape, name="pixels")
    scale, offset = _scaling(snapshot)
    x = keras.layers.Rescaling(scale, offset, name="rescaling")(pixels)
    if parts:
        for layer in parts:
            x = layer(x)
    else:
        x = backbone.call(keras.tree.pack_sequence_as(backbone.input, [x]))
    if not isinstance(x, keras.KerasTensor):
        raise ValueError("it has several outputs")
    if len(x.shape) == 4:
        pooled = keras.layers.GlobalAveragePooling2D(name="pooled_output")(x)
        return keras.Model(pixels, {"feature_map": x, "pooled_output": pooled})
    has_class_token = parts or type(backbone).__name__.startswith(("DeiT", "DINO"))
    return keras.Model(
        pixels, {"sequence_output": x} | ({"pooled_output": x[:, 0]} if has_class_token else {})
    )


def _scaling(snapshot: Snapshot) -> tuple[Any, Any]:
    """The scale and the offset, from the files of keras-hub, timm or transformers."""
    if converter := read_json(snapshot, CONVERTER).get("config"):
        return converter.get("scale") or 1.0, converter.get("offset") or 0.0
    if timm := read_json(snapshot, CONFIG).get("pretrained_cfg"):
        factor, mean, deviation = 1 / 255, timm["mean"], timm["std"]
    elif steps := read_json(snapshot, PROCESSOR):
        factor = steps.get("rescale_factor", 1 / 255) if steps.get("do_rescale", True) else 1.0
        normalizes = steps.get("do_normalize", True)
        mean, deviation = (steps["image_mean"], steps["image_std"]) if normalizes else (0.0, 1.0)
    else:
        raise ValueError(f"it has no {PROCESSOR} to tell how pixels are scaled")
    return np.divide(factor, deviation).tolist(), (-np.divide(mean, deviation)).tolist()


def _transformer_parts(backbone: Any) -> list[Any]:
    """ViT and DINOv2 hold all blocks in one layer, which could only be frozen or cached whole."""
    kind = type(backbone).__name__
    if kind == "ViTBackbone" and backbone.use_class_token:
        stem, encoder = map(backbone.get_layer, ("vit_patching_and_embedding", "vit_encoder"))
        positions = stem.position_embedding.embeddings
        embedding = PatchEmbedding(stem.patch_embedding, stem.class_token, positions)
        return [embedding, encoder.dropout, *encoder.encoder_layers, encoder.layer_norm]
    if kind == "DINOV2Backbone" and not backbone.num_register_tokens:
        stem = backbone.embeddings
        projection = stem.patch_embeddings.projection
        embedding = PatchEmbedding(projection, stem.cls_token, stem.position_embeddings)
        return [embedding, stem.dropout, *backbone.encoder.layers, backbone.layernorm]
    return []


class PatchEmbedding(keras.layers.Layer):
    """Takes any size, by resizing the position embeddings as transformers does."""

    def __init__(self, projection: Any, class_token: Any, positions: Any) -> None:
        super().__init__(name="embeddings")
        self.projection = projection
        self.class_token = self._copy("class_token", class_token.numpy())
        self.positions = self._copy("positions", positions.numpy().reshape(positions.shape[-2:]))
        self.built = True

    def _copy(self, name: str, value: np.ndarray) -> Any:
        variable = self.add_weight(shape=value.shape, initializer="zeros", name=name)
        variable.assign(value)
        return variable

    def compute_output_shape(self, shape: Any) -> Any:
        _, height, width, depth = self.projection.compute_output_shape(shape)
        return shape[0], height and width and 1 + height * width, depth

    def call(self, images: tf.Tensor) -> tf.Tensor:
        patches = self.projection(images)
        _, height, width, depth = patches.shape
        if height is None or width is None:
            raise ValueError("the model needs images of a fixed height and width")
        positions = tf.convert_to_tensor(self.positions)
        side = math.isqrt(positions.shape[0] - 1)
        grid = tf.reshape(positions[1:], [side, side, depth])
        if (height, width) != (side, side):
            rows, columns = (tf.constant(_bicubic(side, n), grid.dtype) for n in (height, width))
            grid = tf.einsum("wj,hjd->hwd", columns, tf.einsum("hi,ijd->hjd", rows, grid))
        tokens = tf.reshape(patches + grid, [-1, height * width, depth])
        first = tf.zeros_like(tokens[:, :1]) + (self.class_token + positions[:1])
        return tf.concat([first, tokens], axis=1)


def _bicubic(source: int, target: int) -> np.ndarray:
    """The matrix that resizes one axis."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    matrix = np.zeros((target, source))
    for step in range(-1, 3):
        taps = np.floor(centres).astype(int) + step
        d = np.abs(centres - taps)
        near = ((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1
        far = _CUBIC * (((d - 5) * d + 8) * d - 4)
        matrix[np.arange(target), taps.clip(0, source - 1)] += np.where(d <= 1, near, far)
    return matrix

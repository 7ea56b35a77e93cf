"""A text encoder that takes ids alone, and derives its padding mask and segments from them."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from tfpipe.backend.pretrained.presets.backbone import read_json
from tfpipe.spec.hub import CONFIG, TOKENIZER, VOCABULARIES, Snapshot

TEXT_INPUTS = {"token_ids", "padding_mask", "segment_ids"}


class PaddingMask(keras.layers.Layer):
    """1 for a token and 0 for padding."""

    def __init__(self, padding: int, longest: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.padding, self.longest = padding, longest

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        if self.longest and (ids.shape[1] or 0) > self.longest:
            raise ValueError(f"the model takes at most {self.longest} tokens, not {ids.shape[1]}")
        return tf.cast(tf.not_equal(ids, self.padding), tf.int32)


class SegmentIds(keras.layers.Layer):
    """1 for the tokens after the first separator: the second sentence of a pair."""

    def __init__(self, separator: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.separator = separator

    def call(self, ids: tf.Tensor, padding_mask: tf.Tensor) -> tf.Tensor:
        if self.separator is None:
            return tf.zeros_like(ids)
        ends = tf.cast(tf.equal(ids, self.separator), tf.int32)
        return tf.minimum(tf.cumsum(ends, axis=1) - ends, padding_mask)


class MaskedSequence(keras.layers.Layer):
    """Gives the sequence a Keras mask, so that pooling and recurrent layers skip the padding."""

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        return tf.identity(inputs[0])

    def compute_mask(self, inputs: list[Any], previous_mask: Any) -> Any:
        return keras.ops.cast(inputs[1], "bool")


def text_model(backbone: Any, snapshot: Snapshot) -> Any:
    tokens, config = _token_ids(snapshot), read_json(snapshot, CONFIG)
    padding = tokens.get("[PAD]", tokens.get("<pad>", config.get("pad_token_id")))
    if padding is None:
        raise ValueError("it has no padding token")
    ids = keras.Input((None,), dtype="int32", name="token_ids")
    longest = getattr(backbone, "max_sequence_length", None)
    mask = PaddingMask(padding, longest, name="padding_mask")(ids)
    given = {"token_ids": ids, "padding_mask": mask}
    if "segment_ids" in backbone.input:
        separator = tokens.get("[SEP]") if backbone.num_segments > 1 else None
        if not tokens and backbone.num_segments > 1:
            raise ValueError(f"it has no {TOKENIZER} or vocab.txt to tell where a sentence ends")
        given["segment_ids"] = SegmentIds(separator, name="segment_ids")(ids, mask)
    # `call` repeats the backbone's layers here, where calling it would nest them in a scope.
    outputs = backbone.call({name: given[name] for name in backbone.input})
    outputs = dict(outputs) if isinstance(outputs, dict) else {"sequence_output": outputs}
    sequence = MaskedSequence(name="sequence_output")([outputs["sequence_output"], mask])
    return keras.Model(ids, outputs | {"sequence_output": sequence})


def _token_ids(snapshot: Snapshot) -> dict[str, int]:
    """At least those of the special tokens. The config's `pad_token_id` is often left at 0."""
    if added := read_json(snapshot, TOKENIZER).get("added_tokens"):
        return {token["content"]: token["id"] for token in added}
    for name in filter(snapshot.files.__contains__, VOCABULARIES):
        lines = snapshot.files[name].read_text("utf-8").split("\n")
        return {token: index for index, token in enumerate(lines)}
    return {}

"""The state that each layer adapts to, computed without holding all batches in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfpipe.backend.compat import keras_layers
from tfpipe.backend.layers.objects import make
from tfpipe.runs.artifacts.npz import Arrays
from tfpipe.spec.types import ObjectConfig

MOST_ROWS_FOR_A_MEDIAN = 2**20

Batches: TypeAlias = Iterable[tf.Tensor]


def _moments(config: ObjectConfig, batches: Batches) -> Arrays:
    axis: Any = config.arguments.get("axis", -1)
    count = 0
    mean = squares = np.zeros(())
    for batch in batches:
        values = np.asarray(batch, np.float64)
        kept = {each % values.ndim for each in ([] if axis is None else tf.nest.flatten(axis))}
        over = tuple(each for each in range(values.ndim) if each not in kept)
        size = int(np.prod([values.shape[each] for each in over]))
        gap = values.mean(over) - mean
        squares = squares + values.var(over) * size + gap**2 * count * size / (count + size)
        mean = mean + gap * size / (count := count + size)
    if not np.isfinite(squares).all():
        raise ValueError("some of its input is not finite")
    return {"mean": mean, "variance": squares / count}


def _medians(config: ObjectConfig, batches: Batches) -> Arrays:
    kept, stride, seen = [], 1, 0
    for batch in batches:
        values = np.asarray(batch, np.float64)
        values = values.reshape(-1, *values.shape[1:][-1:])
        kept.append(values[-seen % stride :: stride].copy())
        seen += len(values)
        while sum(map(len, kept)) > MOST_ROWS_FOR_A_MEDIAN:
            kept, stride = [np.concatenate(kept)[::2].copy()], 2 * stride
    values = np.concatenate(kept)
    if (empty := np.flatnonzero(np.isnan(values).all(axis=0))).size:
        which = f"its feature {empty[0]}" if values.ndim > 1 else "its input"
        raise ValueError(f"{which} is missing in every row")
    return {"median": np.nanmedian(values, axis=0)}


def _adapted(config: ObjectConfig, batches: Batches) -> Any:
    """Does what `layer.adapt` does, whose progress bar cannot be turned off."""
    layer = make(config, "layer")
    for batch in batches:
        layer.update_state(batch)
    layer.finalize_state()
    return layer


def _boundaries(config: ObjectConfig, batches: Batches) -> Arrays:
    return {"bin_boundaries": np.array(_adapted(config, batches).bin_boundaries)}


def _vocabulary(config: ObjectConfig, batches: Batches) -> Arrays:
    if config.type != "TextVectorization":  # it would take a column for one document
        batches = (batch[:, None] if batch.shape.rank == 1 else batch for batch in batches)
    return vocabulary_of(_adapted(config, batches))


def vocabulary_of(layer: Any) -> Arrays:
    """The tokens by index, the special ones included."""
    tokens = layer.get_vocabulary()
    state = {"vocabulary": np.array(tokens)}
    if (idf := keras_layers.idf_weights(layer)) is not None:
        state["idf_weights"] = np.asarray(idf)[: len(tokens)]
    return state


ADAPT_FUNCTIONS: Mapping[str, Callable[[ObjectConfig, Batches], Arrays]] = {
    "Normalization": _moments,
    "Impute": _medians,
    "Discretization": _boundaries,
    "StringLookup": _vocabulary,
    "IntegerLookup": _vocabulary,
    "TextVectorization": _vocabulary,
}
ARGUMENTS = ("vocabulary", "idf_weights", "bin_boundaries")  # state that is not in variables


def given(config: ObjectConfig, state: Arrays) -> ObjectConfig:
    """The config, with the state that the layer takes as constructor arguments."""
    fixed = {key: tuple(state[key].tolist()) for key in ARGUMENTS if key in state}
    rest = {key: value for key, value in config.arguments.items() if key != "num_bins" or not fixed}
    return replace(config, arguments=rest | fixed)

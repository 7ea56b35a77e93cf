"""Batch-1 latency of an exported SavedModel, beside its source graph and Keras's own export.

Run it as `python benchmarks/export.py`. The three take turns in one process, call by call, so a
busy spell hits them all. It fails if the export is slower than either, beyond the noise.
"""

from __future__ import annotations

import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from tfpipe.export.exporter import export_function

SECONDS_EACH = 8
NOISE = 0.03


def dense() -> keras.Model:
    hidden = [layers.Dense(64, "relu"), layers.Dropout(0.2), layers.Dense(32, "relu")]
    return keras.Sequential([keras.Input([64]), *hidden, layers.Dense(10)])


def convolutional() -> keras.Model:
    model = keras.Sequential([keras.Input([32, 32, 3])])
    for filters in (16, 32, 64):
        model.add(layers.Conv2D(filters, 3, padding="same"))
        model.add(layers.BatchNormalization())
        model.add(layers.ReLU())
        model.add(layers.MaxPooling2D())
    model.add(layers.Flatten())
    model.add(layers.Dense(10))
    return model


def mobile_net() -> keras.Model:
    return keras.applications.MobileNetV2(weights=None, classifier_activation=None)


def look_trained(model: keras.Model, rng: np.random.Generator) -> None:
    """A zero bias and a unit variance would let TensorFlow drop work that a trained net has."""
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(rng.uniform(0.5, 1.5, weight.shape))
        elif weight.name != "kernel":
            weight.assign(rng.normal(0, 0.1, weight.shape))


def contenders(model: keras.Model, x: np.ndarray, folder: Path) -> dict[str, Callable[[], Any]]:
    """Each is a concrete function that is called by keyword, so the cost of a call is alike."""
    spec = tf.TensorSpec(model.input_shape, name="x")

    def forward(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return {"y": model(inputs["x"], training=False)}

    traced = tf.function(forward, autograph=False).get_concrete_function({"x": spec})
    export_function(traced, formats=["saved_model"], folder=folder, samples={"x": x}, at=None)
    model.export(folder / "keras", input_signature=[spec], verbose=False)
    original = tf.function(lambda x: forward({"x": x}), autograph=False)
    tensor = tf.constant(x)

    def served(name: str) -> Callable[[], Any]:
        loaded = tf.saved_model.load(str(folder / name))
        call = partial(loaded.signatures["serving_default"], x=tensor)
        call.owner = loaded  # of the variables, which would be freed with it
        return call

    return {
        "original graph": partial(original.get_concrete_function(spec), x=tensor),
        "keras.Model.export": served("keras"),
        "tfpipe": served("saved_model"),
    }


def interleaved_calls(calls: dict[str, Callable[[], Any]], seconds: float) -> dict[str, float]:
    """Median seconds a call. `measure.interleaved` times whole processes, too coarse for this."""
    for call in [*calls.values()] * 3:
        call()  # the first calls optimize the graph for this machine
    taken: dict[str, list[float]] = {name: [] for name in calls}
    end = time.perf_counter() + seconds
    for order in itertools.cycle(itertools.permutations(calls)):
        for name in order:
            start = time.perf_counter()
            calls[name]()
            taken[name].append(time.perf_counter() - start)
        if time.perf_counter() > end:
            break
    return {name: median(times) for name, times in taken.items()}


def main() -> int:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    models = {"dense": dense, "conv + batch norm": convolutional, "MobileNetV2": mobile_net}
    slower = False
    for title, build in models.items():
        model = build()
        look_trained(model, rng)
        x = rng.normal(size=(1, *model.input_shape[1:])).astype("float32")
        with tempfile.TemporaryDirectory() as folder:
            medians = interleaved_calls(contenders(model, x, Path(folder)), SECONDS_EACH)
        print(f"\n{title:20}       ms  / tfpipe")
        for name, seconds in medians.items():
            print(f"{name:20} {seconds * 1e3:8.3f} {seconds / medians['tfpipe']:9.2f}")
        slower |= medians["tfpipe"] > min(medians.values()) * (1 + NOISE)
    return int(slower)


if __name__ == "__main__":
    sys.exit(main())

"""One Keras contender of speed.py. Usage: speed_keras.py ROW default|tuned|xla|base FOLDER"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from workloads import BASE, DATA, THREADS, WORKLOADS, Workload

OPTIONS = {"default": {}, "tuned": {"steps_per_execution": 32}, "xla": {"jit_compile": True}}
MOST_SECONDS_UNDER_XLA = 20  # its convolutions can take minutes; the other epochs are estimated


def model_of(work: Workload, folder: Path) -> keras.Model:
    x = inputs = keras.Input(work.shape)
    if work.frozen_base:
        base = keras.saving.load_model(folder / BASE)
        base.trainable = False
        x = base(x, training=False)
    values = {"x": x}
    for name, node in (work.body or {}).items():
        given = keras.tree.map_structure(values.get, node["in"])
        x = values[name] = through(node.get("layers", [node]), given)
    return keras.Model(inputs, through(work.layers, x))


def through(layers: list[dict[str, Any]], x: Any) -> Any:
    for config in layers:
        arguments = {key: value for key, value in config.items() if key not in ("type", "in")}
        layer = getattr(keras.layers, config["type"])(**arguments)
        x = layer(**x) if isinstance(x, dict) else layer(x)
    return x


def train(
    work: Workload, fit: str, folder: Path, is_enough: Callable[[list[float]], bool]
) -> list[float]:
    """Gives the time at which each epoch ended. `is_enough` sees those so far, and can stop it."""
    model, ends = model_of(work, folder), []
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(), loss, **OPTIONS[fit])

    def note(epoch: int, logs: object) -> None:
        ends.append(time.perf_counter())
        model.stop_training = is_enough(ends)

    with np.load(folder / DATA) as arrays:
        x, y = arrays["x"], arrays["y"]
    if fit == "tuned":
        rows = tf.data.Dataset.from_tensor_slices((x, y)).cache().shuffle(len(x))
        batches = rows.batch(work.batch_size, drop_remainder=True).prefetch(tf.data.AUTOTUNE)
        data = {"x": batches, "shuffle": False}
    else:
        data = {"x": x, "y": y, "batch_size": work.batch_size}
    clock = keras.callbacks.LambdaCallback(on_epoch_end=note)
    model.fit(**data, epochs=work.epochs, verbose=0, callbacks=[clock])
    return ends


def main(row: str, fit: str, folder: str) -> None:
    work = WORKLOADS[row]
    tf.config.threading.set_intra_op_parallelism_threads(THREADS)
    keras.utils.set_random_seed(0)
    if fit == "base":
        base = keras.applications.MobileNetV2(work.shape, include_top=False, weights=None)
        base.save(Path(folder, BASE))
        return
    if fit != "xla":
        tf.config.experimental.enable_op_determinism()
    most = MOST_SECONDS_UNDER_XLA if fit == "xla" else float("inf")
    ends = train(work, fit, Path(folder), lambda ends: ends[-1] - ends[0] > most)
    print("epochs ended at", ends)


if __name__ == "__main__":
    main(*sys.argv[1:])

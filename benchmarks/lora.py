"""Times a LoRA step and a frozen encoder's epoch, with tfpipe and with `keras.fit`.

Usage: python benchmarks/lora.py [--blocks N] [--width N] [--epochs N]

The encoder has MiniLM's blocks, with random weights. Each contender has a process of its own, two
threads, determinism, and the same data, batches and Adam. Keras trains the same layers with its own
`enable_lora`. Tracing is left out: Keras's time is its median epoch after the first. For the frozen
encoder, tfpipe is charged its whole stage, in which it fills the cache.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml
from speed import found, succeeded
from workloads import THREADS

TOKENS, LENGTH, BATCH, STEPS, RANK = 1000, 32, 16, 6, 8


def save_encoder(path: Path, blocks: int, width: int) -> None:
    import keras
    from keras import layers

    ids = keras.Input([LENGTH], dtype="int32")
    x = layers.Embedding(TOKENS, width)(ids)
    for _ in range(blocks):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(width // 32, 32)(x, x))
        hidden = layers.Dense(4 * width, "gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(width)(hidden))
    keras.Model(ids, x[:, 0]).save(path)


def fit(folder: Path, epochs: int, lora: bool) -> float:
    """The seconds of an epoch."""
    import keras

    base = keras.saving.load_model(folder / "encoder.keras")
    for layer in base.layers:
        attends = lora and isinstance(layer, keras.layers.MultiHeadAttention)
        layer.trainable = False
        for dense in (layer.query_dense, layer.value_dense) if attends else ():
            dense.trainable = True
            dense.enable_lora(RANK)
            dense.bias.trainable = False
    model, ends = keras.Model(base.input, keras.layers.Dense(2)(base.output)), []
    if lora and not any("lora" in variable.name for variable in model.trainable_weights):
        sys.exit("Keras trains no adapter")
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    with np.load(folder / "rows.npz") as rows:
        model.fit(rows["ids"], rows["y"], BATCH, epochs, verbose=0, callbacks=[clock])
    return float(np.median(np.diff(ends)))


def time_keras(folder: Path, options: argparse.Namespace) -> None:
    import keras
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(THREADS)
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()
    save_encoder(folder / "encoder.keras", options.blocks, options.width)
    print(
        "seconds", [fit(folder, options.epochs, True) / STEPS, fit(folder, options.epochs, False)]
    )


def time_tfpipe(folder: Path, epochs: int, lora: bool) -> float:
    """The seconds of a step with LoRA, or of an epoch with the encoder frozen."""
    base = {"type": "Import", "path": "encoder.keras", "in": "ids", "lora": {"rank": RANK}}
    stage = {
        "type": "train",
        "data": "rows",
        "loss": "sparse_categorical_crossentropy(y, logits, from_logits=true)",
        "optimizer": "Adam",
        "batch_size": BATCH,
        "epochs": epochs,
    }
    spec = {
        "version": 1,
        "seed": {"value": 0, "threads": THREADS},
        "data": {"rows": {"path": "rows.npz"}},
        "graph": {
            "inputs": {"ids": {"shape": [LENGTH], "dtype": "int32"}, "y": {"dtype": "int32"}},
            "nodes": {"base": base, "logits": {"type": "Dense", "units": 2, "in": "base"}},
        },
        "stages": [stage if lora else stage | {"freeze": ["base"]}],
    }
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec))
    out = folder / ("lora" if lora else "frozen")
    run = ["run", folder / "spec.yaml", "--fresh", "--profile", "--out", out]
    done = succeeded([sys.executable, "-m", "tfpipe", *run])
    if lora:
        return float(found(r"([\d,.]+) [µu]s a step", done.output).replace(",", "")) / 1e6
    return json.loads((out / "run.json").read_text())["stages"][0]["seconds"] / epochs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=6)
    parser.add_argument("--width", type=int, default=384)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--keras", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.blocks < 1 or options.width < 32 or options.epochs < 2:
        parser.error("give at least 1 block, a width of 32 and 2 epochs")
    if options.keras:
        time_keras(options.keras, options)
        return

    with tempfile.TemporaryDirectory() as scratch:
        folder, random = Path(scratch), np.random.default_rng(0)
        ids = random.integers(TOKENS, size=(BATCH * STEPS, LENGTH), dtype=np.int32)
        np.savez(folder / "rows.npz", ids=ids, y=ids[:, 0] % 2)
        done = succeeded([sys.executable, __file__, *sys.argv[1:], "--keras", folder])
        theirs = json.loads(found(r"^seconds (.*)", done.output))
        ours = [time_tfpipe(folder, options.epochs, lora) for lora in (True, False)]
    titles = "a LoRA step", f"a frozen encoder's epoch, of {options.epochs}"
    print("| | tfpipe | `keras.fit` | ratio |\n| --- | --- | --- | --- |")
    for title, one, other in zip(titles, ours, theirs, strict=True):
        print(f"| {title} | {one * 1e3:,.1f} ms | {other * 1e3:,.1f} ms | **{other / one:.2f}** |")


if __name__ == "__main__":
    main()

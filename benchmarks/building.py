"""Times a chain of 50 layers and one of 500, from the spec's text to a traced train stage.

Usage: python benchmarks/building.py [--rounds N]
"""

import argparse
import gc
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import yaml

from tfpipe.engine.prepare import built
from tfpipe.graph import load_plan

FEW, MANY, WIDTH = 50, 500, 8


def chain(layers: int, folder: Path) -> Path:
    names = ["x", *(f"layer{index}" for index in range(layers))]
    nodes = {
        name: {"type": "Dense", "units": WIDTH, "activation": "relu", "in": names[index]}
        for index, name in enumerate(names[1:])
    }
    stage = {"type": "train", "data": "rows", "loss": f"mean(square({names[-1]} - x))", "steps": 10}
    spec = {
        "version": 1,
        "data": {"rows": {"path": "rows.npz"}},
        "graph": {"inputs": {"x": {"shape": [WIDTH]}}, "nodes": nodes},
        "stages": [stage | {"optimizer": "Adam"}],
    }
    np.savez(folder / "rows.npz", x=np.ones((64, WIDTH), np.float32))
    (path := folder / f"chain{layers}.yaml").write_text(yaml.safe_dump(spec))
    return path


def cost(spec: Path) -> tuple[float, float]:
    """Seconds on the clock, and of CPU."""
    gc.collect()  # the previous graph is not this one's to pay for
    clock, cpu = time.perf_counter(), time.process_time()
    with built(load_plan(spec), lambda event: None):
        return time.perf_counter() - clock, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        cost(chain(2, Path(scratch)))  # imports and starts TensorFlow
        specs = {layers: chain(layers, Path(scratch)) for layers in (FEW, MANY)}
        taken = [{layers: cost(spec) for layers, spec in specs.items()} for _ in range(rounds)]
    print("layers  seconds      CPU    ratio")
    baseline = median(turn[FEW][0] for turn in taken)
    for layers in specs:
        seconds, cpu = map(median, zip(*(turn[layers] for turn in taken), strict=True))
        print(f"{layers:6} {seconds:8.2f} {cpu:8.2f} {seconds / baseline:8.1f}")


if __name__ == "__main__":
    main()

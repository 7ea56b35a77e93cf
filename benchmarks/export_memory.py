"""Peak memory of an export, as a multiple of the model's weights.

python benchmarks/export_memory.py [--millions 10 100] [--formats saved_model ...]

The baseline is the same command on a model of the same layers with hardly any weights. What is
above it includes the live model, the folded kernels and the proof.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import yaml
from measure import once

LAYERS = 10
MOST_TIMES = 6


def peak_megabytes(width: int, formats: list[str]) -> float:
    """Every kernel has a batch norm to be folded into it."""
    nodes, last = {}, "x"
    for index in range(LAYERS):
        nodes[f"dense{index}"] = {"type": "Dense", "units": width, "in": last}
        nodes[f"norm{index}"] = {"type": "BatchNormalization", "in": f"dense{index}"}
        nodes[last := f"relu{index}"] = f"relu(norm{index})"
    spec = {
        "version": 1,
        "graph": {"inputs": {"x": {"shape": [width]}}, "nodes": nodes},
        "stages": [{"type": "export", "outputs": [last], "formats": formats}],
    }
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "spec.yaml")).write_text(yaml.safe_dump(spec))
        result = once([sys.executable, "-m", "tfpipe", "run", path, f"--out={folder}/out"])
    if result.status:
        sys.exit(result.output)
    return result.megabytes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=float, nargs="+", default=[10, 100], help="of weights")
    parser.add_argument("--formats", nargs="+", default=["saved_model"])
    arguments = parser.parse_args()
    baseline, ratios = peak_megabytes(8, arguments.formats), []
    print(f"Baseline: {baseline:.0f} MB\n\nmillions  weights MB   peak MB   times the weights")
    for millions in arguments.millions:
        width = round((millions * 1e6 / LAYERS) ** 0.5)
        weights = LAYERS * width * (width + 5) * 4 / 1e6
        peak = peak_megabytes(width, arguments.formats)
        ratios.append((peak - baseline) / weights)
        print(f"{millions:8g} {weights:11.0f} {peak:9.0f} {ratios[-1]:19.1f}", flush=True)
    return int(max(ratios) >= MOST_TIMES)


if __name__ == "__main__":
    sys.exit(main())

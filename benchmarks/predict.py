"""How `tfpipe predict` grows: `python benchmarks/predict.py [--rows N]`.

It scores a CSV file, and one of ten times the rows, into each format.
"""

from __future__ import annotations

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from measure import Measurement, once

COLUMNS = 20
SPEC = f"""
version: 1
data:
  rows: {{path: few.csv, inputs: {{x: "c*"}}}}
graph:
  inputs: {{x: {{shape: [{COLUMNS}]}}}}
  nodes: {{net: {{type: Dense, in: x, units: 4}}}}
stages:
  - {{type: train, data: rows, loss: square(net), optimizer: SGD, steps: 1}}
  - {{type: export, outputs: [net]}}
"""


def write(name: str, rows: int) -> None:
    cells = np.random.default_rng(0).integers(0, 10, (COLUMNS, rows))
    pyarrow.csv.write_csv(pa.table({f"c{n}": column for n, column in enumerate(cells)}), name)


def tfpipe(*words: str) -> Measurement:
    if (done := once([sys.executable, "-m", "tfpipe", *words])).status:
        sys.exit(done.output)
    return done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, count in (("few.csv", 100), ("small.csv", rows), ("large.csv", 10 * rows)):
            write(name, count)
        Path("spec.yaml").write_text(SPEC, "utf-8")
        tfpipe("run", "spec.yaml")
        print(f"| Written to | {rows:,} rows | {10 * rows:,} rows | Ratio of memory |")
        print("| --- | --- | --- | --- |")
        for suffix in (".csv", ".parquet", ".npz"):
            small, large = (
                tfpipe("predict", "spec.yaml", data, "--out", f"out{suffix}")
                for data in ("small.csv", "large.csv")
            )
            both = (f"{each.seconds:.1f} s, {each.megabytes:,.0f} MB" for each in (small, large))
            print(f"| `{suffix}` | {' | '.join(both)} | {large.megabytes / small.megabytes:.2f} |")


if __name__ == "__main__":
    main()

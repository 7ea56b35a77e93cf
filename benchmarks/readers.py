"""How reading and writing data grow: `python benchmarks/readers.py [WORD] [--scale X]`.

Each case runs at one and ten times its size, in a fresh process without TensorFlow. Seconds leave
out the imports. Each oversized input has to be refused within 15 s and 1.5 GB.
"""

from __future__ import annotations

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from measure import Measurement, once

MOST_SECONDS, MOST_MEGABYTES = 15, 1500

# A case writes its files into the current folder, and returns the Python code to measure.
Case = Callable[[int], str]
GROWTH: list[tuple[str, int, Case]] = []
REFUSALS: dict[str, Callable[[], str]] = {}

_PROGRAM = """
import sys, time
from pathlib import Path
import numpy as np
from tfpipe.data.load import read_data
from tfpipe.errors import InputError
from tfpipe.graph.plan import load_plan
start = time.perf_counter()
try:
    exec(sys.argv[1])
except InputError as error:
    sys.exit(str(error))
print(time.perf_counter() - start)
"""


def grows(title: str, size: int) -> Callable[[Case], Case]:
    def register(case: Case) -> Case:
        GROWTH.append((title, size, case))
        return case

    return register


def reading(source: str, x: str = "{shape: []}", more: str = "") -> str:
    """Code that reads `source` into the graph's input `x`. `more` holds other top-level keys."""
    Path("spec.yaml").write_text(
        f"version: 1\nname: case\ndata:\n  rows: {source}\ngraph:\n  inputs: {{x: {x}}}\n"
        f"stages:\n  - {{type: predict, data: rows, outputs: {{x: x}}}}\n{more}",
        "utf-8",
    )
    return "read_data(load_plan(Path('spec.yaml')))"


def _numbers(rows: int, columns: int) -> pa.Table:
    cells = np.random.default_rng(0).integers(0, 1000, (columns, rows))
    return pa.table({f"c{index}": column for index, column in enumerate(cells)})


@grows("CSV of 200 columns, cells", 400_000)
def narrow_table(cells: int, columns: int = 200) -> str:
    pyarrow.csv.write_csv(_numbers(max(cells // columns, 1), columns), "rows.csv")
    return reading("{path: rows.csv, inputs: {x: 'c*'}}", f"{{shape: [{columns}]}}")


@grows("CSV of 10,000 columns, cells", 400_000)
def wide_table(cells: int) -> str:
    return narrow_table(cells, 10_000)


@grows("GloVe vectors of 100 numbers, words", 20_000)
def word_vectors(words: int) -> str:
    with Path("glove.txt").open("w", encoding="utf-8") as file:
        file.writelines(f"w{index}{' 0.12345' * 100}\n" for index in range(words))
    return (
        "from tfpipe.backend.build.word_vectors import Located, read_vectors\n"
        "read_vectors(Located(Path('glove.txt'), at=None), [f'w{i}' for i in range(2000)], 100)"
    )


def _measure(write: Callable[[], str]) -> Measurement:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return once([sys.executable, "-c", _PROGRAM, write()])


def _growth(title: str, size: int, case: Case) -> bool:
    small, large = _measure(lambda: case(size)), _measure(lambda: case(10 * size))
    if small.status or large.status:
        print(f"{title} failed:\n{small.output if small.status else large.output}")
        return False
    first, second = (float(each.output.split()[-1]) for each in (small, large))
    print(
        f"{title:44}{size:10,}{first:8.2f}{second:8.2f}{second / first:8.1f}"
        f"{small.megabytes:8.0f}{large.megabytes:8.0f}"
    )
    return True


def _refusal(title: str, write: Callable[[], str]) -> bool:
    result = _measure(write)
    refused = "past the limit" in result.output and "Traceback" not in result.output
    passed = refused and result.seconds < MOST_SECONDS and result.megabytes < MOST_MEGABYTES
    verdict = "" if passed else f"  FAILED\n{result.output}"
    print(f"{title:54}{result.seconds:8.2f}{result.megabytes:8.0f}{verdict}")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("word", nargs="?", default="", help="only cases with this in their title")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    arguments = parser.parse_args()
    print(f"{'Growth':44}{'size':>10}       s  s, 10x   ratio      MB MB, 10x")
    passed = [
        _growth(title, max(round(size * arguments.scale), 1), case)
        for title, size, case in GROWTH
        if arguments.word in title
    ]
    print(f"\n{'Refusals':54}       s      MB")
    passed += [_refusal(*each) for each in REFUSALS.items() if arguments.word in each[0]]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

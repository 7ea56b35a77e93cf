"""How reading and writing data grow: `python benchmarks/readers.py [WORD] [--scale X]`.

Each case runs at one and ten times its size, in a fresh process without TensorFlow. Seconds leave
out the imports. Each oversized input has to be refused within 15 s and 1.5 GB.
"""

from __future__ import annotations

import argparse
import contextlib
import gzip
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from measure import Measurement, once

MOST_SECONDS, MOST_MEGABYTES = 15, 1500

# A case writes its files into the current folder, and returns the Python code to measure.
Case = Callable[[int], str]
GROWTH: list[tuple[str, int, Case]] = []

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


def _copies(folder: str, suffix: str, content: bytes, count: int) -> None:
    for number in range(max(count, 2)):
        path = Path(folder, "ab"[number % 2], f"{number}{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


@grows("Folder of texts, files", 500)
def text_folder(count: int) -> str:
    _copies("texts", ".txt", b"", count)
    for path in Path("texts").rglob("*.txt"):  # equal ones would pass for tables with one header
        path.write_text(f"Review {path.stem}. " + "A fine film. " * 80, "utf-8")
    return reading("{path: texts, inputs: {x: text}}", "{dtype: string}")


@grows("Folder of one-second sounds, resampled, files", 50)
def sound_folder(count: int) -> str:
    import soundfile

    soundfile.write("clip.wav", np.sin(np.arange(16_000)), 16_000)
    _copies("sounds", ".wav", Path("clip.wav").read_bytes(), count)
    return reading("{path: sounds, sample_rate: 8000, inputs: {x: audio}}", "{shape: [8000]}")


@grows("Paired images, pairs", 200)
def paired_folders(count: int) -> str:
    from PIL import Image

    Image.linear_gradient("L").save("photo.png")
    for folder in ("photos", "masks"):
        _copies(folder, ".png", Path("photo.png").read_bytes(), count)
    return reading("{path: {x: photos, mask: masks}}", "{shape: [32, 32]}")


@grows("GloVe vectors of 100 numbers, words", 20_000)
def word_vectors(words: int) -> str:
    with Path("glove.txt").open("w", encoding="utf-8") as file:
        file.writelines(f"w{index}{' 0.12345' * 100}\n" for index in range(words))
    return (
        "from tfpipe.backend.build.word_vectors import Located, read_vectors\n"
        "read_vectors(Located(Path('glove.txt'), at=None), [f'w{i}' for i in range(2000)], 100)"
    )


@grows("Ragged lists in JSON Lines, rows", 5_000)
def ragged_lists(rows: int) -> str:
    lines = (f'{{"ids": {list(range(row % 40))}}}\n' for row in range(max(rows, 2)))
    Path("rows.jsonl").write_text("".join(lines), "utf-8")
    source = "{path: rows.jsonl, inputs: {x: {column: ids, pad: 0}}}"
    return reading(source, "{shape: [null], dtype: int32}")


@grows("Rows from a Python generator", 8_000)
def python_rows(rows: int) -> str:
    """As the engine saves them, but for its start of TensorFlow."""
    Path("mine.py").write_text("def rows(): ...", "utf-8")
    reading("{python: rows}", "{shape: [256]}", "plugins: [mine.py]")
    return f"""
from tfpipe.data.readers.python import batches, save_rows
plan = load_plan(Path('spec.yaml'))
source, rows = plan.spec.data['rows'], (np.full(256, n, 'f') for n in range({rows}))
chunks = batches.to_batches(rows, source, plan.spec.graph.inputs)
source.python.result.rows = save_rows(chunks, source, Path())
read_data(plan)
"""


@grows("Parquet of 200 columns, cells", 400_000)
def narrow_parquet(cells: int, columns: int = 200) -> str:
    pyarrow.parquet.write_table(_numbers(max(cells // columns, 1), columns), "rows.parquet")
    return reading("{path: rows.parquet, inputs: {x: 'c*'}}", f"{{shape: [{columns}]}}")


@grows("Parquet of 10,000 columns, cells", 400_000)
def wide_parquet(cells: int) -> str:
    return narrow_parquet(cells, 10_000)


@grows("Parquet with 1 MB of unused text a row, rows", 10_000)
def unused_text(rows: int) -> str:
    _repeated_text(1 << 20, rows)
    return reading("{path: rows.parquet}")


def _repeated_text(length: int, rows: int) -> None:
    notes = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["w" * length])
    table = pa.table({"x": np.zeros(rows), "notes": notes})
    pyarrow.parquet.write_table(table, "rows.parquet", compression="zstd", store_schema=False)


@grows(".npz with one 10 kB text, texts", 20_000)
def long_text(texts: int) -> str:
    """As in predictions.npz and weights.npz, which have one writer."""
    return (
        "from tfpipe.runs.artifacts.npz import read_arrays, write_arrays\n"
        f"texts = np.array([b'w' * 10_000] + [b'short'] * {texts}, object)\n"
        "write_arrays(Path('out.npz'), {'text': texts}); read_arrays(Path('out.npz'))"
    )


@grows("predictions.csv of 10 columns, rows", 20_000)
def predictions_table(rows: int) -> str:
    return (
        "from tfpipe.runs.artifacts.predictions import write_predictions\n"
        f"scores = np.random.default_rng(0).random(({rows}, 10), np.float32)\n"
        f"write_predictions(Path(), {{'p': scores}}, {rows})"
    )


@grows("run.json with a confusion matrix, cells", 400_000)
def confusion_matrix(cells: int) -> str:
    classes = round(cells**0.5)
    return (
        "import json\n"
        "from tfpipe.runs.artifacts.class_scores import ClassScores\n"
        "from tfpipe.runs.record import to_text\n"
        f"scores = ClassScores(tuple(range({classes})), np.eye({classes}, dtype=int))\n"
        "json.loads(to_text({'confusion': scores.to_json()}))"
    )


def _long_line() -> str:
    with gzip.open("rows.csv.gz", "wb", compresslevel=1) as file:
        file.writelines([b"x\n", *[b"1" * (1 << 20)] * 256])
    return reading("{path: rows.csv.gz}")


def _long_cell() -> str:
    _repeated_text(1 << 25, 1000)
    return reading("{path: rows.parquet, inputs: {x: notes}}", "{dtype: string}")


def _large_images() -> str:
    from PIL import Image

    Image.new("1", (13_000, 13_000)).save("large.png")
    Path("rows.csv").write_text("x\n" + "large.png\n" * 3, "utf-8")
    return reading("{path: rows.csv}", "{shape: [32, 32, 3]}")


def _far_cell() -> str:
    import openpyxl

    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active["XFD1048576"] = "x", 1, "stray"
    book.save("rows.xlsx")
    return reading("{path: rows.xlsx}")


def _huge_window() -> str:
    Path("rows.csv").write_text("x\n1\n2\n", "utf-8")
    return reading("{path: rows.csv, window: {length: 1000000000000}}", "{shape: [null]}")


REFUSALS = {
    "a .csv.gz with a line of 256 MB": _long_line,
    "Parquet with 32 MB of used text in 1,000 rows": _long_cell,
    "three PNG files of 13,000 by 13,000 pixels": _large_images,
    "a workbook with a cell at XFD1048576": _far_cell,
    "a window of 10^12 rows": _huge_window,
}


@grows("JSON array, rows", 10_000)
def json_array(rows: int) -> str:
    Path("rows.json").write_text(json.dumps(_numbers(rows, 5).to_pylist()), "utf-8")
    return reading("{path: rows.json, inputs: {x: c0}}")


@grows("Parquet tensors in Hive partitions, rows", 10_000)
def partitioned_tensors(rows: int) -> str:
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((rows, 8, 8), np.float32))
    table = pa.table({"x": tensors, "part": np.arange(rows) % 10})
    pyarrow.parquet.write_to_dataset(table, "rows", partition_cols=["part"])
    return reading("{path: rows, where: part > 0}", "{shape: [8, 8]}")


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

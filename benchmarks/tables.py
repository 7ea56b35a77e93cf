"""From a table to an export, beside plain Keras: `python benchmarks/tables.py FOLDER [--rounds N]`.

FOLDER holds UCI Adult as adult-train.csv and adult-test.csv. Each command reads both, adapts the
preprocessing, trains two layers of 64 for 10 epochs, tests, and writes a SavedModel.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

from measure import Command, interleaved, print_table

HERE = Path(__file__).resolve().parent
FILES = ("adult-train.csv", "adult-test.csv")


def compare(rounds: int) -> int:
    commands: dict[str, Command] = {
        "import tensorflow": [sys.executable, "-c", "import tensorflow"],
        "plain Keras": [sys.executable, HERE / "adult_keras.py", ".", "keras_model"],
        "tfpipe run": [Path(sys.executable).with_name("tfpipe"), "run", "--fresh", "adult.yaml"],
    }
    results = interleaved(commands, rounds)
    for name, result in results.items():
        if result.status:
            print(f"{name} failed:\n{result.output}")
            return 1
    print_table("Adult, whole command", results, "plain Keras")
    record = json.loads(max(Path().glob("runs/adult/*/run.json")).read_text("utf-8"))
    [accuracy] = (s["metrics"]["accuracy"] for s in record["stages"] if s["type"] == "evaluate")
    print(f"\nplain Keras: {results['plain Keras'].output.splitlines()[-1]}")
    print(f"tfpipe run: accuracy {accuracy:.4f}")
    for stage in record["stages"]:
        print(f"  {stage['name']:9}{stage['seconds']:6.2f} s")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not all((arguments.folder / name).is_file() for name in FILES):
        parser.error(f"give at least one round, and a folder that holds {' and '.join(FILES)}")
    with tempfile.TemporaryDirectory() as scratch:
        for file in (HERE / "adult.yaml", *(arguments.folder / name for name in FILES)):
            shutil.copy(file, scratch)
        with contextlib.chdir(scratch):
            return compare(arguments.rounds)


if __name__ == "__main__":
    sys.exit(main())

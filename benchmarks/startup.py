"""Times the whole digits pipeline beside the Keras script that does the same work.

Usage: python benchmarks/startup.py [--rounds N]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from measure import interleaved, print_table

from tfpipe.resources import PIPELINES

SCRIPT = Path(__file__).with_name("startup_keras.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        run = ["run", "--fresh", PIPELINES / "digits.yaml", "--out", Path(scratch, "run")]
        commands = {
            "Keras script": [sys.executable, SCRIPT, PIPELINES / "data/digits.csv", scratch],
            "tfpipe run": [sys.executable, "-m", "tfpipe", *run],
            "import tensorflow": [sys.executable, "-c", "import tensorflow, keras"],
        }
        results = interleaved(commands, rounds)
    for name, result in results.items():
        if result.status:
            sys.exit(f"{name} failed:\n{result.output}")
    print_table("digits", results, baseline="Keras script")


if __name__ == "__main__":
    main()

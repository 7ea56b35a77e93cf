"""A search beside a grid of as many trials on the digits pipeline, and what stopping saves.

It counts steps and not seconds. Usage: python benchmarks/search.py [--seeds 3] [--method M]
"""

import argparse
import contextlib
import io
import json
import statistics
import tempfile
from pathlib import Path

from tfpipe.cli import main as tfpipe
from tfpipe.resources import PIPELINES

RATE, WIDTH = "stages.pretrain.optimizer.learning_rate", "params.width"
CHANGES = [
    "seed.threads=1",
    "data.digits.split={train: 0.6, val: 0.2, test: 0.2}",
    "stages.pretrain.validation={data: digits.val}",
    "stages.test.expect=null",
    "stages.tune.skip=true",
    "stages.serve.skip=true",
]
SEARCH = ["--search", f"{RATE}=log(1e-5,1e-1)", "--search", f"{WIDTH}=int(8,128)", "--trials", "12"]
METHODS = {
    # The centres of 4 by 3 equal cells of the search's ranges.
    "grid": ["--over", f"{RATE}=3.16e-5,3.16e-4,3.16e-3,3.16e-2", "--over", f"{WIDTH}=28,68,108"],
    "search": SEARCH,
    "search, stopping": [*SEARCH, "--stop-hopeless"],
}


def steps_of(trial: dict) -> int:
    if trial["stopped"]:
        return trial["stopped"]["step"]
    return json.loads(Path(trial["path"], "run.json").read_text())["stages"][0]["steps"]


def sweep(flags: list[str], seed: int) -> list[float]:
    """In an empty folder, so that no method gains from another's stages."""
    words = ["sweep", str(PIPELINES / "digits.yaml"), "--metric", "pretrain.val_loss", "--json"]
    words += [word for change in (*CHANGES, f"seed.value={seed}") for word in ("--set", change)]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        out, messages = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(messages):
            if tfpipe([*words, *flags]):
                raise SystemExit(messages.getvalue())
        document = json.loads(out.getvalue())
        trials = document["trials"]
        best = trials[document["ranking"][0]["trials"][0]]
        accuracy = best["stages"]["test"]["metrics"]["accuracy"]
        stopped = sum(trial["status"] == "stopped" for trial in trials)
        return [best["score"], accuracy, sum(map(steps_of, trials)), stopped]


def show(method: str, seed: object, figures: list[float]) -> None:
    loss, accuracy, steps, stopped = figures
    row = f"{method:17}{seed:>5}{loss:10.4f}{accuracy:15.4f}{steps:7.0f}{stopped:9.3g}"
    print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--method", choices=METHODS, help="run only this one")
    arguments = parser.parse_args()
    print("method            seed  val_loss  test accuracy  steps  stopped")
    for method in [arguments.method] if arguments.method else METHODS:
        rows = []
        for seed in range(arguments.seeds):
            rows.append(sweep(METHODS[method], seed))
            show(method, seed, rows[-1])
        show(method, "mean", [statistics.mean(column) for column in zip(*rows, strict=True)])


if __name__ == "__main__":
    main()

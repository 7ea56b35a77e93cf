"""Trains six models with tfpipe, tuned `fit`, PyTorch and JAX, and prints the times as Markdown.

Usage: python benchmarks/rivals.py --python RIVALS_PYTHON [ROW ...] [--rounds N]
       python benchmarks/rivals.py --check [ROW ...]

PyTorch and JAX need an environment of their own:

    python -m venv ../rivals && ../rivals/bin/pip install torch jax
    python benchmarks/rivals.py --python ../rivals/bin/python

In each round every contender has a process of its own, two threads, float32, Adam, and the same
data, shuffled in each epoch. The time is that of a few seconds of steps, after compiling and
warming up. tfpipe has its default settings, and a stage of 100 epochs that is stopped early. The
table has the medians of the rounds, and the range of their ratios.
`--check` runs `tfpipe check` on the same specs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from measure import Command
from speed import found, succeeded, write_inputs
from workloads import THREADS, WORKLOADS

ROWS = ("small", "wide", "lstm", "encoder", "conv", "residual")
EPOCHS = 100
CONTENDERS = {"tfpipe": "tfpipe", "keras": "tuned `fit`", "torch": "PyTorch", "jax": "JAX"}
RIVALS = ("torch", "jax")
# For all but tfpipe. With glibc's defaults, page faults nearly double PyTorch's time on one row.
TUNED_MALLOC = ["MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={2**30}", f"MALLOC_TOP_PAD_={2**26}"]

Timings = dict[str, list[tuple[float, str]]]  # by contender: each round's seconds a step, and note


def compare(folder: Path, python: str, rounds: int) -> Timings:
    """The contenders take turns, so that a busy spell hits them all."""
    taken: Timings = {who: [] for who in CONTENDERS}
    for _ in range(rounds):
        for who, timings in taken.items():
            script = Path(__file__).with_name(f"rivals_{who}.py")
            tuned = [] if who == "tfpipe" else ["env", *TUNED_MALLOC]
            interpreter = python if who in RIVALS else sys.executable
            timings.append(timed([*tuned, interpreter, script, folder]))
            print(folder.name, who, *timings[-1], file=sys.stderr)
    return taken


def timed(command: Command) -> tuple[float, str]:
    seconds, _, note = found(r"^a step: (.*)", succeeded(command).output).partition(" ")
    return float(seconds), note


def cells(timings: Timings) -> list[str]:
    step = {who: median(seconds for seconds, _ in taken) for who, taken in timings.items()}
    shown = [f"{step[who] * 1e6:,.0f} µs {timings[who][-1][1]}".strip() for who in CONTENDERS]
    rival = min(RIVALS, key=step.__getitem__)
    ratios = [
        theirs[0] / ours[0] for theirs, ours in zip(timings[rival], timings["tfpipe"], strict=True)
    ]
    spread = f"{CONTENDERS[rival]}; {min(ratios):.2f} to {max(ratios):.2f}"
    return [*shown, f"**{step[rival] / step['tfpipe']:.2f}** ({spread})"]


def check(rows: list[str], folder: Path) -> bool:
    commands = ([sys.executable, "-m", "tfpipe", "check", folder / r / "spec.yaml"] for r in rows)
    failed = [row for row, c in zip(rows, commands, strict=True) if subprocess.call(c)]
    print(f"failed: {', '.join(failed)}" if failed else "`tfpipe check` passed on every row")
    return not failed


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--rounds", type=int, default=3)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--python", help="an interpreter that has torch and jax")
    task.add_argument("--check", action="store_true", help="run `tfpipe check`, and time nothing")
    arguments = parser.parse_args()
    if set(arguments.rows) - set(ROWS) or arguments.rounds < 1:
        parser.error(f"give at least one round, and rows among {', '.join(ROWS)}")
    if hasattr(os, "sched_setaffinity"):  # JAX takes a thread for each core that it may use
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    rows = list(dict.fromkeys(arguments.rows or ROWS))
    with tempfile.TemporaryDirectory() as scratch:
        for row in rows:
            Path(scratch, row).mkdir()
            write_inputs(WORKLOADS[row]._replace(epochs=EPOCHS), Path(scratch, row))
        if arguments.check:
            sys.exit(not check(rows, Path(scratch)))
        results = {r: compare(Path(scratch, r), arguments.python, arguments.rounds) for r in rows}
    head = ["A step", *CONTENDERS.values(), "tfpipe's speed over the faster rival"]
    lines = [head, ["---"] * len(head), *([WORKLOADS[r].title, *cells(results[r])] for r in rows)]
    print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n")


if __name__ == "__main__":
    main()

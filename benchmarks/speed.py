"""Trains the same models with tfpipe and with `keras.fit`, and prints the times as Markdown.

Usage: python benchmarks/speed.py [ROW ...] [--rounds N]

Every contender has a process of its own, two threads, and the same data, batches and Adam.
Determinism is on, except for `jit_compile=True`. The time of a step leaves out compiling: it comes
from Keras's median epoch after the first, and from all of tfpipe's calls after the first. Only the
frozen row charges tfpipe for its whole stage, with the cache but not the tracing. A ratio is the
contender's time over tfpipe's.
"""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import yaml
from measure import Command, Measurement, once
from workloads import BASE, CLASSES, DATA, THREADS, WORKLOADS, Workload

KERAS = [sys.executable, Path(__file__).with_name("speed_keras.py")]
ROWS = [name for name in WORKLOADS if name != "large_images"]  # which is for kernels.py
FITS = {"default": "default `fit`", "tuned": "tuned `fit`", "xla": "`fit` with XLA"}


class Timing(NamedTuple):
    step: float  # seconds
    command: float
    note: str = ""


def write_inputs(work: Workload, folder: Path) -> None:
    random, rows = np.random.default_rng(0), work.batch_size * work.steps_per_epoch
    x, y = random.random((rows, *work.shape), np.float32), random.integers(CLASSES, size=rows)
    np.savez(folder / DATA, x=x, y=y.astype(np.int32))
    # Through JSON, so that a layer which is used twice is written out and not as an alias.
    (folder / "spec.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(spec_of(work)))))


def spec_of(work: Workload) -> dict[str, object]:
    base = {"base": {"type": "Import", "path": BASE, "in": "x"}} if work.frozen_base else {}
    body = {**base, **(work.body or {})}
    stage = {
        "type": "train",
        "data": "rows",
        "loss": "sparse_categorical_crossentropy(y, net, from_logits=true)",
        "optimizer": "Adam",
        "batch_size": work.batch_size,
        "epochs": work.epochs,
    }
    mirrored = {"runtime": {"distribute": "mirrored", "replicas": work.replicas}}
    return {
        "version": 1,
        "seed": {"value": 0, "threads": THREADS // work.replicas},
        **(mirrored if work.replicas > 1 else {}),
        "data": {"rows": {"path": DATA}},
        "graph": {
            "inputs": {"x": {"shape": list(work.shape)}, "y": {"dtype": "int32"}},
            "nodes": {**body, "net": {"in": next(reversed(body), "x"), "layers": work.layers}},
        },
        "stages": [stage | ({"freeze": ["base"]} if base else {})],
    }


def succeeded(command: Command) -> Measurement:
    if (done := once(command)).status:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.output}")
    return done


def found(pattern: str, output: str) -> str:
    if not (match := re.search(pattern, output, re.MULTILINE)):
        sys.exit(f"no {pattern!r} in:\n{output}")
    return match[1]


def time_tfpipe(name: str, folder: Path) -> Timing:
    work, out = WORKLOADS[name], Path(tempfile.mkdtemp(dir=folder)) / "run"
    run = ["run", folder / "spec.yaml", "--fresh", "--profile", "--out", out]
    done = succeeded([sys.executable, "-m", "tfpipe", *run])
    if work.frozen_base:
        step = json.loads((out / "run.json").read_text())["stages"][0]["seconds"] / work.steps
    else:
        step = float(found(r"([\d,.]+) [µu]s a step", done.output).replace(",", "")) / 1e6
    choice = json.loads((out / "train/.stage.json").read_text())["description"]["xla"]
    return Timing(step, done.seconds, " (XLA)" * choice["xla"])


def time_keras(name: str, fit: str, folder: Path) -> Timing:
    work, done = WORKLOADS[name], succeeded([*KERAS, name, fit, folder])
    ends = json.loads(found(r"^epochs ended at (.*)", done.output))
    epoch, not_run = float(np.median(np.diff(ends))), work.epochs - len(ends)
    note = f" (from {len(ends)} epochs)" if not_run else ""
    return Timing(epoch / work.steps_per_epoch, done.seconds + not_run * epoch, note)


def compare(name: str, rounds: int) -> dict[str, Timing]:
    """The contenders take turns, so that a busy spell hits them all."""
    taken: dict[str, list[Timing]] = {who: [] for who in ("tfpipe", *FITS)}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(WORKLOADS[name], folder)
        if WORKLOADS[name].frozen_base:
            succeeded([*KERAS, name, "base", folder])
        for _ in range(rounds):
            for who, timings in taken.items():
                timing = time_keras(name, who, folder) if who in FITS else time_tfpipe(name, folder)
                timings.append(timing)
                print(name, who, timing, file=sys.stderr)
    return {
        who: Timing(median(t.step for t in ts), median(t.command for t in ts), ts[-1].note)
        for who, ts in taken.items()
    }


def step_cells(work: Workload, timings: dict[str, Timing]) -> list[str]:
    def shown(timing: Timing) -> str:
        if work.frozen_base:
            return f"{timing.step * work.steps:.1f} s in all"
        return f"{timing.step * 1e6:,.0f} µs"

    ours = timings["tfpipe"]
    cells = [shown(ours) + ours.note]
    for fit in FITS:
        ratio = timings[fit].step / ours.step
        cells.append(f"{shown(timings[fit])}, **{ratio:.2f}**")
    return cells


def command_cells(work: Workload, timings: dict[str, Timing]) -> list[str]:
    ours, others = timings["tfpipe"].command, [timings[fit] for fit in FITS]
    return [
        f"{ours:.1f} s for {work.steps:,} steps",
        *(f"{other.command:.1f} s{other.note}, **{other.command / ours:.2f}**" for other in others),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if set(arguments.rows) - set(WORKLOADS) or arguments.rounds < 1:
        parser.error(f"give at least one round, and rows among {', '.join(WORKLOADS)}")
    results = {name: compare(name, arguments.rounds) for name in arguments.rows or ROWS}
    for title, cells in (("a step", step_cells), ("the whole command", command_cells)):
        lines = [[title, "tfpipe", *FITS.values()], ["---"] * (2 + len(FITS))]
        lines += [[WORKLOADS[n].title, *cells(WORKLOADS[n], results[n])] for n in results]
        print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n")


if __name__ == "__main__":
    main()

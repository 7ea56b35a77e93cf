"""Kills one run again and again, then compares it with a run that was left alone.

Also times a run in which every stage is reused. Usage: python benchmarks/resume.py [--kills 50]
"""

import argparse
import json
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

from measure import interleaved, print_table

from tfpipe.backend.runtime.startup import import_tensorflow
from tfpipe.cli import main as tfpipe
from tfpipe.resources import PIPELINES

# Nearly every kill then falls among checkpoints, mid-epoch, with dropout on.
LONGER = ["--set", "stages.pretrain.epochs=200", "--set", "stages.pretrain.checkpoint_every=7"]


def started(out: Path) -> int:
    """A forked child has TensorFlow imported already, but not started, so it is like a new one."""
    if pid := os.fork():
        return pid
    quiet = os.open(os.devnull, os.O_WRONLY)
    os.dup2(quiet, 1)
    os.dup2(quiet, 2)
    os._exit(tfpipe(["run", str(PIPELINES / "digits.yaml"), *LONGER, "--out", str(out)]))


def saved_steps(out: Path) -> set[int]:
    return {int(path.stem.partition("-")[2]) for path in out.glob(".checkpoints/*/*.npz")}


def kill_once(out: Path, delay: float) -> bool:
    """False if the run ended before it could be killed."""
    before, pid = saved_steps(out), started(out)
    while not saved_steps(out) - before:
        if os.waitpid(pid, os.WNOHANG)[0]:
            return False
        time.sleep(0.002)
    time.sleep(delay)
    os.kill(pid, signal.SIGKILL)
    return os.WIFSIGNALED(os.waitpid(pid, 0)[1])


def weights(out: Path) -> list[str]:
    os.waitpid(started(out), 0)
    record = json.loads((out / "run.json").read_text())
    assert record["status"] == "succeeded", record["status"]
    return [stage["weights_sha256"] for stage in record["stages"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    wanted, delays = parser.parse_args().kills, random.Random(1217)
    import_tensorflow()
    with tempfile.TemporaryDirectory() as scratch:
        killed, whole = Path(scratch, "killed"), Path(scratch, "whole")
        kills = sum(kill_once(killed, delays.uniform(0, 0.15)) for _ in range(wanted))
        reached = max(saved_steps(killed), default=0)
        same = weights(killed) == weights(whole)
        verdict = "the same" if same else "DIFFERENT"
        print(f"{kills} kills, up to step {reached}: the weights are {verdict}")

        again = ["run", PIPELINES / "digits.yaml", *LONGER, "--out", whole]
        commands = {
            "import tensorflow": [sys.executable, "-c", "import tensorflow"],
            "tfpipe run, all reused": [sys.executable, "-m", "tfpipe", *again],
        }
        print_table("start-up", interleaved(commands, rounds=5), baseline="import tensorflow")
    return 0 if same and kills == wanted else 1


if __name__ == "__main__":
    sys.exit(main())

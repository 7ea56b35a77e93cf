"""Times a step with and without each of tfpipe's CPU kernels, and prints the gains as Markdown.

Usage: python benchmarks/kernels.py [--rounds N]

The models and the timing are those of rivals.py, with `jit: false`. Each time comes from a process
of its own, in which one function of tfpipe does nothing. Each is the best of the rounds, as a busy
spell can cost more than a kernel gains.
"""

import argparse
import importlib
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import rivals_tfpipe
import yaml
from rivals import EPOCHS, timed
from rivals_timing import report
from speed import write_inputs
from workloads import WORKLOADS

from tfpipe.backend.runtime.startup import import_tensorflow


class Kernel(NamedTuple):
    title: str
    function: str  # in tfpipe.backend, where it is called from
    row: str


KERNELS = (
    Kernel("oneDNN", "kernels.rewrite.use_onednn", "conv"),
    Kernel("Pooling first", "kernels.rewrite.pool_first", "conv"),
    Kernel("Fused batch normalization", "training.trainer.fused_batch_norms", "residual"),
    Kernel("Fused LSTM", "training.trainer.fused_lstms", "lstm"),
    Kernel("Fused update", "optimizers.optimizer.can_fuse", "wide"),
    Kernel("BFC allocator", "runtime.startup._pool_memory", "large_images"),
)


class Nothing(nullcontext[None]):
    """Stands in for a rewrite, a block or a question."""

    def __bool__(self) -> bool:
        return False


def switch_off(function: str) -> None:
    path, name = f"tfpipe.backend.{function}".rsplit(".", 1)
    import_tensorflow()
    module = importlib.import_module(path)
    assert hasattr(module, name), f"{function} has moved"
    setattr(module, name, lambda *_: Nothing())


def measured(kernel: Kernel, scratch: Path, rounds: int) -> list[str]:
    work, folder = WORKLOADS[kernel.row], scratch / kernel.row
    folder.mkdir()
    write_inputs(work._replace(epochs=EPOCHS), folder)
    with (folder / "spec.yaml").open("a") as spec:
        yaml.safe_dump({"runtime": {"jit": False}}, spec)
    command = [sys.executable, __file__, folder]
    pairs = [
        (timed(command)[0], timed([*command, "--without", kernel.function])[0])
        for _ in range(rounds)
    ]
    used, without = map(min, zip(*pairs, strict=True))
    steps = (f"{seconds * 1e6:,.0f} µs" for seconds in (used, without))
    return [kernel.title, work.title, *steps, f"**{without / used:.2f}**"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("folder", nargs="?", help=argparse.SUPPRESS)
    parser.add_argument("--without", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.folder:
        if arguments.without:
            switch_off(arguments.without)
        report(rivals_tfpipe.timed)
        return
    print("| Kernel | A step of | With | Without | Gain |", "| ---" + " | ---" * 4 + " |", sep="\n")
    for kernel in KERNELS:
        with tempfile.TemporaryDirectory() as scratch:
            print(
                f"| {' | '.join(measured(kernel, Path(scratch), arguments.rounds))} |", flush=True
            )


if __name__ == "__main__":
    main()

"""Holds many generated specs against `check`, against themselves, and against eager Keras.

    python benchmarks/generated.py [--count 500] [--first 0] [--jobs 2]

It exits with status 1 if one disagrees. `--show SEED` prints that spec.
"""

from __future__ import annotations

import argparse
import gc
import multiprocessing
import os
import sys
import tempfile
import warnings
from pathlib import Path

import yaml

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.generated.specs import generate

SPECS_A_PROCESS = 50  # TensorFlow keeps what it has compiled


def start() -> None:
    from tfpipe.backend.runtime.startup import import_tensorflow

    import_tensorflow()
    config = sys.modules["tensorflow"].config
    two = [config.LogicalDeviceConfiguration()] * 2
    config.set_logical_device_configuration(config.list_physical_devices("CPU")[0], two)
    warnings.simplefilter("ignore")
    gc.freeze()


def judge(seed: int) -> tuple[int, list[str]]:
    from tests.generated.opinions import disagreements

    with tempfile.TemporaryDirectory() as folder:
        try:
            return seed, list(disagreements(generate(seed, replicas=True), Path(folder)))
        except Exception as error:
            return seed, [f"{type(error).__name__}: {error}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--show", type=int, metavar="SEED")
    arguments = parser.parse_args()
    if arguments.show is not None:
        spec = generate(arguments.show, replicas=True)
        print(yaml.safe_dump(spec, sort_keys=False, default_flow_style=None))
        return 0
    seeds, failed = range(arguments.first, arguments.first + arguments.count), 0
    context = multiprocessing.get_context("spawn")
    with context.Pool(arguments.jobs, start, maxtasksperchild=SPECS_A_PROCESS) as pool:
        for seed, lines in pool.imap_unordered(judge, seeds):
            failed += bool(lines)
            print(f"{seed}: {'differs' if lines else 'agrees'}", *lines[:5], sep="\n  ", flush=True)
    print(f"{len(seeds) - failed} of {len(seeds)} agree")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())

"""The tuned `fit` of speed.py, in rivals.py."""

from pathlib import Path

import keras
import tensorflow as tf
from rivals_timing import Stopwatch, report
from speed_keras import train
from workloads import THREADS, WORKLOADS


def timed(row: str, folder: Path) -> tuple[float, str]:
    work, watch = WORKLOADS[row]._replace(epochs=1000), Stopwatch()
    train(work, "tuned", folder, lambda ends: watch.has_enough(len(ends) * work.steps_per_epoch))
    return watch.seconds_a_step, ""


if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(THREADS)
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()
    report(timed)

"""How each contender of rivals.py is timed. Their usage: rivals_NAME.py FOLDER"""

import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

WARM_SECONDS, TIMED_SECONDS = 0.5, 3.0


class Stopwatch:
    """Leaves out the first steps, which compile, and those of the half second after them."""

    def __init__(self) -> None:
        self._marks: list[tuple[float, int]] = []

    def has_enough(self, steps_done: int) -> bool:
        self._marks.append((time.perf_counter(), steps_done))
        return self._marks[-1][0] - self._start[0] >= TIMED_SECONDS

    @property
    def seconds_a_step(self) -> float:
        (began, first), (ended, last) = self._start, self._marks[-1]
        return (ended - began) / (last - first)

    @property
    def _start(self) -> tuple[float, int]:
        warm = self._marks[0][0] + WARM_SECONDS
        later = (i for i, (at, _) in enumerate(self._marks) if at > warm)
        return self._marks[next(later, len(self._marks)) - 1]


def steady(calls: Iterable[int]) -> float:
    """The seconds of a step. Each item is the number of steps that have just been taken."""
    watch, done = Stopwatch(), 0
    for steps in calls:
        done += steps
        if watch.has_enough(done):
            break
    return watch.seconds_a_step


def report(timed: Callable[[str, Path], tuple[float, str]]) -> None:
    """`timed` takes a row and the folder named after it. It gives a step's seconds, and a note."""
    folder = Path(sys.argv[1])
    print("\na step:", *timed(folder.name, folder), flush=True)

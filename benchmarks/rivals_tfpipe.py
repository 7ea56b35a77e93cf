"""tfpipe in rivals.py: the engine of `tfpipe run`, stopped once it has been timed."""

import tempfile
from contextlib import suppress
from pathlib import Path

from rivals_timing import Stopwatch, report

from tfpipe import engine, events, importing
from tfpipe.graph import load_plan


def timed(row: str, folder: Path) -> tuple[float, str]:
    importing.owns_process = True  # as the command does
    watch = Stopwatch()

    def listener(event: events.Event) -> None:
        if isinstance(event, events.Progress) and watch.has_enough(event.step):
            raise Enough

    with tempfile.TemporaryDirectory() as out, suppress(Enough):
        plan = load_plan(folder / "spec.yaml", [])
        engine.execute(plan, out=Path(out, "run"), fresh=True, until=None, listener=listener)
    return watch.seconds_a_step, ""


class Enough(KeyboardInterrupt):
    """Stops a run as Ctrl-C does."""


if __name__ == "__main__":
    report(timed)

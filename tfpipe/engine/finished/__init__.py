"""Uses a finished run on new data, with no need of the data that it was trained on."""

from tfpipe.engine.finished.finding import find_run
from tfpipe.engine.finished.model import RestoredModel
from tfpipe.engine.finished.run import FinishedRun

__all__ = ["FinishedRun", "RestoredModel", "find_run"]

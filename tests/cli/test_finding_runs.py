"""What is said when RUN is not quite a run, and where Python's warnings point."""

from pathlib import Path

import pytest

import tfpipe
from tfpipe.cli import main

SPEC = """\
version: 1
data: {d: {values: {x: [0, 1, 2, 3]}}}
graph:
  inputs: {x: {}}
  nodes: {w: {type: Variable, value: 1}, y: w * x}
stages:
  - {type: train, data: d, loss: square(y), optimizer: SGD, steps: 1}
  - {type: predict, data: d, outputs: [y]}
"""


@pytest.fixture
def run(lab):
    Path("model.yaml").write_text(SPEC)
    return Path("runs/model", tfpipe.run("model.yaml").path.name)


def test_a_near_miss_leads_to_the_run(run, capsys):
    hints = {
        "modle.yaml": "Did you mean 'model.yaml'?",
        str(run)[:-1]: f"Did you mean {str(run)!r}?",
        "runs/model": f"The latest is {run}.",
        "runs": f"The latest is {run}.",
        "absent/folder": "Name a spec that has been run, or a run's folder",
    }
    for written, hint in hints.items():
        assert main(["publish", written, "models"]) == 2
        assert hint in capsys.readouterr().err


def test_a_warning_points_at_the_line_that_called_tfpipe(run):
    with pytest.warns(UserWarning, match="far out") as caught:
        tfpipe.load(run).predict({"x": [1000]})
    assert [each.filename for each in caught if "far out" in str(each.message)] == [__file__]

"""The events are read by TensorBoard's own loader and plugin."""

import csv
import math
import shutil

import pytest
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

from tfpipe import events
from tfpipe.engine import execute
from tfpipe.runs.tensorboard import TensorBoardLog, event_files

SPEC = """
    params: {rate: 0.05, wide: true}
    data:
      d: {values: {x: [[1], [2], [3]], y: [[2], [4], [7]]}}
    graph:
      inputs: {x: {shape: [1]}, y: {shape: [1]}}
      nodes:
        net: {in: x, layers: [{name: fc, type: Dense, units: 1, use_bias: $wide}]}
        loss: mean_squared_error(y, net)
    stages:
      - {type: train, data: d, loss: loss, optimizer: {type: SGD, learning_rate: $rate}, epochs: 4}
      - {type: evaluate, data: d, metrics: [loss]}
"""


def read(folder):
    return EventAccumulator(str(folder), purge_orphaned_data=False).Reload()


def curve(run):
    return [(e.step, e.value) for e in read(run / "tensorboard/train").Scalars("loss")]


def history(run):
    rows = csv.DictReader((run / "train/history.csv").read_text().splitlines())
    return [(int(row["step"]), pytest.approx(float(row["loss"]))) for row in rows]


def sessions(logdir):
    multiplexer = plugin_event_multiplexer.EventMultiplexer()
    multiplexer.AddRunsFromDirectory(str(logdir)).Reload()
    provider = data_provider.MultiplexerDataProvider(multiplexer, str(logdir))
    context = backend_context.Context(TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(
        slice_size=10, allowed_statuses=api_pb2.Status.values()
    )
    return list_session_groups.Handler(RequestContext(), context, "", request).run().session_groups


def test_curves_graph_and_hyperparameters_outlast_a_resume_and_a_reuse(lab):
    plan, out, live = lab.plan(SPEC), lab.folder / "out", []

    def interrupt(event):
        if isinstance(event, events.Measured):
            live.extend(curve(out))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        execute(plan, out=out, listener=interrupt)
    (out / "tensorboard/notes.txt").write_text("mine")
    for status in ("ran", "reused"):
        train, evaluate = execute(plan, out=out).record["stages"]
        assert train["status"] == status
        assert len(curve(out)) > 1
        assert curve(out) == history(out)
        assert live == history(out)[:1]
        top = read(out / "tensorboard")
        [final] = top.Scalars("evaluate/loss")
        assert final.value == pytest.approx(evaluate["metrics"]["loss"])
        assert any(node.name.startswith("net/fc/") for node in top.Graph().node)
    assert (out / "tensorboard/notes.txt").read_text() == "mine"

    [session] = sessions(lab.folder)
    assert session.hparams["params.rate"].number_value == 0.05
    assert session.hparams["params.wide"].bool_value is True
    assert session.hparams["stages.train.optimizer.type"].string_value == "SGD"
    assert session.hparams["stages.train.epochs"].number_value == 4
    assert {m.name.tag: m.value for m in session.metric_values}["evaluate/loss"] == final.value


def test_a_run_with_nothing_to_do_keeps_its_events_and_restores_lost_ones(lab):
    out = lab.run(SPEC).path
    files = event_files(out)
    assert event_files(lab.run(SPEC, out=out).path) == files != []
    shutil.rmtree(out / "tensorboard")
    lab.run(SPEC, out=out)
    assert curve(out) == history(out)


def test_numbers_beyond_float32_are_kept_as_such(lab):
    (lab.folder / "build").mkdir()
    (lab.folder / "build/graph.pb").touch()
    log = TensorBoardLog(lab.plan(SPEC))
    log(events.RunStarted("spec", lab.folder, ("train",)))
    log(events.StageStarted("train", "train", None, None))
    for step, loss in [(300, 1e300), (2**40, math.nan)]:
        log(events.Measured({"step": step, "loss": loss}))
    first, (step, value) = curve(lab.folder)
    assert (first, step, math.isnan(value)) == ((300, math.inf), 2**40, True)

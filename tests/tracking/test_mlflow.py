import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tfpipe import engine, events
from tfpipe.cli import main
from tfpipe.runs import provenance
from tfpipe.tracking import Tracker, tfpipe_export

# Two steps of SGD on (w·1 - 1)² from 0, at a rate of 1/4, give w = 1/2 and then 3/4.
SPEC = """
    name: line
    params: {rate: 0.25}
    data: {d: {values: {x: [1.0, 1.0]}}}
    graph:
      inputs: {x: {}}
      nodes:
        w: {type: Variable, value: 0.0}
        out: w * x
        loss: square(out - 1)
    stages:
      - {name: fit, type: train, data: d, loss: loss, epochs: 2,
         optimizer: {type: SGD, learning_rate: "${rate}"}}
      - {name: test, type: evaluate, data: d, metrics: [loss]}
      - {name: serve, type: export, outputs: [out], formats: [saved_model]}
"""


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    """Shared, as it takes seconds to create."""
    return tmp_path_factory.mktemp("store") / "mlflow.db"


@pytest.fixture(autouse=True)
def store(lab, database, monkeypatch):
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database}")
    lab.write(SPEC)


def client():
    import mlflow

    return mlflow.MlflowClient(os.environ["MLFLOW_TRACKING_URI"])


def runs_of(experiment):
    return client().search_runs([client().get_experiment_by_name(experiment).experiment_id])


def curve(run, key):
    return sorted((m.step, m.value) for m in client().get_metric_history(run.info.run_id, key))


def served(model, inputs):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", model, "-p", str(port)]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    server = subprocess.Popen(
        [*command, "--host", "127.0.0.1", "--env-manager", "local"],
        env={**os.environ, "PATH": path},
        start_new_session=True,
    )
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/invocations",
        json.dumps({"inputs": inputs}).encode(),
        {"Content-Type": "application/json"},
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        for _ in range(1500):
            assert server.poll() is None
            try:
                return json.load(direct.open(request, timeout=120))["predictions"]
            except urllib.error.URLError as error:
                assert isinstance(error.reason, ConnectionError), error.read()
                time.sleep(0.2)
        pytest.fail("the server never listened")
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_a_tracked_run_is_read_back_and_served(lab, capsys, monkeypatch):
    monkeypatch.setattr(provenance, "git_state", lambda _: {"commit": "c0ffee", "dirty": False})
    assert main(["run", "spec.yaml", "--track", "mlflow", "--out", "tracked", "--json"]) == 0
    shown = capsys.readouterr()
    record = json.loads(shown.out)
    assert "warning" not in shown.err

    plain = lab.run(SPEC).record
    assert record["id"] == plain["id"]
    for ours, theirs in zip(record["stages"], plain["stages"], strict=True):
        assert {**ours, "seconds": 0} == {**theirs, "seconds": 0}

    [run] = runs_of("line")
    assert run.info.status == "FINISHED"
    assert run.data.tags["tfpipe.id"] == record["id"]
    assert run.data.tags["mlflow.source.name"] == "spec.yaml"
    assert run.data.tags["mlflow.source.git.commit"] == record["git"]["commit"] == "c0ffee"
    assert run.data.params["params.rate"] == "0.25"
    assert run.data.metrics["test.loss"] == 0.0625
    assert curve(run, "fit/loss") == [(1, 1.0), (2, 0.25)]
    files = Path(client().download_artifacts(run.info.run_id, "", str(lab.folder)))
    assert (files / "run.json").read_text() == Path("tracked/run.json").read_text()
    assert (files / "spec.yaml").read_text() == Path("tracked/spec.yaml").read_text()
    assert "<svg" in (files / "report.html").read_text()
    assert served(f"runs:/{run.info.run_id}/serve", {"x": [2, 4]}) == {"out": [1.5, 3.0]}


def test_a_sweep_nests_its_trials_with_their_curves_and_ends(lab, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "rates")
    spec = SPEC.replace("metrics: [loss]", "metrics: [loss], expect: {loss: '<= 0.5'}")
    lab.write(spec.replace("saved_model", "graph_def"))
    assert main(["run", "spec.yaml", "--until", "fit"]) == 0  # which the first trial reuses
    assert main(["sweep", "spec.yaml", "--over", "params.rate=0.25,1.5", "--track", "mlflow"]) == 1

    runs = {run.info.run_name: run for run in runs_of("rates")}
    parent, good, bad = (runs.pop(n) for n in ("sweep", "params.rate=0.25", "params.rate=1.5"))
    assert not runs
    assert {run.data.tags["mlflow.parentRunId"] for run in (good, bad)} == {parent.info.run_id}
    assert [run.info.status for run in (parent, good, bad)] == ["FINISHED", "FINISHED", "FAILED"]
    assert curve(good, "fit/loss") == [(1, 1.0), (2, 0.25)]
    assert curve(bad, "fit/loss") == [(1, 1.0), (2, 4.0)]
    assert bad.data.params["params.rate"] == "1.5"
    # MLflow cannot run a GraphDef, so it is kept as a file.
    assert [f.path for f in client().list_artifacts(good.info.run_id, "serve")] == [
        "serve/model.pb"
    ]


def test_logging_starts_on_a_system_without_signal_masks(lab, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "windows")
    monkeypatch.setattr("tfpipe.tracking.tracker.signal", SimpleNamespace())
    assert main(["run", "spec.yaml", "--track", "mlflow", "--until", "fit"]) == 0
    assert [run.info.status for run in runs_of("windows")] == ["FINISHED"]


def test_ctrl_c_as_logging_starts_is_logged_as_killed(lab, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "interrupted")
    plan, warnings, others = lab.plan(SPEC), [], set(multiprocessing.active_children())

    def listener(event):
        tracker.log(plan, event, {})
        if isinstance(event, events.RunStarted):
            [writer] = set(multiprocessing.active_children()) - others
            os.kill(writer.pid, signal.SIGINT)  # a terminal sends it to every process
        elif isinstance(event, events.StageStarted):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), Tracker(warnings.append) as tracker:
        engine.execute(plan, listener=listener)
    assert [run.info.status for run in runs_of("interrupted")] == ["KILLED"]
    assert not warnings


@pytest.mark.parametrize("listens", [False, True], ids=["closed", "silent"])
def test_a_tracker_that_is_down_costs_one_warning(listens, monkeypatch, capsys):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
            monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
        address = f"127.0.0.1:{port.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@{address}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert main(["run", "spec.yaml", "--track", "mlflow", "--until", "test", "--json"]) == 0
    shown = capsys.readouterr()
    assert json.loads(shown.out)["status"] == "succeeded"
    cause = "it does not answer" if listens else "Connection refused"
    assert f"MLflow at http://{address} cannot be logged to: {cause}" in shown.err
    assert shown.err.count("warning") == 1
    assert "secret" not in shown.err


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_an_export_without_a_saved_model_runs_too(lab, format):
    run = lab.run(SPEC.replace("saved_model", format))
    export = tfpipe_export.load(run.path / "serve")
    assert export.inputs == {"x": (np.float32, (-1,))}
    assert export.predict({"x": [2, 4]})["out"].tolist() == [1.5, 3.0]


def test_the_missing_extra_is_named_before_anything_runs(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    assert main(["run", "spec.yaml", "--track", "mlflow"]) == 2
    assert "needs the `mlflow` extra" in capsys.readouterr().err
    assert not Path("runs").exists()

"""The command as a shell sees it: exit status, and what lands on which stream."""

import errno
import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tfpipe.cli import main
from tfpipe.cli.dispatch import COMMANDS
from tfpipe.cli.display import RunDisplay
from tfpipe.events import Progress

CHECKOUT = Path(__file__).resolve().parents[2]
SPEC = """\
version: 1
name: tiny
params: {start: 3}
graph:
  nodes:
    w: {type: Variable, value: $start}
stages:
  - {name: double, type: assign, updates: [{w: 2 * w}]}
  - {name: check, type: evaluate, metrics: [w], expect: {w: ">= 6"}}
"""


@pytest.fixture(autouse=True)
def specs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("good.yaml").write_text(SPEC)
    Path("bad.yaml").write_text(SPEC.replace("2 * w", "2 * ww"))


@pytest.fixture
def tfpipe(capsys):
    return lambda *words: (main(words), *capsys.readouterr())


def process(*words, **options):
    """A process of its own, which is free to choose TensorFlow's thread count."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([sys.executable, *words], text=True, **options)


def test_version(tfpipe):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    assert tfpipe("--version") == (0, f"tfpipe {project['version']}\n", "")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_listed_has_help_and_is_documented(tfpipe, command):
    assert f"\n  {command} " in tfpipe("--help")[1]
    status, out, _ = tfpipe(command, "--help")
    assert status == 0
    assert out.startswith(f"usage: tfpipe {command}")
    assert f"tfpipe {command}" in (CHECKOUT / "docs" / "commands.md").read_text()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ((), "no command"),
        (("valdate",), "Did you mean 'validate'?"),
        (("run",), "SPEC"),
        (("run", "good.yaml", "--fre"), "--fre"),
        (("run", "good.yaml", "--out", ""), "the path is empty"),
        (("run", "good.yaml", "--set", "seed"), "--set"),
        (("run", "good.yaml", "--until", "dubble"), "'double'"),
        (("run", "absent.yaml"), "absent.yaml"),
        (("run", "bad.yaml"), "bad.yaml:8:52: error:"),
    ],
)
def test_a_wrong_call_exits_2_and_writes_nothing(tfpipe, words, said):
    status, out, err = tfpipe(*words)
    assert (status, out) == (2, "")
    assert said in err
    assert not Path("runs").exists()


@pytest.mark.parametrize("words", [("run", "bad.yaml"), ("validate", "bad.yaml"), ("run",)])
def test_what_never_started_is_answered_in_json_too(tfpipe, words):
    status, out, _ = tfpipe(*words, "--json")
    answer = json.loads(out)
    assert (status, answer["ok"], len(answer["diagnostics"])) == (2, False, 1)


def test_validate_goes_on_after_a_bad_spec_and_says_each_mistake_once(tfpipe):
    status, out, err = tfpipe("validate", "bad.yaml", "--set", "name=b", "good.yaml", "bad.yaml")
    assert (status, out) == (2, "good.yaml: ok (2 stages)\n")
    assert err.startswith("bad.yaml:8:52: error:")
    assert err.count("error:") == 1


def test_validate_json(tfpipe):
    status, out, _ = tfpipe("validate", "good.yaml", "--json")
    assert (status, json.loads(out)) == (0, {"ok": True, "diagnostics": []})


def test_validate_imports_nothing_heavy():
    script = "import sys, tfpipe.cli as c; print(c.main(['validate', 'good.yaml']), *sys.modules)"
    status, *modules = process("-c", script).stdout.splitlines()[-1].split()
    assert status == "0"
    assert not {"tensorflow", "keras", "numpy", "pyarrow", "rich"} & set(modules)


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = process("-m", "tfpipe", "validate", "good.yaml", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")


def test_an_output_that_cannot_be_written_is_an_error():
    with Path("good.yaml").open() as read_only:
        done = process("-m", "tfpipe", "--help", stdout=read_only)
    assert (done.returncode, done.stderr) == (1, f"error: {os.strerror(errno.EBADF)}\n")


@pytest.mark.parametrize(
    ("raised", "status", "said"),
    [
        (KeyboardInterrupt(), 130, "goes on from the last checkpoint.\n"),
        (OSError(errno.ENOSPC, "Disk full", "out/run.json"), 1, "error: out/run.json: Disk full\n"),
    ],
)
def test_the_machine_stops_a_run_without_a_traceback(tfpipe, monkeypatch, raised, status, said):
    def execute(*_, **__):
        print("a plugin's chatter")
        raise raised

    monkeypatch.setattr("tfpipe.engine.execute", execute)
    returned, out, err = tfpipe("run", "good.yaml", "--json")
    assert (returned, json.loads(out)["ok"]) == (status, False)
    assert err.endswith(said)


def test_ctrl_c_names_the_checkpoint_that_the_next_run_goes_on_from(tfpipe, monkeypatch):
    stage = "type: train, loss: w * w, optimizer: SGD, steps: 9"
    Path("good.yaml").write_text(f"{SPEC}  - {{{stage}}}\n")

    def show_and_interrupt(display, event, show=RunDisplay.__call__):
        show(display, event)
        if isinstance(event, Progress):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunDisplay, "__call__", show_and_interrupt)
        status, out, err = tfpipe("run", "good.yaml", "--fresh")
    assert (status, "failed" in out) == (130, False)
    assert "train  train  (interrupted)" in out
    assert "saved    a checkpoint after step 1\n" in out
    assert "The same command, without --fresh," in err
    record = json.loads(tfpipe("run", "good.yaml", "--json")[1])
    assert record["stages"][-1]["resumed_from_step"] == 1


def test_a_missed_expectation_exits_1_and_still_prints_the_record():
    flags = "--set", "params.start=1", "--out", "here", "--json"
    done = process("-m", "tfpipe", "run", "good.yaml", *flags)
    record = json.loads(done.stdout)
    assert (done.returncode, record["status"]) == (1, "failed")
    assert record == json.loads(Path("here/run.json").read_text())
    assert record["stages"][1]["metrics"] == {"w": 2}
    assert "good.yaml:9:" in done.stderr
    assert "Traceback" not in done.stderr


def test_until_stops_after_its_stage():
    flags = "--set", "params.start=1", "--until", "double", "--fresh"
    done = process("-m", "tfpipe", "run", "good.yaml", *flags)
    (folder,) = Path("runs/tiny").iterdir()
    assert done.returncode == 0
    assert "double/weights.npz" in done.stdout
    assert done.stdout.endswith(f"Files: {folder}\n")

import hashlib
import shutil
import subprocess
from datetime import UTC, datetime

import numpy as np
import pytest

from tfpipe.runs.provenance import git_state, provenance

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def git(*words):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *words], text=True).strip()


@pytest.fixture
def repository(lab):
    git("init", "-q")
    (lab.folder / "specs").mkdir()
    (lab.folder / "specs/a.yaml").write_text("one")
    git("add", ".")
    git("commit", "-qm", "Start")
    return lab.folder


@needs_git
@pytest.mark.parametrize("changed", ["specs/a.yaml", "new file.py"])
def test_run_folders_do_not_make_a_tree_dirty(repository, changed):
    for name in ("runs/a/notes.txt", "out/wide/train/weights.npz", "out/wide/run.json"):
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text('{"format": 1, "stages": []}')
    assert git_state(repository / "specs") == {"commit": git("rev-parse", "HEAD"), "dirty": False}
    (repository / changed).write_text("other")
    assert git_state(repository / "specs")["dirty"] is True


@needs_git
def test_fsmonitor_is_not_started(repository):
    monitor = repository / ".git/monitor"
    monitor.write_text("#!/bin/sh\ntouch .git/started\n")
    monitor.chmod(0o755)
    git("config", "core.fsmonitor", str(monitor))
    assert git_state(repository)["dirty"] is False
    assert not (repository / ".git/started").exists()
    git("status")
    assert (repository / ".git/started").exists()


@needs_git
def test_no_git_and_no_repository_give_null(repository, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert git_state(repository) is None
    shutil.rmtree(repository / ".git")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(repository.parent))
    assert git_state(repository) is None


def test_inputs_are_hashed_under_their_names(lab):
    import keras

    keras.Sequential([keras.Input([1]), keras.layers.Dense(1)]).save("base.keras")
    (lab.folder / "extra.py").write_text("def twice(x):\n    return 2 * x\n")
    lab.arrays("w.npz", w=np.float32(1))
    plan = lab.plan("""
        plugins: [extra.py]
        graph:
          inputs: {x: {shape: [1]}}
          nodes:
            w: {type: Variable, value: 0.0}
            base: {type: Import, path: base.keras, in: x}
        stages: [{name: warm, type: load, from: w.npz}]
    """)

    def sha(name):
        return hashlib.sha256((lab.folder / name).read_bytes()).hexdigest()

    found = provenance(plan, {"rows": "abc"})
    assert found["inputs"] == {
        "data": {"rows": "abc"},
        "plugins": {"extra.py": sha("extra.py")},
        "imports": {"base": sha("base.keras")},
        "loaded": {"warm": sha("w.npz")},
    }
    assert found["environment"]["packages"]["keras"] == keras.__version__
    assert datetime.fromisoformat(found["started"]).tzinfo == UTC

"""Most tests write a small spec and run it in this process."""

import itertools
import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import yaml

import tfpipe
from tfpipe.backend.runtime.startup import import_tensorflow, set_threads
from tfpipe.errors import InputError
from tfpipe.graph import load_plan
from tfpipe.spec.types import Located, SeedPolicy

THREADS = 2  # as in the shipped pipelines; a process has one count


def pytest_configure(config):
    # A background job ignores Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    import_tensorflow()
    set_threads(SeedPolicy(threads=Located(THREADS, at=None)))


def pytest_collection_modifyitems(items):
    """The long tests first, so that no process is left alone with them at the end."""
    items.sort(key=lambda item: not item.nodeid.startswith("tests/engine/"))


@pytest.fixture(autouse=True)
def same_default_threads(monkeypatch):
    monkeypatch.setattr("tfpipe.backend.runtime.startup.available_cores", lambda: THREADS)


class Result:
    def __init__(self, run):
        self.path = run.path
        self.record = run.record

    def stage(self, name):
        return next(stage for stage in self.record["stages"] if stage["name"] == name)

    def metrics(self, name="evaluate"):
        return self.stage(name)["metrics"]

    def weights(self, name="train"):
        return dict(np.load(self.path / name / "weights.npz"))

    def predictions(self, name="predict"):
        return dict(np.load(self.path / name / "predictions.npz"))

    def moved(self, after="train", before="build"):
        first, second = self.weights(before), self.weights(after)
        return {name for name in first if first[name].tobytes() != second[name].tobytes()}


class Lab:
    """A working folder. A spec is YAML text or a dictionary, and `version` is added to it."""

    def __init__(self, folder):
        self.folder = folder
        self._count = itertools.count()

    def write(self, spec, name="spec.yaml"):
        text = textwrap.dedent(spec) if isinstance(spec, str) else yaml.safe_dump(spec)
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.strip("\n") + "\nversion: 1\n")
        return path

    def arrays(self, name="data.npz", **arrays):
        np.savez(self.folder / name, **arrays)

    def plan(self, spec):
        return load_plan(self.write(spec))

    def run(self, spec, overrides=None, out=None):
        out = out or self.folder / f"out{next(self._count)}"
        return Result(tfpipe.run(self.write(spec), overrides, out=out))

    def error(self, spec, overrides=None):
        """The one mistake in a spec, which is refused before any run folder is made."""
        with pytest.raises(InputError) as raised:
            self.run(spec, overrides, out=self.folder / "refused")
        assert not (self.folder / "refused").exists()
        [diagnostic] = raised.value.diagnostics
        return diagnostic

    def marked(self, diagnostic):
        at = diagnostic.at
        return at.source.text[at.start : at.end]

    def python(self, *arguments, **environment):
        """Runs Python in a new process."""
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
        )


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Lab(tmp_path)

import gc
import sys

import pytest

from tfpipe.backend import runtime
from tfpipe.backend.runtime import startup
from tfpipe.cli import command, main

KERAS = """
try:
    import optional_package
except ImportError:
    optional_package = None

class config:
    backend = lambda: "tensorflow"
"""

PLUGIN = """
from keras.src.utils.audio_dataset_utils import wavfile

assert wavfile, "Keras believes that SciPy is missing"

def same(x):
    return x
"""

SPEC = """
version: 1
plugins: [mine.py]
data: {d: {values: {x: [[1], [2]]}}}
graph:
  inputs: {x: {shape: [1]}}
  nodes: {y: same(x)}
stages: [{type: predict, data: d, outputs: [y]}]
"""


def test_only_the_command_changes_its_process(monkeypatch):
    calls = []
    monkeypatch.setattr(gc, "set_threshold", lambda count: calls.append("tuned"))
    monkeypatch.setattr(gc, "freeze", lambda: calls.append("frozen"))
    monkeypatch.setattr(runtime, "hidden_at_import", frozenset())
    monkeypatch.setattr(sys, "argv", ["tfpipe", "no-such-command"])
    assert (main(), calls, runtime.hidden_at_import) == (2, [], frozenset())
    assert (command(), calls) == (2, ["tuned", "frozen"])
    assert "scipy" in runtime.hidden_at_import


@pytest.mark.parametrize("plugins", [[], ["a plugin"]])
def test_a_package_is_hidden_only_while_keras_is_imported_and_not_for_plugins(
    tmp_path, monkeypatch, plugins
):
    (tmp_path / "keras.py").write_text(KERAS)
    (tmp_path / "optional_package.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "keras")
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    monkeypatch.setattr(runtime, "hidden_at_import", frozenset({"optional_package"}))
    finders = list(sys.meta_path)
    startup.import_tensorflow(plugins)
    found = sys.modules["keras"].optional_package
    assert (found is not None, sys.meta_path) == (bool(plugins), finders)
    assert __import__("optional_package") is sys.modules.pop("optional_package")


def test_a_plugin_can_use_a_part_of_keras_that_needs_scipy(lab):
    (lab.folder / "mine.py").write_text(PLUGIN)
    (lab.folder / "spec.yaml").write_text(SPEC)
    done = lab.python("-m", "tfpipe", "run", "spec.yaml")
    assert done.returncode == 0, done.stderr

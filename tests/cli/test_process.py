import gc
import json
import os
import sys

import pytest

from tfpipe import importing
from tfpipe.backend.runtime import startup
from tfpipe.cli import command, main
from tfpipe.graph import load_plan
from tfpipe.spec.keras.releases import older_keras

KERAS = """
import gc

was_collecting = gc.isenabled()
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

FROM_A_TABLE = """
version: 1
data: {d: {path: rows.csv}}
graph: {inputs: {x: {}}}
stages: [{type: predict, data: d, outputs: [x]}]
"""

IMPORTS = """
import sys
from tfpipe.cli import command

status = command()
print(status, *sorted({"boto3", "idna", "multiprocessing", "numpy", "pandas"} & sys.modules.keys()))
"""


def test_only_the_command_changes_its_process(monkeypatch):
    calls = []
    monkeypatch.setattr(gc, "set_threshold", lambda count: calls.append("tuned"))
    monkeypatch.setattr(gc, "freeze", lambda: calls.append("frozen"))
    monkeypatch.setattr(importing, "owns_process", False)
    monkeypatch.setattr(sys, "argv", ["tfpipe", "no-such-command"])
    assert (main(), calls, importing.owns_process) == (2, [], False)
    assert (command(), calls) == (2, ["tuned", "frozen"])
    assert importing.owns_process


@pytest.mark.parametrize(("owned", "plugins"), [(True, []), (True, ["a plugin"]), (False, [])])
def test_only_the_command_hides_packages_and_pauses_collection_while_keras_is_imported(
    tmp_path, monkeypatch, owned, plugins
):
    (tmp_path / "keras.py").write_text(KERAS)
    (tmp_path / "optional_package.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "keras")
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    monkeypatch.setattr(importing, "owns_process", owned)
    monkeypatch.setattr(startup, "_OPTIONAL", ["optional_package"])
    calls = []
    monkeypatch.setattr(gc, "collect", lambda: calls.append("collected"))
    monkeypatch.setattr(gc, "freeze", lambda: calls.append("frozen"))
    finders = list(sys.meta_path)
    startup.import_tensorflow(plugins)
    found = sys.modules["keras"].optional_package
    assert (found is not None, sys.meta_path) == (bool(plugins) or not owned, finders)
    assert (sys.modules["keras"].was_collecting, gc.isenabled()) == (not owned, True)
    assert calls == ["collected", "frozen"] * owned
    assert __import__("optional_package") is sys.modules.pop("optional_package")


@pytest.mark.skipif(older_keras() is not None, reason="Keras 3.15 reads no audio with SciPy")
def test_a_plugin_can_use_a_part_of_keras_that_needs_scipy(lab):
    (lab.folder / "mine.py").write_text(PLUGIN)
    (lab.folder / "spec.yaml").write_text(SPEC)
    done = lab.python("-m", "tfpipe", "run", "spec.yaml")
    assert done.returncode == 0, done.stderr


def test_a_run_imports_no_pandas_and_a_reused_one_no_numpy(lab):
    (lab.folder / "rows.csv").write_text("x\n1\n2\n")
    (lab.folder / "spec.yaml").write_text(FROM_A_TABLE)
    fresh, reused = (
        lab.python("-c", IMPORTS, "run", "spec.yaml").stdout.splitlines()[-1].split()
        for _ in range(2)
    )
    assert (fresh[0], {"boto3", "numpy", "pandas"}.intersection(fresh)) == ("0", {"numpy"})
    assert reused == ["0"]


@pytest.mark.parametrize(
    ("owned", "shape", "chosen", "expected"),
    [
        (True, [28, 28, 1], None, "true"),
        (True, [None, None, 3], None, "true"),
        (True, [28, 28, 1], "false", "false"),
        (True, [8, 8, 1], None, None),
        (True, [64, 64], None, None),
        (False, [28, 28, 1], None, None),
    ],
)
def test_only_the_command_pools_memory_and_only_for_images(
    lab, monkeypatch, owned, shape, chosen, expected
):
    monkeypatch.setattr(os, "environ", {"TF_CPU_ALLOCATOR_USE_BFC": chosen} if chosen else {})
    monkeypatch.setattr(importing, "owns_process", owned)
    spec = f"""
        data: {{d: {{path: data.npz}}}}
        graph: {{inputs: {{x: {{shape: {json.dumps(shape)}}}}}}}
        stages: [{{type: predict, data: d, outputs: [x]}}]
    """
    lab.arrays(x=[0])
    startup.start(load_plan(lab.write(spec), []).spec)
    assert os.environ.get("TF_CPU_ALLOCATOR_USE_BFC") == expected

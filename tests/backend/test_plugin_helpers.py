"""The modules that a plugin imports decide a result as much as the plugin does."""

import sys

import pytest

SPEC = """
    plugins: [extras.py]
    graph: {nodes: {w: {type: Variable, value: 1}}}
    stages: [{type: evaluate, metrics: {v: scaled(w)}}]
"""
ON_PATH = (
    "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parent / 'lib'))\n"
    "from consts import K"
)
FROM_MATHS = "from lib.maths import K"


def write(lab, imports, files):
    for name, text in {"extras.py": f"{imports}\ndef scaled(x): return x * K", **files}.items():
        (lab.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.folder / name).write_text(text)


@pytest.mark.parametrize(
    ("imports", "others", "edited"),
    [
        (FROM_MATHS, {"lib/maths.py": "from lib.consts import K"}, "lib/consts.py"),
        (FROM_MATHS, {"lib/maths.py": "from consts import K"}, "consts.py"),
        ("from lib import consts\nK = consts.K", {}, "lib/consts.py"),
        ("import importlib\nK = importlib.import_module('lib.consts').K", {}, "lib/consts.py"),
        (
            "from lib import *\nK = consts.K",
            {"lib/__init__.py": "__all__ = ['consts']"},
            "lib/consts.py",
        ),
        (ON_PATH, {}, "lib/consts.py"),
        ("from shared import K", {}, "elsewhere/shared.py"),
    ],
)
def test_an_edit_to_a_helper_runs_the_stage_again(lab, monkeypatch, imports, others, edited):
    monkeypatch.setattr(sys, "path", [*sys.path, str(lab.folder / "elsewhere")])
    for factor in (2, 3):
        write(lab, imports, {**others, edited: f"K = {factor}"})
        assert lab.run(SPEC, out=lab.folder / "out").metrics() == {"v": factor}
    assert "lib" not in sys.modules


def test_a_constant_from_the_plugins_own_package_is_covered(lab):
    plugin = "from . import K\ndef scaled(x): return x * K"
    write(lab, "", {"pack/__init__.py": "K = 2", "pack/extras.py": plugin})
    [plugin] = lab.plan(SPEC.replace("extras.py", "pack/extras.py")).spec.plugins
    assert [source.name for source in plugin.sources] == ["extras.py", "__init__.py"]


def test_a_computed_import_gives_a_warning_and_is_read_anew(lab):
    for factor in (2, 3):
        write(lab, "K = __import__('con' + 'sts').K", {"consts.py": f"K = {factor}"})
        with pytest.warns(UserWarning, match="imports consts.py in a way"):
            assert lab.run(SPEC).metrics() == {"v": factor}

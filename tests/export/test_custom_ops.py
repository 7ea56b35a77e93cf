"""TensorFlow ships one op library that it does not load by itself, which stands in for any."""

import sys
from pathlib import Path
from types import ModuleType

import tensorflow as tf

from tfpipe.backend.graphdef.graphs import GraphDef
from tfpipe.backend.graphdef.model import Model
from tfpipe.export.custom_ops import OpLibrary, libraries_of

FOLDER = Path(tf.__file__).parent / "lite/experimental/microfrontend/python/ops"
FILES = {
    "site/audio_ops/__init__.py": (
        "import tensorflow as tf\n"
        f"library = tf.load_op_library({str(FOLDER / '_audio_microfrontend_op.so')!r})\n"
    ),
    "site/audio_kit-1.dist-info/METADATA": "Name: audio-kit\nVersion: 1\n",
    "site/audio_kit-1.dist-info/top_level.txt": "audio_ops\n",
    "banks.py": (
        "import audio_ops, tensorflow as tf\n"
        "def filterbanks(x):\n"
        "    audio = tf.cast(x[0] * 1000, tf.int16)\n"
        "    return audio_ops.library.audio_microfrontend(audio, out_type=tf.float32)\n"
    ),
}


def test_an_op_that_plain_tensorflow_lacks_is_named_with_its_package(lab, monkeypatch):
    for name, text in FILES.items():
        (lab.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.folder / name).write_text(text)
    monkeypatch.syspath_prepend(lab.folder / "site")
    run = lab.run(
        """
        plugins: [banks.py]
        graph:
          inputs: {x: {shape: [800]}}
          nodes: {banks: filterbanks(x), plain: x + 1}
        stages:
          - {type: export, name: custom, outputs: [banks]}
          - {type: export, name: ordinary, outputs: [plain]}
        """
    )
    [library] = run.stage("custom")["export"]["custom_ops"]
    assert library == {"module": "audio_ops", "package": "audio-kit", "ops": ["AudioMicrofrontend"]}
    assert "install audio-kit and import audio_ops" in OpLibrary(**library).requirement()
    assert run.stage("ordinary")["export"]["custom_ops"] == []


def test_an_op_in_a_namespace_is_found_as_tensorflow_text_names_it(monkeypatch):
    wrapper = ModuleType("generated")
    vars(wrapper).update(_op_def_library=None, TFText_Tokenize=None)
    monkeypatch.setitem(sys.modules, wrapper.__name__, wrapper)
    graph = GraphDef(node=[{"name": "words", "op": "TFText>Tokenize"}])
    [library] = libraries_of(Model(graph, {}, {}))
    assert library.ops == ["TFText>Tokenize"]
    assert "call tf.load_op_library" in library.requirement()

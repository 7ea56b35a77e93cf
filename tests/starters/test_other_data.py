"""`tfpipe init --data` on data that it writes no spec for."""

import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from tfpipe.cli import main


@pytest.fixture
def refusal(lab, capsys):
    for name in ("clips/no", "clips/yes", "pets/images", "pets/masks", "tables"):
        Path(name).mkdir(parents=True)
    soundfile.write("clips/no/a.wav", np.array([0.5]), 8000)
    soundfile.write("clips/yes/a.wav", np.array([0.25, -0.5]), 8000)
    Image.new("RGB", (2, 2)).save("pets/images/a.jpg")
    Image.new("L", (2, 2), 3).save("pets/masks/a.png")
    Path("tables/a.csv").write_text("x,label\n1,a\n")
    Path("load.py").write_text("def rows(): return [{'x': 4.0}]")

    def refusal(*words):
        assert main(["init", "a.yaml", "--data", *words]) == 2
        assert not Path("a.yaml").exists()
        return capsys.readouterr().err

    return refusal


@pytest.mark.parametrize("flags", ["", "--target label", "--preset hf://nobody/nothing"])
@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("clips", "holds sounds"),
        ("clips/no/a.wav", "is one sound"),
        ("pets", "holds photos and their annotations"),
        ("pets/images", "holds photos, all in one folder"),
        ("tables", "is a folder"),
        ("load.py", "is Python code"),
    ],
)
def test_the_error_names_the_data(refusal, data, said, flags):
    assert f"{data} {said}, but init needs" in refusal(data, *flags.split())


@pytest.mark.parametrize(
    ("data", "name", "decl", "rows"),
    [
        ("clips", "audio", "{shape: [2]}", [[0.5, 0], [0.25, -0.5]]),
        ("pets", "mask", "{shape: [1, 1], dtype: int32}", [[[3]]]),
        ("load.py:rows", "x", "{}", [4]),
    ],
)
def test_the_source_in_the_hint_runs(lab, refusal, data, name, decl, rows):
    source = re.search(r"the source (\{.*\})", refusal(data))[1]
    result = lab.run(f"""
        plugins: [load.py]
        data: {{d: {source}}}
        graph: {{inputs: {{{name}: {decl}}}}}
        stages: [{{type: predict, data: d, outputs: {{y: {name}}}}}]
    """)
    assert result.predictions()["y"].tolist() == rows


def test_a_function_named_with_its_file(lab):
    error = lab.error("""
        data: {d: {python: "load.py:rows"}}
        graph: {inputs: {x: {}}}
        stages: [{type: predict, data: d, outputs: [x]}]
    """)
    assert error.hint == "List 'load.py' in `plugins`, and write python: rows."

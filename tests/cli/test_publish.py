import json
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tfpipe import TfpipeError
from tfpipe.cli import main
from tfpipe.runs import publish

GUIDE = Path(__file__).parents[2] / "docs/using.md"
SPEC = {
    "graph": {"inputs": {"x": {}}, "nodes": {"y": "2 * x", "z": "3 * x"}},
    "stages": [
        {"type": "export", "name": "first", "outputs": ["z"]},
        {"type": "export", "outputs": ["y"]},
    ],
}


def served(folder, **inputs):
    model = tf.saved_model.load(str(folder))
    outputs = model.signatures["serving_default"](**{k: tf.constant(v) for k, v in inputs.items()})
    return {name: value.numpy() for name, value in outputs.items()}


def test_versions_count_up_and_say_where_they_came_from(lab, capsys):
    run = lab.run(SPEC)
    assert main(["publish", str(run.path), "models/m"]) == 0
    assert capsys.readouterr().out == "models/m/1\n"
    assert served("models/m/1", x=[2.0])["y"] == 4
    note = json.loads(Path("models/m/1/assets.extra/tfpipe.json").read_text())
    assert (note["id"], note["stage"]) == (run.record["id"], "export")
    assert Path("models/m/1").stat().st_mode == Path("models/m").stat().st_mode

    Path("models/m/009").mkdir()
    assert main(["publish", str(run.path), "models/m", "--stage", "first", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["version"] == 10
    assert served("models/m/10", x=[2.0])["z"] == 6
    assert sorted(path.name for path in Path("models/m").iterdir()) == ["009", "1", "10"]


def test_a_spec_stands_for_its_run(lab):
    assert main(["run", str(lab.write(SPEC))]) == 0
    assert main(["publish", "spec.yaml", "m"]) == 0
    assert served("m/1", x=[2.0])["y"] == 4


def test_a_number_that_is_taken_meanwhile_is_passed_over(lab, monkeypatch):
    run = lab.run(SPEC)
    assert main(["publish", str(run.path), "m"]) == 0
    latest = iter([0, 1])
    monkeypatch.setattr(publish, "_latest_version", lambda folder: next(latest))
    assert main(["publish", str(run.path), "m", "--stage", "first"]) == 0
    assert [*served("m/1", x=[2.0]), *served("m/2", x=[2.0])] == ["y", "z"]


def test_what_was_not_proved_is_not_published(lab, capsys):
    def refusal(run, folder="m", *flags):
        assert main(["publish", run, folder, *flags]) == 2
        assert not list(Path("m").glob("*"))
        return capsys.readouterr().err

    gate = {"type": "evaluate", "metrics": {"a": "1 + 1"}, "expect": {"a": "> 2"}}
    with pytest.raises(TfpipeError):
        lab.run(SPEC | {"stages": [*SPEC["stages"], gate]}, out="failed")
    assert Path("failed/export/saved_model").is_dir()
    assert "did not succeed" in refusal("failed")
    lab.run(SPEC | {"stages": [gate | {"expect": {"a": "> 1"}}]}, out="bare")
    assert "exported no SavedModel" in refusal("bare")
    lab.run(SPEC, out="good")
    assert "'first'" in refusal("good", "m", "--stage", "frist")
    assert "SavedModel itself" in refusal("good", "failed/export/saved_model")
    assert "run's own folder" in refusal("good", "good/m")
    assert "not a folder" in refusal("good", "spec.yaml")
    with Path("good/export/saved_model/saved_model.pb").open("ab") as file:
        file.write(b"\0")
    assert "changed since it was proved" in refusal("good")


def test_the_guide_s_recipe_feeds_a_served_model_as_predict_does(lab):
    recipe = {}
    exec(re.search(r"```python\n(# images\.py\n.*?)```", GUIDE.read_text(), re.DOTALL)[1], recipe)
    noise = np.random.default_rng(0).integers(0, 256, (45, 70, 4), np.uint8)
    colour, turned = Image.fromarray(noise[..., :3]), Image.Exif()
    turned[0x0112] = 6
    (photos := Path("photos")).mkdir()
    colour.save(photos / "a.png")
    colour.save(photos / "b.jpg", exif=turned)
    colour.convert("P").save(photos / "c.gif", transparency=3)
    colour.convert("CMYK").save(photos / "d.jpg")
    colour.resize((5, 4)).convert("L").save(photos / "e.png")
    Image.fromarray(noise).save(photos / "f.png")
    Image.fromarray(noise[..., 0].astype(np.uint16) * 250).save(photos / "g.png")
    spec = {
        "data": {"d": {"path": "photos"}},
        "graph": {"inputs": {"image": {"shape": [8, 12, 3]}}, "nodes": {"seen": "image + 1"}},
        "stages": [{"type": "export", "data": "d", "outputs": ["seen"]}],
    }
    run = str(lab.run(spec).path)
    assert main(["publish", run, "m"]) == 0
    assert main(["predict", run, "photos", "--out", "scored.npz"]) == 0
    predicted = np.load("scored.npz")["seen"]

    batch = np.stack([recipe["pixels"](path, 8, 12) for path in sorted(photos.iterdir())])
    np.testing.assert_array_equal(served("m/1", image=batch)["seen"], predicted)
    plain = tf.image.resize(noise[None, ..., :3], (8, 12))
    assert abs(served("m/1", image=plain)["seen"][0] - predicted[0]).max() > 50

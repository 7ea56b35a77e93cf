"""`tfpipe init --preset`. The specs are planned and their rows read, with no download."""

from pathlib import Path

import pytest
import yaml
from PIL import Image

from tfpipe.cli import main
from tfpipe.data.load import read_data
from tfpipe.graph import load_plan
from tfpipe.resources import PIPELINES

pytestmark = pytest.mark.usefixtures("lab")

MODEL = "hf://nobody/nothing"


def init(data, *words, preset=MODEL):
    assert main(["init", "new/a.yaml", "--data", str(data), "--preset", preset, *words]) == 0
    load_plan(Path("new/a.yaml"))
    return yaml.safe_load(Path("new/a.yaml").read_text("utf-8"))


def photos(*classes):
    for name in classes:
        Path("photos", name).mkdir(parents=True)
        for n in range(6):
            Image.new("RGB", (5, 4)).save(f"photos/{name}/{n}.png")


def test_a_table_with_text():
    spec = init(PIPELINES / "data/reviews.csv", "--target", "sentiment")
    assert spec["data"]["table"]["inputs"]["ids"] == {"column": "text", "tokenizer": MODEL}
    nodes = spec["graph"]["nodes"]
    assert nodes["base"] == {"type": "Import", "preset": MODEL, "in": "ids", "lora": {"rank": 8}}
    assert nodes["logits"]["units"] == 2


def test_the_two_longest_texts_are_a_pair_and_a_number_is_regressed(capsys):
    rows = (f"a b {n},{'word ' * 20}{n},{n % 3},{'word ' * 30}{n},{n / 7}\n" for n in range(30))
    Path("t.csv").write_text("title,q: 1,shop,answer,base\n" + "".join(rows))
    spec = init("t.csv", "--target", "base")
    assert spec["data"]["table"]["inputs"]["ids"]["column"] == ["q: 1", "answer"]
    assert spec["graph"]["inputs"]["ids"]["shape"] == [64]  # 52 words and 3 marks
    assert spec["stages"][-1]["outputs"] == ["base_2"]
    said = capsys.readouterr().out
    assert "two texts at most): 'title'" in said
    assert "(not text): 'shop'" in said


def test_photos_need_no_target_and_a_local_model_is_found_from_the_spec():
    photos("cat", "dog", "owl")
    Path("model").mkdir()
    for name in ("config.json", "model.safetensors"):
        Path("model", name).write_text("{}")
    base, _, logits, *_ = init("photos", preset="model")["graph"]["nodes"].values()
    assert (base["preset"], logits["units"]) == ("../model", 3)
    data = read_data(load_plan(Path("new/a.yaml")))
    assert data.classes["y"] == ("cat", "dog", "owl")
    assert data.rows["head"].inputs["image"].shape == (224, 224, 3)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (f"--preset {MODEL}", "--preset needs --data"),
        ("--data photos", "needs --preset"),
        (f"--data photos --preset {MODEL}", "fewer than two classes"),
        (f"--data photos --preset {MODEL} --target kind", "--target is for a table"),
        ("--data photos --preset nobody/nothing", f"Did you mean '{MODEL}'"),
        (f"--data t.csv --preset {MODEL}", "needs --target"),
        (f"--data t.csv --preset {MODEL} --target y", "no column of free text"),
    ],
)
def test_mistakes(capsys, words, said):
    photos("cat")
    Path("t.csv").write_text("x,y\n" + "1,a\n2,b\n" * 10)
    assert main(["init", "a.yaml", *words.split()]) == 2
    assert said in capsys.readouterr().err
    assert not Path("a.yaml").exists()

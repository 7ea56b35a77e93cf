"""`tfpipe predict` and `tfpipe.load`. Expected values come from NumPy, or from the export."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import yaml
from PIL import Image

import tfpipe
from tfpipe.cli import main
from tfpipe.data.readers import typed
from tfpipe.runs.manifest import MANIFEST, manifest_text, read_manifest

pytestmark = pytest.mark.usefixtures("lab")

FIXTURE = Path(__file__).parents[1] / "fixtures/format1"

# Each step of training adds 1 to `b`.
LINE = """
    data:
      t:
        path: t.csv
        inputs: {x: "f*", y: {column: kind, classes: auto}}
        where: f1 < 100
        split: [{train: 0.5}, {test: 0.5}]
    graph:
      inputs: {x: {shape: [2]}, shift: {}, y: {dtype: int32}}
      placeholders: {gain: 1.0}
      nodes:
        b: {type: Variable, value: 0}
        score: gain * (x[:, 0] + 10 * x[:, 1]) + b
        shifted: score + shift
        guess: classes(y)[cast(score > 50, "int32")]
    stages:
      - type: train
        data: t.train
        loss: 0 * cast(y, "float32") - score
        optimizer: {type: SGD, learning_rate: 1}
        steps: 2
      - {type: export, outputs: [shifted, guess], constants: {gain: 2.0, shift: 0.5}}
"""


def save(name, **columns):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


@pytest.fixture(scope="module")
def line_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("line")
    save(folder / "t.csv", f2=[1, 2, 3, 4], f1=[0, 1, 2, 3], kind=["lo", "hi", "lo", "hi"])
    (folder / "line.yaml").write_text(yaml.safe_dump({"version": 1, **yaml.safe_load(LINE)}))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        tfpipe.run("line.yaml", {"seed.threads": 2}, out="run")
    return folder


@pytest.fixture
def line(line_folder, lab):
    """The run `run`, without its data. The glob matched `f2` and then `f1`."""
    shutil.copytree(line_folder, lab.folder, dirs_exist_ok=True)
    Path("t.csv").rename("gone.csv")
    save("new.csv", id=["007", "=1+1", "-3"], f1=[1, 200, 0], f3=[9, 9, 9], f2=[2, 1, 1])


@pytest.fixture
def predict(capsys):
    def call(*words, status=0):
        capsys.readouterr()
        assert main(["predict", *map(str, words)]) == status, capsys.readouterr().err
        out, call.said = capsys.readouterr()
        return list(csv.DictReader(io.StringIO(out)))

    return call


def served(run, **inputs):
    model = tf.saved_model.load(str(run.path / "export/saved_model"))
    return model.signatures["serving_default"](**{k: tf.constant(v) for k, v in inputs.items()})


def names(tensor):
    return [name.decode() for name in tensor.numpy()]


def test_every_row_is_scored_with_the_runs_columns_classes_and_constants(line, predict):
    assert predict("run", "new.csv", "--keep", "id") == [
        {"id": "007", "shifted": "26.5", "guess": "hi"},
        {"id": "'=1+1", "shifted": "4004.5", "guess": "lo"},
        {"id": "-3", "shifted": "4.5", "guess": "hi"},
    ]
    assert "'f1' has 1 value far out of the training range of 0 to 1, such as 200" in predict.said
    assert "'f2'" not in predict.said
    rows = predict("run", "new.csv", "--output", "score", "--stage", "build")
    assert [row["score"] for row in rows] == ["24.0", "4002.0", "2.0"]


def test_files_hold_the_rows_in_order_across_chunks(line, predict, monkeypatch):
    monkeypatch.setattr(typed, "CHUNK_BYTES", 4000)
    order = np.random.default_rng(0).permutation(700)
    np.savez("new.npz", f1=order * 0.0, f2=order * 1.0, id=order)
    for name in ("p.npz", "p.parquet", "p.csv"):
        predict("run", "new.npz", "--keep", "id", "--output", "guess", "score", "x", "--out", name)
    arrays, table = np.load("p.npz"), pq.read_table("p.parquet").to_pydict()
    for found in (arrays, table):
        assert list(found["id"]) == list(order)
        assert list(found["score"]) == list(2 * order + 2)
        assert list(found["guess"]) == ["lo" if n > 24 else "hi" for n in order]
        np.testing.assert_array_equal(found["x"], np.stack([order, 0 * order], 1))
    written = np.loadtxt("p.csv", delimiter=",", skiprows=1, usecols=(0, 2, 3))
    np.testing.assert_array_equal(written, np.stack([order, 2 * order + 2, order], 1))


def test_rows_are_given_out_before_the_rest_is_read(line, monkeypatch):
    monkeypatch.setattr(typed, "CHUNK_BYTES", 160)
    np.savez("new.npz", f1=np.zeros(50), f2=[*range(49), np.nan])
    chunks = tfpipe.load("run")._run.predictor().chunks("new.npz")
    assert len(next(chunks)["guess"]) == 10
    with pytest.raises(tfpipe.TfpipeError, match=r"row 50, column 'f2'.* missing value"):
        list(chunks)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["run", "few.csv"], "few.csv lacks the column 'f2'"),
        (["run", "new.csv", "--keep", "ID2"], "lacks the column 'ID2' to keep"),
        (["run", "absent.csv"], "absent.csv does not exist"),
        (["run", "empty.csv"], "has no rows"),
        (["run", "new.csv", "--output", "scor"], "Did you mean 'score'"),
        (["run", "new.csv", "--output", "b"], "read no input"),
        (["run", "new.csv", "--stage", "trian"], "Did you mean 'train'"),
        (["run", "new.csv", "--out", "new.csv"], "is an input"),
        (["run", "new.csv", "--out", "run/train/weights.npz"], "a file of the run"),
        (["run", "new.csv", "--out", "line.yaml"], "format is not known"),
        (["run", "few.csv", "--out", "gone.csv"], "lacks"),
        (["line.yaml", "new.csv"], "has no finished run"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(line, predict, words, said):
    save("few.csv", f1=[1], f3=[2])
    save("empty.csv", f1=[], f2=[])
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert predict(*words, status=2) == []
    assert said in predict.said
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_load_takes_columns_or_a_frame_and_gives_weights(line):
    run, columns = tfpipe.load("run"), {"f1": [1, 0], "f2": np.array([2.0, 1.0])}
    assert run.weights("train")["b"] == run.weights("export")["b"] == 2
    assert run.weights("build")["b"] == 0
    frame = pytest.importorskip("pandas").DataFrame(columns)
    for data in (columns, frame):
        found = {name: array.tolist() for name, array in run.predict(data).items()}
        assert found == {"shifted": [26.5, 4.5], "guess": ["hi", "hi"]}
    with pytest.warns(UserWarning, match="far out"):
        assert run.predict("new.csv")["guess"].tolist() == ["hi", "lo", "hi"]
    with pytest.raises(tfpipe.TfpipeError, match="'f1' has 1, 'f2' has 2"):
        run.predict({"f1": [1], "f2": [1, 2]})
    with pytest.raises(tfpipe.TfpipeError, match=r"^outputs:1:1: error: unknown node 'gess'"):
        run.predict(columns, outputs="gess")
    Path("run/train/weights.npz").write_bytes(Path("run/build/weights.npz").read_bytes())
    with pytest.raises(tfpipe.TfpipeError, match="not as the run wrote it"):
        run.weights("train")


def test_a_reused_stage_carries_what_it_knew_of_its_data(line, predict):
    Path("gone.csv").rename("t.csv")
    shutil.copytree("run", "runs/line/first")
    run = tfpipe.run("line.yaml", {"seed.threads": 2})
    assert {stage["status"] for stage in run.record["stages"]} == {"reused"}
    Path("t.csv").unlink()
    assert predict(run.path, "new.csv")[0] == {"shifted": "26.5", "guess": "hi"}
    assert "far out" in predict.said


def test_a_run_that_stored_nothing_needs_its_data_as_it_was(line, predict):
    for folder in (file.parent for file in Path("run").glob(f"*/{MANIFEST}")):
        (facts := read_manifest(folder)).pop("data")
        (folder / MANIFEST).write_text(manifest_text(facts, facts["files"]))
    predict("run", "new.csv", status=2)
    assert "columns that 'f*' matched, but there is no file '../t.csv'" in predict.said
    Path("t.csv").write_text(Path("gone.csv").read_text().replace("lo", "a"))
    predict("run", "new.csv", status=2)
    assert "'t' has changed" in predict.said
    Path("gone.csv").replace("t.csv")
    assert predict("run", "new.csv")[0] == {"shifted": "26.5", "guess": "hi"}


def test_the_releases_run_predicts_what_it_did_even_without_its_data(predict):
    shutil.copytree(FIXTURE / "run", "alone/run")
    for run in (FIXTURE / "run", "alone/run"):
        found = [float(row["net"]) for row in predict(run, FIXTURE / "points.csv")]
        stored = np.load(FIXTURE / "run/predict/predictions.npz")["net"]
        np.testing.assert_allclose(found, stored[:, 0], atol=1e-6)


def test_windows_need_no_rows_ahead_and_a_headerless_table_no_labels(lab, predict):
    Path("t.csv").write_text("1,0,9\n2,0,9\n3,0,9\n")
    source = {"path": "t.csv", "columns": ["v", "day", "y"], "window": {"length": 2}}
    source["inputs"] = {"y": {"column": "y", "ahead": 1}}
    graph = {"inputs": {"v": {"shape": [2]}, "y": {}}, "nodes": {"total": "sum(v, axis=1)"}}
    stage = {"type": "predict", "data": "t", "outputs": ["total"]}
    run = lab.run({"data": {"t": source}, "graph": graph, "stages": [stage]})
    Path("new.csv").write_text("1,11\n2,12\n4,13\n")
    rows = predict(run.path, "new.csv", "--keep", "day")
    assert rows == [{"day": "12", "total": "3.0"}, {"day": "13", "total": "6.0"}]


def init_and_run(*flags, train):
    """Shortens the spec's training, and leaves the run without its data."""
    assert main(["init", "a.yaml", "--data", *flags]) == 0
    spec = yaml.safe_load(Path("a.yaml").read_text())
    spec["stages"] = [{**spec["stages"][0], **train}, spec["stages"][-1]]
    Path("a.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    run = tfpipe.run("a.yaml")
    shutil.rmtree(flags[0]) if Path(flags[0]).is_dir() else Path(flags[0]).unlink()
    return run


def test_a_table_with_a_text_column_from_init_to_the_exports_names(predict):
    kinds = ["owl", "cat"] * 30
    notes = [f"it {'flies' if k == 'owl' else 'purrs'} at hour {n}" for n, k in enumerate(kinds)]
    sizes = [n % 7 + 0.5 for n in range(60)]
    save("t.csv", size=sizes, town=["a", "b", "c"] * 20, note=notes, kind=kinds)
    run = init_and_run("t.csv", "--target", "kind", train={"epochs": 30})
    new = {"note": ["it purrs here", "it flies here"], "town": ["a", "Z"]}
    save("new.csv", **new, size=[2, ""])
    expected = names(served(run, **new, size=[2, np.nan])["kind"])
    assert [row["kind"] for row in predict("a.yaml", "new.csv")] == expected == ["cat", "owl"]
    assert "'town' has 1 value that training never saw: 'Z'" in predict.said
    assert "'size' has 1 missing value, and had none in training" in predict.said
    assert "'note'" not in predict.said


def test_photos_from_init_to_the_exports_names(predict, monkeypatch):
    from tfpipe.backend.compat.hub import import_keras_hub

    monkeypatch.setattr("tfpipe.starters.tabular.fine_tuning._IMAGE_SIZE", 8)
    import_keras_hub().models.ViTBackbone((8, 8, 3), 4, 1, 2, 8, 16).save_to_preset("vit")
    Path("vit/image_converter.json").write_text('{"config": {"scale": 0.01, "offset": -1}}')
    for name in ("red", "blue"):
        for folder, count in ((Path("photos", name), 5), (Path("new"), 1)):
            folder.mkdir(parents=True, exist_ok=True)
            for n in range(count):
                Image.new("RGB", (12, 9), name).save(folder / f"{name}{n}.png")
    run = init_and_run("photos", "--preset", "vit", train={"epochs": 30})
    pixels = np.float32([[0, 0, 255], [255, 0, 0]])[:, None, None] * np.ones((8, 8, 1), "float32")
    rows, expected = predict("a.yaml", "new", "--keep", "name"), served(run, image=pixels)
    assert [row["name"] for row in rows] == ["blue0", "red0"]
    assert [row["label"] for row in rows] == names(expected["label"])
    found = [float(row["probabilities[0]"]) for row in rows]
    np.testing.assert_allclose(found, expected["probabilities"][:, 0], atol=1e-4)
    assert predict("a.yaml", "new/red0.png")[0]["label"] == rows[1]["label"]


def test_the_tokenizer_is_the_one_that_the_run_exported(lab, predict):
    tokenizers = pytest.importorskip("tokenizers")
    model = tokenizers.models.WordLevel({"[PAD]": 0, "a": 1, "b": 2}, "[PAD]")
    (
        tokenizer := tokenizers.Tokenizer(model)
    ).pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    Path("words").mkdir()
    tokenizer.save("words/tokenizer.json")
    source = {"values": {"q": ["a"]}, "inputs": {"ids": {"column": "q", "tokenizer": "words"}}}
    graph = {"inputs": {"ids": {"shape": [2], "dtype": "int32"}}, "nodes": {"same": "ids + 0"}}
    stages = [{"type": "export", "data": "t", "outputs": ["same"]}]
    run = lab.run({"data": {"t": source}, "graph": graph, "stages": stages})
    shutil.rmtree("words")
    Path("texts").mkdir()
    for name, text in {"one": "b a b", "two": "a"}.items():
        Path(f"texts/{name}.txt").write_text(text)
    assert [list(row.values()) for row in predict(run.path, "texts")] == [["2", "1"], ["1", "0"]]


def test_word_vectors_and_loaded_weights_may_be_gone(lab, predict):
    Path("v.txt").write_text("a 1 2\nb 3 4\n")
    nodes = """
          nodes:
            vector:
              in: w
              layers: [StringLookup, {type: Embedding, output_dim: 2, vectors: v.txt}]
            b: {type: Variable, value: 0}
            total: sum(vector, axis=-1) + b
    """
    lab.arrays("b.npz", b=np.float32(10))
    run = lab.run(f"""
        data: {{t: {{values: {{w: [a, b, NA]}}}}}}
        graph:
          inputs: {{w: {{dtype: string}}}}{nodes}
        stages:
          - {{type: load, from: b.npz, only: [b]}}
          - {{type: train, data: t, loss: 0 * total, optimizer: SGD, steps: 1}}
    """)
    Path("v.txt").unlink()
    Path("b.npz").unlink()
    save("new.csv", w=["b", "a", ""], id=[1, 2, 3])
    predict(run.path, "new.csv", status=2)
    assert "no export or predict stage" in predict.said
    rows = predict(run.path, "new.csv", "--output", "total")
    assert [row["total"] for row in rows[:2]] == ["17.0", "13.0"]
    assert "never saw: ''" in predict.said  # training spelled a gap otherwise
    assert "missing" not in predict.said


def test_sounds_are_padded_and_a_mean_needs_an_npz_file(lab, predict):
    soundfile = pytest.importorskip("soundfile")
    for name, length in {"old/x/a": 4, "old/y/b": 4, "new/a": 2, "new/b": 9}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(f"{name}.wav", np.full(length, 0.5), 8000)
    source = {"path": "old", "inputs": {"x": {"column": "audio", "pad": 0}}}
    graph = {"inputs": {"x": {"shape": [4]}}, "nodes": {"total": "sum(x, axis=1)", "m": "mean(x)"}}
    stage = {"type": "predict", "data": "t", "outputs": ["total"]}
    run = lab.run({"data": {"t": source}, "graph": graph, "stages": [stage]})
    shutil.rmtree("old")
    rows = predict(run.path, "new", "--keep", "audio")
    assert [list(row.values()) for row in rows] == [["new/a.wav", "1.0"], ["new/b.wav", "2.0"]]
    assert "cut 1 of 2 rows" in predict.said
    predict(run.path, "new", "--output", "m", status=2)
    predict(run.path, "new", "--output", "m", "--keep", "name", "--out", "m.npz")
    assert {k: v.tolist() for k, v in np.load("m.npz").items()} == {"name": ["a", "b"], "m": 0.375}
    Path("new/a.wav").write_text("no sound")
    assert predict(run.path, "new", status=2) == []
    assert "a.wav" in predict.said


def test_a_terminals_colour_codes_in_a_cell_are_plain_text(line, predict):
    save("new.csv", id=["\x1b[31ma\x1b[0m"], f1=[0], f2=[1])
    assert predict("run", "new.csv", "--keep", "id")[0]["id"] == "\x1b[31ma\x1b[0m"
    assert not predict.said


@pytest.mark.parametrize(
    ("ids", "out", "said"),
    [([*range(299), None], "p.npz", "has gaps"), ([b"\xff"] * 300, "p.parquet", "not UTF-8")],
)
def test_a_kept_column_that_the_file_cannot_hold_is_refused(line, predict, ids, out, said):
    pq.write_table(pa.table({"id": ids, "f1": [1] * 300, "f2": [1] * 300}), "new.parquet")
    predict("run", "new.parquet", "--keep", "id", "--out", out, status=2)
    assert said in predict.said


def test_a_carriage_return_in_a_name_or_a_cell_ends_no_line(line, predict):
    pq.write_table(pa.table({"i\rd": ["a\rb"], "f1": [0], "f2": [1]}), "new.parquet")
    predict("run", "new.parquet", "--keep", "i\rd", "--output", "guess", "--out", "p.csv")
    assert Path("p.csv").read_bytes() == b'"i\rd",guess\n"a\rb",hi\n'


def test_a_hint_asks_for_no_key_since_predict_takes_none(line, predict):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet()):
        sheet.append(["f1", "f2"])
    book.save("new.xlsx")
    predict("run", "new.xlsx", status=2)
    assert "as a file of its own" in predict.said
    Path("new.csv").write_text("f1,f2\n1,2\n1,2\n1,2,3\n")
    predict("run", "new.csv", status=2)
    assert "needs quotes" in predict.said
    assert "'delimiter'" not in predict.said

"""New rows get the run's own results, or a message: never other numbers in silence."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import soundfile

import tfpipe
from tfpipe.cli import main


def predicting(lab, source, inputs, nodes, **keys):
    stages = [{"type": "predict", "data": "t", "outputs": ["out"]}]
    graph = {"inputs": inputs, "nodes": nodes}
    return lab.run({"data": {"t": source}, "graph": graph, "stages": stages, **keys}).path


def test_texts_are_padded_to_the_longest_of_all_rows(lab):
    texts = ["a a a a", *["a"] * 300]
    ids = {"type": "TextVectorization", "vocabulary": ["a"], "in": "s"}
    nodes = {"ids": ids, "out": "mean(ids, axis=1)"}
    run = predicting(lab, {"values": {"s": ["a"]}}, {"s": {"dtype": "string"}}, nodes)
    assert tfpipe.load(run).predict({"s": texts})["out"].tolist() == [2, *[0.5] * 300]


def test_a_column_does_not_stand_in_for_one_of_another_case(lab):
    source = {"values": {"t": [1], "T": [2], "v": [3]}, "inputs": {"x": ["t", "T", "v"]}}
    run = tfpipe.load(predicting(lab, source, {"x": {"shape": [3]}}, {"out": "x + 0"}))
    assert run.predict({"V": [3], "T": [2], "t": [1]})["out"].tolist() == [[1, 2, 3]]
    with pytest.raises(tfpipe.TfpipeError, match="lacks the column 'T'"):
        run.predict({"t": [1], "v": [3]})


def test_the_sources_marks_of_a_missing_value_hold_in_memory(lab):
    Path("t.csv").write_text("x,s\n-999,?\n1,a\n")
    nodes = {
        "filled": {"type": "Impute", "value": 5, "in": "x"},
        "out": 'filled + 10 * cast(s == "?", "float32")',
    }
    source, inputs = {"path": "t.csv", "missing": [-999, "?"]}, {"x": {}, "s": {"dtype": "string"}}
    run = tfpipe.load(predicting(lab, source, inputs, nodes))
    frame = pytest.importorskip("pandas").read_csv("t.csv")
    for data in ("t.csv", {"x": [-999, 1], "s": ["?", "a"]}, frame):
        assert run.predict(data)["out"].tolist() == [15, 1]
    assert run.predict(frame.iloc[::-1])["out"].tolist() == [1, 15]


def test_a_glob_that_no_stage_read_gives_a_warning(lab):
    run = lab.run("""
        data: {t: {values: {f2: [1], f1: [2]}, inputs: {x: "f*"}}}
        graph: {inputs: {x: {shape: [2]}}, nodes: {out: x + 0}}
        stages: [{type: export, outputs: [out]}]
    """)
    with pytest.warns(UserWarning, match="in this data's order"):
        tfpipe.load(run.path).predict({"f1": [2], "f2": [1]})


def test_an_imported_model_that_changed_is_refused(lab):
    def save(activation):
        dense = keras.layers.Dense(1, activation, kernel_initializer="ones", name="dense")
        keras.Model(x := keras.Input([1]), dense(x)).save("m.keras")

    save("relu")
    nodes = {"out": {"type": "Import", "path": "m.keras", "in": "x"}}
    run = predicting(lab, {"values": {"x": [1]}}, {"x": {"shape": [1]}}, nodes)
    assert tfpipe.load(run).predict({"x": [-1, 2]})["out"].tolist() == [[0], [2]]
    save("tanh")
    with pytest.raises(tfpipe.TfpipeError, match="model that 'out' imports has changed"):
        tfpipe.load(run).predict({"x": [-1, 2]})


def test_a_tokenizer_that_changed_is_refused(lab):
    tokenizers = pytest.importorskip("tokenizers")

    def save(*words):
        model = tokenizers.models.WordLevel({w: n for n, w in enumerate(words)}, "[PAD]")
        tokenizers.Tokenizer(model).save("words/tokenizer.json")

    Path("words").mkdir()
    save("[PAD]", "a", "b")
    source = {"values": {"q": ["a"]}, "inputs": {"ids": {"column": "q", "tokenizer": "words"}}}
    run = predicting(lab, source, {"ids": {"shape": [1], "dtype": "int32"}}, {"out": "ids + 0"})
    assert tfpipe.load(run).predict({"q": ["b"]})["out"].tolist() == [[2]]
    save("[PAD]", "b", "a")
    with pytest.raises(tfpipe.TfpipeError, match="tokenizer words has changed"):
        tfpipe.load(run).predict({"q": ["b"]})


@pytest.mark.filterwarnings("error:.*has changed")
def test_a_plugin_that_changed_gives_a_warning(lab):
    Path("mine.py").write_text("def scaled(x):\n    return 2 * x\n")
    nodes = {"out": "scaled(x)"}
    run = predicting(lab, {"values": {"x": [1]}}, {"x": {}}, nodes, plugins=["mine.py"])
    np.testing.assert_array_equal(tfpipe.load(run).predict({"x": [1]})["out"], [2])
    Path("mine.py").write_text("def scaled(x):\n    return 30 * x\n")
    with pytest.warns(UserWarning, match=r"plugin mine\.py.* has changed"):
        tfpipe.load(run).predict({"x": [1]})


@pytest.mark.filterwarnings("ignore:.*numbers the labels")
def test_labels_keep_the_numbers_of_the_training_that_is_evaluated(lab, capsys):
    """`x` is the index that the second train stage gave each label."""
    Path("first.csv").write_text("x,y\n0,a\n1,b\n2,c\n")
    Path("second.csv").write_text("x,y\n0,b\n1,c\n")
    run = lab.run("""
        data:
          first: {path: first.csv, inputs: {y: {column: y, classes: auto}}}
          second: {path: second.csv, inputs: {y: {column: y, classes: auto}}}
          test: {path: second.csv, inputs: {y: {column: y, classes: auto}}}
        graph:
          inputs: {x: {dtype: int32}, y: {dtype: int32}}
          nodes:
            w: {type: Variable, value: 0}
            loss: mean(w * cast(y, "float32"))
            right: mean(cast(x == y, "float32"))
        stages:
          - {type: train, name: a, data: first, loss: loss, optimizer: SGD, steps: 1}
          - {type: train, name: b, data: second, loss: loss, optimizer: SGD, steps: 1}
          - {type: evaluate, data: test, metrics: [right], confusion: {labels: y, predictions: x}}
    """)
    capsys.readouterr()
    assert main(["evaluate", str(run.path), "second.csv", "--json"]) == 0
    said = capsys.readouterr().out
    assert json.loads(said)["metrics"]["right"] == 1
    assert '"c"' in said
    assert '"a"' not in said


def tone(file, rate):
    """A tenth of a second at 200 Hz."""
    Path(file).parent.mkdir(exist_ok=True)
    wave = np.sin(2 * np.pi * 200 * np.arange(rate // 10) / rate) / 2
    soundfile.write(file, wave, rate)
    return wave


def test_new_sounds_get_the_rate_of_the_runs(lab):
    wave = tone("old/a.wav", 8000)
    tone("new/b.wav", 44100)
    source = {"path": "old", "inputs": {"x": {"column": "audio", "pad": 0}}}
    run = tfpipe.load(predicting(lab, source, {"x": {"shape": [800]}}, {"out": "x + 0"}))
    assert run.predict("new")["out"][0, 20:-20] == pytest.approx(wave[20:-20], abs=0.01)


def test_a_header_overrules_the_names_that_replaced_one_in_training(lab):
    Path("t.csv").write_text("First,Second\n1,2\n")
    source = {"path": "t.csv", "skip": 1, "columns": ["a", "b"], "inputs": {"x": ["a", "b"]}}
    run = tfpipe.load(predicting(lab, source, {"x": {"shape": [2]}}, {"out": "x + 0"}))
    Path("new.csv").write_text("b,a\n2,1\n")
    assert (
        run.predict("new.csv")["out"].tolist() == run.predict("t.csv")["out"].tolist() == [[1, 2]]
    )

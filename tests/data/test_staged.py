import keras
import numpy as np
import pytest

from tfpipe.data.load import read_data
from tfpipe.errors import InputError


@pytest.mark.parametrize(("name", "inputs"), [("label", {}), ("y", {"y": "label"})])
def test_an_image_folder_gives_its_classes_though_no_stage_reads_them(lab, name, inputs):
    for label in ("dog", "cat"):
        (lab.folder / "photos" / label).mkdir(parents=True)
        keras.utils.save_img(f"photos/{label}/a.png", np.zeros((2, 2, 3)), scale=False)
    graph = {"inputs": {name: {"dtype": "int32"}}, "nodes": {"names": f"classes({name})"}}
    plan = lab.plan({"data": {"p": {"path": "photos", "inputs": inputs}}, "graph": graph})
    assert read_data(plan).classes == {name: ("cat", "dog")}


@pytest.mark.parametrize(
    ("layer", "output", "words"),
    [
        ("Impute", "x * 2", "in the stage 'predict', the output 'p' reads it directly"),
        ("Impute", "x", "in the stage 'predict', the output 'p' reads it directly"),
        ("Impute", "twice + 1", "in the stage 'predict', the node 'twice' reads it directly"),
        ("Identity", "f", "pass 'x' through an `Impute` layer"),
    ],
)
def test_a_missing_number_says_what_lets_it_through(lab, layer, output, words):
    plan = lab.plan(f"""
        data: {{d: {{values: {{x: [1, .nan]}}}}}}
        graph:
          inputs: {{x: {{shape: [1]}}}}
          nodes:
            f: {{in: x, layers: [{layer}, {{type: Dense, units: 1}}]}}
            twice: x * 2
        stages:
          - {{type: train, data: d, loss: f, optimizer: SGD, steps: 1}}
          - {{type: predict, data: d, outputs: {{p: {output}}}}}
    """)
    with pytest.raises(InputError, match=words):
        read_data(plan)


def test_a_run_is_not_reused_once_the_labels_behind_classes_change(lab):
    spec = """
        data: {d: {path: labels.csv, inputs: {y: {column: y, classes: auto}}}}
        graph: {inputs: {y: {dtype: int32}}}
        stages: [{type: evaluate, metrics: {count: "size(classes(y))"}}]
    """
    for count in (2, 3):
        (lab.folder / "labels.csv").write_text("\n".join(["y", *"abc"[:count]]))
        assert lab.run(spec, out=lab.folder / "out").metrics() == {"count": count}

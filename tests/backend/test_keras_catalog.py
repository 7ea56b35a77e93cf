import json

import pytest

from tfpipe.spec.keras import catalog, releases
from tools import keras_catalog


@pytest.mark.skipif(releases.older_keras() is not None, reason="it describes the newest Keras")
def test_the_catalog_matches_the_installed_keras():
    generated = keras_catalog.render(keras_catalog.generate()).splitlines()
    shipped = catalog.CATALOG.read_text(encoding="utf-8").splitlines()
    assert shipped == generated, "Run `python -m tools.keras_catalog`."


def test_validate_knows_all_that_the_installed_keras_lacks():
    shipped, installed = json.loads(catalog.CATALOG.read_bytes()), keras_catalog.generate()
    lacking = set()
    for section in shipped.keys() - {"loss_classes", "short_names", "activations"}:
        for name, entry in shipped[section].items():
            if not (found := installed[section].get(name)):
                lacking.add(name)
            elif not found["open"]:
                lacking |= {
                    f"{name}:{key}" for key in {*entry["parameters"]} - {*found["parameters"]}
                }
    assert lacking == set(filter(releases.is_lacking, releases.ADDED))
    assert installed["activations"] == shipped["activations"]
    assert installed["short_names"] == shipped["short_names"]


def test_a_constructor_takes_what_its_bases_take():
    convolution = catalog.classes("layer")["Conv2D"]
    assert convolution.required == ("filters", "kernel_size")
    assert "dtype" in convolution.parameters
    assert "rank" not in convolution.parameters


def test_no_class_is_both_a_layer_and_a_metric():
    # A node's `type` alone tells which it is.
    assert not catalog.classes("layer").keys() & catalog.classes("metric").keys()

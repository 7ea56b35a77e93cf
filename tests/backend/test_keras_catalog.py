from tfpipe.spec.keras import catalog
from tools import keras_catalog


def test_the_catalog_matches_the_installed_keras():
    generated = keras_catalog.render(keras_catalog.generate()).splitlines()
    shipped = catalog.CATALOG.read_text(encoding="utf-8").splitlines()
    assert shipped == generated, "Run `python -m tools.keras_catalog`."


def test_a_constructor_takes_what_its_bases_take():
    convolution = catalog.classes("layer")["Conv2D"]
    assert convolution.required == ("filters", "kernel_size")
    assert "dtype" in convolution.parameters
    assert "rank" not in convolution.parameters


def test_no_class_is_both_a_layer_and_a_metric():
    # A node's `type` alone tells which it is.
    assert not catalog.classes("layer").keys() & catalog.classes("metric").keys()

"""Every catalogued layer is either compared with plain Keras here, or exempted with a reason."""

import re

import keras
import numpy as np
import pytest

from tfpipe.spec.keras import catalog

RANDOM = np.random.default_rng(0)
INPUTS = {
    "flat": RANDOM.random((3, 4), "float32"),
    "steps": RANDOM.random((3, 4, 4), "float32"),
    "image": RANDOM.random((3, 8, 8, 3), "float32") * 255,
    "volume": RANDOM.random((3, 4, 4, 4, 1), "float32"),
    "film": RANDOM.random((3, 2, 2, 2, 2, 1), "float32"),
    "sound": RANDOM.random((3, 64, 1), "float32"),
    "ids": RANDOM.integers(4, size=(3, 2), dtype="int32"),
}
REQUIRED = {
    **dict.fromkeys(["filters", "units", "kernel_size", "pool_size", "output_size", "n"], 2),
    **dict.fromkeys(["head_dim", "key_dim", "num_heads", "num_query_heads", "output_dim"], 2),
    **dict.fromkeys(["rate", "factor", "stddev", "scale", "height_factor", "width_factor"], 0.25),
    **dict.fromkeys(["height", "width", "input_dim", "num_bins"], 4),
    "num_key_value_heads": 1,
    "axes": 1,
    "activation": "gelu",
    "dims": [2, 1],
    "target_shape": [16],
    "equation": "abc,cd->abd",
    "output_shape": [4, 2],
}
# The first pattern that matches gives a layer its input and any further arguments.
RECIPES = {
    "ConvLSTM1D": ("image", {}),
    "ConvLSTM2D": ("volume", {}),
    "ConvLSTM3D": ("film", {}),
    ".*3D.*": ("volume", {}),
    "Cropping2D": ("image", {"cropping": 1}),
    "RandomPosterization": ("image", {"factor": 4}),
    "GroupNormalization": ("steps", {"groups": 2}),
    "Normalization": ("steps", {"mean": 0.5, "variance": 2.0}),
    "Discretization": ("flat", {"bin_boundaries": [0.2, 0.5]}),
    "IntegerLookup": ("ids", {"vocabulary": [1, 3]}),
    "CategoryEncoding": ("ids", {"num_tokens": 4}),
    ".*Embedding": ("ids", {"input_dim": 4}),
    "Hashing": ("ids", {}),
    "STFTSpectrogram": ("sound", {"frame_length": 16}),
    "RepeatVector": ("flat", {}),
    ".*2D.*|Rand.*|.*Crop|Resizing|AugMix|CutMix|MixUp|Mosaic": ("image", {}),
    ".*Contrast.*|Equalization|Solarization": ("image", {}),
    ".*": ("steps", {}),
}
TAKE_A_LIST = "Add|Average|Concatenate|Dot|Maximum|Minimum|Multiply|Subtract|(Additive)?Attention"
EXEMPT = {
    "(Convolution|SeparableConvolution|.*Pool\\dD|GroupedQuery).*": "another name for a layer",
    ".*Cells?": "takes states, and is used inside RNN",
    "RNN|Bidirectional|TimeDistributed|SpectralNormalization|Pipeline": "wraps a layer; see below",
    "StringLookup|TextVectorization|HashedCrossing": "takes text",
    "MaxNumBoundingBoxes": "takes a dictionary of boxes",
    "MelSpectrogram": "slow to trace",
}
COVERED = [
    name
    for name in catalog.classes("layer")
    if hasattr(keras.layers, name) and not any(re.fullmatch(pattern, name) for pattern in EXEMPT)
]


def recipe(name):
    source, extra = next(found for key, found in RECIPES.items() if re.fullmatch(key, name))
    required = catalog.classes("layer")[name].required
    return source, {key: REQUIRED[key] for key in required} | extra


def wired(name, value):
    if re.fullmatch(TAKE_A_LIST, name):
        return [value, value]
    return {"query": value, "value": value} if name.endswith("Attention") else value


def predict(lab, nodes):
    lab.arrays(**INPUTS)
    inputs = {
        name: {"shape": list(a.shape[1:]), "dtype": a.dtype.name} for name, a in INPUTS.items()
    }
    return lab.run(
        {
            "data": {"d": {"path": "data.npz"}},
            "graph": {"inputs": inputs, "nodes": nodes},
            "stages": [{"type": "predict", "data": "d", "outputs": list(nodes)}],
        }
    )


def assert_same_as_keras(run, name, layer, given):
    def call():
        return (
            layer(**given, training=False)
            if isinstance(given, dict)
            else layer(given, training=False)
        )

    call()
    ours = {key: w for key, w in run.weights("build").items() if key.startswith(f"{name}.")}
    for weight in layer.weights:
        parts = [part for part in weight.path.split("/") if not part.endswith("_cell")]
        ends = ["." + ".".join(parts[-count:]) for count in (3, 2, 1)]
        weight.assign(ours.pop(next(key for end in ends for key in ours if key.endswith(end))))
    np.testing.assert_allclose(run.predictions()[name], call(), rtol=1e-4, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("part", range(4))
def test_a_layer_computes_what_it_computes_in_keras(lab, part, monkeypatch):
    # None may ask for all rows at once, which would cost memory.
    monkeypatch.delattr("tfpipe.backend.lowering.inference.Inference._trace_all_rows")
    recipes = {name: recipe(name) for name in COVERED[part::4]}
    run = predict(
        lab,
        {n: {"type": n, "in": wired(n, source), **more} for n, (source, more) in recipes.items()},
    )
    for name, (source, arguments) in recipes.items():
        layer = getattr(keras.layers, name)(**arguments)
        assert_same_as_keras(run, name, layer, wired(name, keras.ops.array(INPUTS[source])))


def test_a_layer_can_wrap_others(lab):
    dense, cell = {"type": "Dense", "units": 2}, {"type": "GRUCell", "units": 2}
    doubled = {"type": "Rescaling", "scale": 2.0}
    run = predict(
        lab,
        {
            "each": {"type": "TimeDistributed", "in": "steps", "layer": dense},
            "loop": {"type": "RNN", "in": "steps", "cell": cell},
            "both": {"type": "Bidirectional", "in": "steps", "layer": {"type": "GRU", "units": 2}},
            "spectral": {"type": "SpectralNormalization", "in": "steps", "layer": dense},
            "piped": {"type": "Pipeline", "in": "steps", "layers": [doubled]},
        },
    )
    steps, layers = INPUTS["steps"], keras.layers
    assert_same_as_keras(run, "each", layers.TimeDistributed(layers.Dense(2)), steps)
    assert_same_as_keras(run, "loop", layers.RNN(layers.GRUCell(2)), steps)
    assert_same_as_keras(run, "both", layers.Bidirectional(layers.GRU(2, name="gru")), steps)
    assert_same_as_keras(run, "spectral", layers.SpectralNormalization(layers.Dense(2)), steps)
    assert_same_as_keras(run, "piped", layers.Pipeline([layers.Rescaling(2.0)]), steps)
    forward, backward = (
        w for key, w in run.weights("build").items() if re.match("both.*\\.kernel", key)
    )
    assert not np.array_equal(forward, backward)


def test_every_random_layer_draws_from_its_own_stream(lab):
    names = [n for n in COVERED if "seed" in catalog.classes("layer")[n].parameters]
    names = [n for n in names if re.search("Dropout|Noise|Random(Flip|Crop|Zoom|Hue|Rotation)", n)]
    nodes = {n: {"type": n, "in": recipe(n)[0], **recipe(n)[1], "training": True} for n in names}
    first, second = predict(lab, nodes), predict(lab, {"Aaa": nodes["Dropout"], **nodes})
    for name in names:
        np.testing.assert_array_equal(first.predictions()[name], second.predictions()[name], name)
        assert not np.array_equal(first.predictions()[name], INPUTS[recipe(name)[0]]), name

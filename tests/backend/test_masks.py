"""A padding mask belongs to a node's value."""

import json
import zipfile

import keras
import numpy as np
import pytest
from keras import layers

IDS = [[1, 2, 0, 0], [3, 0, 0, 0], [2, 3, 4, 1]]
EMBEDDING = {"type": "Embedding", "in": "ids", "input_dim": 5, "output_dim": 2, "mask_zero": True}
ATTENTION = {"type": "MultiHeadAttention", "num_heads": 1, "key_dim": 2}


def predicted(lab, nodes, **stage):
    return lab.run(
        {
            "data": {"d": {"values": {"ids": IDS}}},
            "graph": {"inputs": {"ids": {"shape": [4], "dtype": "int32"}}, "nodes": nodes},
            "stages": [{"type": "predict", "data": "d", "outputs": list(nodes), **stage}],
        }
    ).predictions()


def mean_of_real_steps(steps):
    real = np.array(IDS)[..., None] != 0
    return (steps * real).sum(1) / real.sum(1)


def pooled(name):
    return {"type": "GlobalAveragePooling1D", "in": name}


def test_attention_takes_the_mask_from_no_other_reader(lab):
    found = predicted(
        lab,
        {
            "emb": EMBEDDING,
            "att": {**ATTENTION, "in": {"query": "emb", "value": "emb"}},
            "att_again": {"reuse": "att", "in": {"query": "emb", "value": "emb"}},
            "pooled": pooled("emb"),
            "whole": "pooled - mean(pooled, axis=0)",
        },
        batch_size=2,
    )
    expected = mean_of_real_steps(found["emb"])
    np.testing.assert_allclose(found["att_again"], found["att"], atol=1e-7)
    np.testing.assert_allclose(found["pooled"], expected, atol=1e-7)
    np.testing.assert_allclose(found["whole"], expected - expected.mean(0), atol=1e-7)


def test_what_treats_each_step_alone_keeps_the_mask(lab):
    steps = [
        *("-emb", "1 - emb", "emb @ [[1.0], [2.0]]", "emb if emb > 0 else 0", "tanh(emb)"),
        *("cast(not emb > 0, 'float32')", "where(emb > 0, 1.0, emb)", "softmax(9 * emb)"),
        *("concatenate([emb, emb], axis=-1)", "maximum(0, emb)", "emb * [[1], [2], [3], [4]]"),
        {"type": "TimeDistributed", "in": "emb", "layer": {"type": "Dense", "units": 2}},
        {"type": "Dense", "in": "emb > 0", "units": 2},
    ]
    nodes = {f"steps_{index}": node for index, node in enumerate(steps)}
    found = predicted(lab, {"emb": EMBEDDING, **nodes, **{f"of_{n}": pooled(n) for n in nodes}})
    for name, node in nodes.items():
        expected = mean_of_real_steps(found[name])
        np.testing.assert_allclose(found[f"of_{name}"], expected, atol=1e-6, err_msg=str(node))


def saved(lab, model):
    model.set_weights([np.random.default_rng(0).normal(size=w.shape) for w in model.weights])
    model.save(lab.folder / "model.keras")
    return {"base": {"type": "Import", "path": "model.keras", "in": "ids"}}


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_an_import_passes_on_masks_as_the_keras_that_saved_it(lab):
    body = layers.Embedding(5, 3, mask_zero=True), layers.GRU(3, return_sequences=True)
    model = keras.Sequential([keras.Input((4,), dtype="int32"), *body, layers.GRU(1)])
    nodes, ids = saved(lab, model), np.array(IDS)
    np.testing.assert_allclose(predicted(lab, nodes)["base"], model(ids), atol=1e-6)

    steps, mask = body[1](body[0](ids)).numpy(), keras.ops.array(ids != 0)
    masked, unmasked = model.layers[-1](steps, mask=mask), model.layers[-1](steps)
    assert not np.allclose(masked, unmasked, atol=1e-3)
    with zipfile.ZipFile("model.keras") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    for version, wanted in (("3.15.1", masked), ("3.16.0", unmasked)):
        files["metadata.json"] = json.dumps({"keras_version": version})
        with zipfile.ZipFile("model.keras", "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        np.testing.assert_allclose(predicted(lab, nodes)["base"], wanted, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_an_imported_transformer_computes_what_it_does_in_keras(lab):
    ids = keras.Input((4,), dtype="int32")
    embedded = layers.Embedding(5, 3, mask_zero=True)(ids)
    attended = layers.MultiHeadAttention(1, 2)(embedded, embedded)
    model = keras.Model(ids, layers.GlobalAveragePooling1D()(layers.Add()([embedded, attended])))
    found = predicted(lab, saved(lab, model))["base"]
    np.testing.assert_allclose(found, model(np.array(IDS)), atol=1e-5)

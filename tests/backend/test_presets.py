"""Hub models. The real ones are skipped where they are neither cached nor to be had."""

import hashlib
import json
import sys
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src import backend

from tfpipe.backend.compat.hub import import_keras_hub
from tfpipe.backend.graphdef import weights
from tfpipe.backend.pretrained.presets.images import _bicubic
from tfpipe.backend.runtime import memory
from tfpipe.errors import InputError, RunError, TfpipeError
from tfpipe.spec import hub

huggingface_hub = pytest.importorskip("huggingface_hub")

MINILM, RESNET = "hf://sentence-transformers/all-MiniLM-L6-v2", "hf://timm/resnet18.a1_in1k"


def spec(preset, x, stage=None, **more):
    return {
        "data": {"rows": {"path": "data.npz"}},
        "graph": {
            "inputs": {"x": x},
            "nodes": {"base": {"type": "Import", "preset": preset, "in": "x", **more}},
        },
        "stages": [stage or {"type": "predict", "data": "rows", "outputs": {"out": "base"}}],
    }


def fetched(name):
    try:
        return hub.fetch(hub.Preset(name))
    except TfpipeError as error:
        pytest.skip(f"no network, or no access to the hub: {error.diagnostics[0].message}")


@pytest.fixture
def calls(monkeypatch):
    """Stands in for the hub, which has nothing cached and raises `calls.error`."""
    seen = SimpleNamespace(online=[], error=ConnectionError("Connection refused"), cached=None)

    def download(name, *, local_files_only, **options):
        if not local_files_only:
            seen.online.append(options)
            raise seen.error
        if not seen.cached:
            raise FileNotFoundError(name)
        return seen.cached

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    hub._from_hub.cache_clear()
    yield seen
    hub._from_hub.cache_clear()


@pytest.fixture
def vit(lab):
    """A tiny model in a folder, as keras-hub saves it."""
    model = import_keras_hub().models.ViTBackbone((8, 8, 3), 4, 2, 2, 8, 16)
    model.save_to_preset(str(lab.folder / "vit"))
    (lab.folder / "vit" / hub.CONVERTER).write_text('{"config": {"scale": 0.01, "offset": -1}}')
    pixels = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3)).astype("float32")
    lab.arrays(x=pixels)
    return SimpleNamespace(
        folder=lab.folder / "vit", expected=model(pixels * 0.01 - 1), x={"shape": [8, 8, 3]}
    )


@pytest.fixture
def bert(lab):
    """A tiny encoder whose padding token is 1, and pairs of sentences of several lengths."""
    keras.utils.set_random_seed(0)
    model = import_keras_hub().models.BertBackbone(12, 1, 2, 8, 16, max_sequence_length=8)
    random = np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.5, each.shape) for each in model.weights])
    model.save_to_preset(str(lab.folder / "bert"))
    (lab.folder / "bert/vocab.txt").write_text("[CLS]\n[PAD]\n[SEP]\n")
    ids = np.array([[0, 5, 2, 6, 7, 2], [0, 8, 2, 1, 1, 1], [0, 9, 2, 4, 2, 1], [0, 3, 4, 2, 1, 1]])
    segments = np.array([[0, 0, 0, 1, 1, 1], [0] * 6, [0, 0, 0, 1, 1, 0], [0] * 6])
    lab.arrays(x=ids.astype("int32"))
    mask = ids != 1
    given = {"token_ids": ids, "segment_ids": segments, "padding_mask": mask}
    sequence = model(given)["sequence_output"].numpy()
    means = np.array([row[kept].mean(0) for row, kept in zip(sequence, mask, strict=True)])
    return SimpleNamespace(ids=ids.astype("int32"), means=means)


def pooled_text(*stages, **more):
    whole = spec("bert", {"shape": [6], "dtype": "int32"}, **more)
    whole["graph"]["nodes"] |= {
        "pool": {"type": "GlobalAveragePooling1D", "in": "base.sequence_output"},
        "head": {"type": "Dense", "units": 1, "in": "pool"},
    }
    return whole | {"stages": list(stages)}


def text_training(**keys):
    stage = {"type": "train", "data": "rows", "loss": "mean(square(head - 1))", "batch_size": 4}
    return stage | {"optimizer": {"type": "SGD", "learning_rate": 0.02}, **keys}


def test_pooling_skips_the_padding_in_the_cache_and_in_an_export_of_plain_ops(lab, bert):
    export = {"type": "export", "outputs": ["pool"], "formats": ["saved_model"]}
    run = lab.run(pooled_text(text_training(freeze=["base"], steps=20), export))
    assert '"pool"' in (run.path / "train/.stage.json").read_text().partition('"cache"')[2][:200]
    kernel, bias = (run.weights("build")[f"head.{name}"] for name in ("kernel", "bias"))
    for _ in range(20):
        slope = 2 * (bert.means @ kernel + bias - 1) / 4
        kernel, bias = kernel - 0.02 * bert.means.T @ slope, bias - 0.02 * slope.sum()
    np.testing.assert_allclose(run.weights()["head.kernel"], kernel, atol=1e-5)

    loaded = tf.saved_model.load(str(run.path / "export/saved_model"))
    served = loaded.signatures["serving_default"]
    np.testing.assert_allclose(served(x=bert.ids)["pool"], bert.means, atol=1e-5)
    graph = served.graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    assert {"Softmax", "Cumsum"} <= {node.op for node in nodes} <= set(dir(tf.raw_ops))


def test_lora_is_unfrozen_by_block_and_merged_among_large_weights(lab, bert, monkeypatch):
    monkeypatch.setattr(weights, "LARGE_MODEL_BYTES", 0)
    monkeypatch.setattr(weights, "LARGE_WEIGHT_BYTES", 128)
    predict = {"type": "predict", "data": "rows", "outputs": ["head"]}
    export = {"type": "export", "outputs": ["head"], "formats": ["saved_model"]}
    train = text_training(steps=3, unfreeze=["head", "base.transformer_layer_0"])
    one = lab.run(pooled_text(train, predict, export, lora={"rank": 2, "alpha": 8}))
    moved = one.moved("train_2", "train_1")
    assert {name.rpartition(".")[2] for name in moved if "base" in name} == {"lora_a", "lora_b"}
    loaded = tf.saved_model.load(str(one.path / "export/saved_model"))
    served = loaded.signatures["serving_default"](x=bert.ids)["head"]
    np.testing.assert_allclose(served, one.predictions()["head"], atol=1e-5)


def test_roberta_adds_the_embedding_of_its_one_segment(lab):
    """Its block is all zeros, and so only normalizes."""
    random = np.random.default_rng(0)
    words, positions, segment = (random.normal(size=(rows, 4)) for rows in (6, 6, 1))
    tables = {"word": words, "position": positions, "token_type": segment}
    stored = {f"embeddings.{kind}_embeddings.weight": table for kind, table in tables.items()}
    block = "encoder.layer.0"
    attention = [f"attention.self.{part}" for part in ("query", "key", "value")]
    for name in (*attention, "attention.output.dense", "intermediate.dense", "output.dense"):
        stored |= {f"{block}.{name}.weight": np.zeros((4, 4)), f"{block}.{name}.bias": np.zeros(4)}
    for name in ("embeddings", f"{block}.attention.output", f"{block}.output"):
        stored |= {f"{name}.LayerNorm.weight": np.ones(4), f"{name}.LayerNorm.bias": np.zeros(4)}
    (folder := lab.folder / "roberta").mkdir()
    pytest.importorskip("safetensors.numpy").save_file(
        {f"roberta.{name}": value.astype("float32") for name, value in stored.items()},
        folder / "model.safetensors",
    )
    config = {"model_type": "roberta", "pad_token_id": 1, "hidden_dropout_prob": 0}
    config |= {"vocab_size": 6, "max_position_embeddings": 6, "num_hidden_layers": 1}
    config |= {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    (folder / "config.json").write_text(json.dumps(config))
    lab.arrays(x=np.array([[0, 5, 2, 1]], "int32"))
    roberta = spec("roberta", {"shape": [4], "dtype": "int32"})
    if import_keras_hub().__version__.startswith("0.31."):
        assert "RoBERTa needs keras-hub 0.32" in lab.error(roberta).message
        pytest.skip("keras-hub 0.31 has no converter for RoBERTa")
    out = lab.run(roberta).predictions()["out"]
    summed = words[[0, 5, 2]] + positions[2:5] + segment
    wanted = (summed - summed.mean(1, keepdims=True)) / summed.std(1, keepdims=True)
    np.testing.assert_allclose(out[0, :3], wanted, atol=1e-4)


def test_a_model_too_large_for_memory_is_refused_before_it_is_read(lab, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 15_000)
    lab.arrays(x=np.zeros((1, 1)))
    (lab.folder / "large").mkdir()
    (lab.folder / "large/config.json").write_text("{}")
    for name in ("large/model.safetensors", "large.keras"):
        (lab.folder / name).write_bytes(bytes(10_000))
    whole = spec("large", {"shape": [1]})
    assert lab.error(whole).message.startswith("large does not fit in memory: it takes 10.0 kB")
    whole["graph"]["nodes"]["base"] = {"type": "Import", "path": "large.keras", "in": "x"}
    assert lab.error(whole).message.startswith("large.keras does not fit in memory")


def test_minilm_gives_what_transformers_gives_for_a_padded_pair(lab):
    snapshot = fetched(MINILM)
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(
        str(snapshot.files[hub.TOKENIZER])
    )
    tokenizer.enable_padding(length=32)
    pair = tokenizer.encode("A quiet film, and a very good one.", "I would see it again.")
    lab.arrays(x=np.array([pair.ids], "int32"))
    result = lab.run(spec(MINILM, {"shape": [32], "dtype": "int32"}))
    of_transformers = [
        [-0.123831, -0.261606, 0.276147],
        [-0.311904, 0.126494, 0.066084],
        [-0.437006, -0.519328, -0.153659],
    ]
    np.testing.assert_allclose(
        result.predictions()["out"][0, [0, 5, 14], :3], of_transformers, atol=2e-5
    )
    [entry] = result.record["inputs"]["presets"]
    assert entry["commit"] == snapshot.folder.name
    config = (snapshot.folder / "config.json").read_bytes()
    assert entry["files"]["config.json"] == hashlib.sha256(config).hexdigest()


def test_resnet_gives_what_timm_gives_for_raw_pixels(lab):
    fetched(RESNET)
    lab.arrays(x=np.random.default_rng(0).integers(0, 256, (2, 224, 224, 3), dtype=np.uint8))
    stage = {"type": "predict", "data": "rows", "outputs": {"out": "base.pooled_output"}}
    pooled = lab.run(spec(RESNET, {"shape": [224, 224, 3]}, stage)).predictions()["out"]
    of_timm = {102: 1.842954, 203: 2.680837, 275: 1.222079, 312: 1.40011, 473: 1.179212}
    np.testing.assert_allclose(pooled[0, list(of_timm)], list(of_timm.values()), rtol=1e-4)


def test_a_folder_is_imported_and_its_files_decide_the_run_id(lab, vit):
    first = lab.run(spec("vit", vit.x))
    np.testing.assert_allclose(first.predictions()["out"], vit.expected, atol=1e-5)
    assert 'preset: "../vit"' in (first.path / "spec.yaml").read_text()
    (vit.folder / hub.CONVERTER).write_text('{"config": {"scale": 0.02}}')
    second = lab.run(spec("vit", vit.x), out=first.path)
    assert second.record["id"] != first.record["id"]
    assert second.stage("predict")["status"] == "ran"


def test_a_selector_reaches_one_block_of_a_vision_transformer(lab, vit):
    stage = {"type": "train", "data": "rows", "loss": "mean(base.pooled_output[:, 0])"}
    stage |= {"optimizer": "SGD", "epochs": 1, "only": ["base.transformer_block_2"]}
    moved = lab.run(spec("vit", vit.x, stage)).moved()
    assert {name.split(".")[1] for name in moved} == {"transformer_block_2"}
    assert "base.transformer_block_2.mha.query.kernel" in moved


def test_positions_are_resized_as_pytorch_does():
    of_torch = [2.055556, 2.0, 6.277778]
    np.testing.assert_allclose(_bicubic(5, 3) @ [1, 4, 2, 8, 5], of_torch, atol=1e-5)


def test_keras_is_left_as_it_was():
    before = set(vars(backend))
    import_keras_hub()
    assert set(vars(backend)) == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"auto_map": {"AutoModel": "custom.Model"}}, "code of its own"),
        ({"registered_name": "mine>Model"}, "code of its own"),
        ({"position_embedding_type": "relative_key"}, "'relative_key' position embeddings"),
        ({"model_type": "esm"}, "'esm' is not known to compute"),
        ({"architecture": "vgg11"}, "'vgg11' is not known to compute"),
        ({"model_type": "roberta", "pad_token_id": 0}, "`pad_token_id`"),
    ],
)
def test_a_model_that_keras_hub_would_get_wrong_is_refused(lab, vit, change, cause):
    config = vit.folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert cause in lab.error(spec("vit", vit.x)).message


@pytest.mark.parametrize(
    ("preset", "more", "said"),
    [
        ("timm/resnet18", {}, "Did you mean 'hf://timm/resnet18'?"),
        ("https://huggingface.co/timm/resnet18", {}, "Did you mean 'hf://timm/resnet18'?"),
        ("hf://a/b/c", {}, "is not a hub name"),
        ("pickled", {}, "pickled has no model.safetensors"),
        ("pickled/config.json", {}, "Name the folder"),
        ("hf://a/b", {"arguments": {}}, "only an `application`"),
    ],
)
def test_mistakes_are_found_with_no_network(lab, calls, preset, more, said):
    lab.arrays(x=np.zeros((1, 1)))
    (lab.folder / "pickled").mkdir()
    for name in ("config.json", "pytorch_model.bin"):
        (lab.folder / "pickled" / name).write_text("{}")
    diagnostic = lab.error(spec(preset, {"shape": [1]}, **more))
    assert said in f"{diagnostic.message} {diagnostic.hint}"
    assert not calls.online


def test_planning_without_tensorflow_needs_no_hub_library(lab, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    lab.arrays(x=np.zeros((1, 1)))
    lab.plan(spec("hf://a/b", {"shape": [1]}))
    with pytest.raises(InputError, match="the `hub` extra"):
        lab.run(spec("hf://a/b", {"shape": [1]}))


def test_a_failed_download_is_reported_at_the_name(lab, calls):
    lab.arrays(x=np.zeros((1, 1)))
    with pytest.raises(RunError, match="cannot be downloaded: Connection refused") as raised:
        lab.run(spec("hf://a/b", {"shape": [1]}, revision="v2"))
    assert lab.marked(raised.value.diagnostics[0]) == "hf://a/b"
    [options] = calls.online
    assert options["revision"] == "v2"
    calls.error.response = SimpleNamespace(status_code=401)
    with pytest.raises(InputError, match="HF_TOKEN"):
        hub.fetch(hub.Preset("hf://a/b"))


def test_a_cached_model_needs_no_network(calls, tmp_path):
    calls.cached = tmp_path
    for name in ("config.json", "model.safetensors", "modeling.py"):
        (tmp_path / name).touch()
    assert list(hub.fetch(hub.Preset("hf://a/b")).files) == ["config.json", "model.safetensors"]
    assert not calls.online

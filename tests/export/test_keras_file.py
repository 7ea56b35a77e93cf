"""The format keras. The stage proves each file; here it is also held to NumPy and plain Keras."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import yaml

PIPELINES = Path(__file__).parents[2] / "pipelines"
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(6, 4)).astype("float32")

PLAIN_KERAS = """
import json, sys
sys.modules["tfpipe"] = None
import keras, numpy as np

found = []
for folder in sys.argv[1:]:
    model = keras.saving.load_model(folder + "/serve/model.keras", safe_mode=True)
    stored = np.load(folder + "/predict/predictions.npz")
    x, y = stored["rows"], stored["labels"]
    np.testing.assert_allclose(model.predict_on_batch(x), stored["logits"], atol=1e-4)
    before = {id(weight): weight.numpy() for weight in model.weights}
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(x[:8], y[:8], verbose=0)
    moved = [w.path for w in model.weights if not np.array_equal(w.numpy(), before[id(w)])]
    found.append({"moved": moved, "layers": {l.name: type(l).__name__ for l in model.layers}})
print(json.dumps(found))
"""


def spec(nodes, outputs, inputs=None, stages=(), **export):
    inputs = inputs or {"x": {"shape": [4]}}
    serve = {"name": "serve", "type": "export", "outputs": outputs, "formats": ["keras"]}
    return {
        "data": {"d": {"path": "data.npz"}},
        "graph": {"inputs": inputs, "placeholders": {"scale": 2.0}, "nodes": nodes},
        "stages": [*stages, {**serve, "data": "d", **export}],
    }


def loaded(run):
    return keras.saving.load_model(run.path / "serve" / "model.keras")


def test_shipped_pipelines_load_without_tfpipe_and_train_on(lab):
    folders = []
    for name, params in {"digits": {}, "resnet": {"depth": 8}, "transformer": {"depth": 1}}.items():
        shipped = yaml.safe_load((PIPELINES / f"{name}.yaml").read_text())
        shipped["data"]["digits"]["path"] = str(PIPELINES / "data" / "digits.csv")
        shipped["params"] |= params
        outputs = {"logits": "logits", "rows": "x", "labels": "y"}
        shipped["stages"] = [
            {
                "type": "train",
                "data": "digits.train",
                "loss": "loss",
                "steps": 2,
                "optimizer": "SGD",
            },
            {"type": "predict", "data": "digits.test", "outputs": outputs},
            {"name": "serve", "type": "export", "outputs": ["logits"], "formats": ["keras"]},
        ]
        del shipped["version"]
        folders.append(lab.run(yaml.safe_dump(shipped, sort_keys=False)).path)

    done = lab.python("-c", PLAIN_KERAS, *folders)

    assert done.returncode == 0, done.stderr
    digits, resnet, transformer = json.loads(done.stdout)
    assert digits["layers"]["encoder.norm"] == "BatchNormalization"
    assert "Dropout" in digits["layers"].values()
    assert {"encoder.fc/kernel", "encoder.norm/moving_mean"} <= set(digits["moved"])
    assert "resnet.stem.norm/gamma" in resnet["moved"]
    assert {"positions/embeddings", "tokens/kernel"} <= set(transformer["moved"])


def test_expressions_keep_their_values_and_types(lab):
    n, image = np.array([-7, -1, 0, 1, 2, 2**40 + 1]), np.arange(250, 256, dtype="uint8")
    word = np.array(["a", "b", "c", "a", "", "é"])
    lab.arrays(x=X, n=n, image=image, word=word)
    small = image.astype("int32")
    cases = {
        "1 - x * scale": 1 - X * 2,
        "n / 2": (n / 2).astype("float32"),
        "n // 2 + n % 3": n // 2 + n % 3,
        "image + 10": small + 10,
        "square(image)": small**2,
        "sqrt(image)": np.sqrt(image.astype("float32")),
        "sqrt(cumsum(image))": np.sqrt(small.cumsum().astype("float32")),
        "-(n > 0) + (not n)": (n == 0).astype("int32") - (n > 0),
        "0 < n < 2.5 or n in [-7, 0]": np.isin(n, [-7, 0, 1, 2]),
        "x ** 2 if x > 0 else -1": np.where(X > 0, X**2, np.float32(-1)),
        "x[:, ::-2][..., null]": X[:, ::-2, None],
        "x[:, [3, -4]]": X[:, [3, 0]],
        "[10, 20][image % 2]": np.array([10, 20], "int32")[image % 2],
        "reshape(x, [shape(x)[0], 2, shape(x)[1] // 2])": X.reshape(6, 2, 2),
        "sum(x, axis=0) / shape(x)[0]": X.mean(0),
        "x @ ones([4, 1])": X.sum(1, keepdims=True),
        "concatenate([x, baked], axis=1)": np.hstack([X, np.full((6, 2), 3, "float32")]),
        "clip(x, 0, 1)": X.clip(0, 1),
        "one_hot(image % 2, 2)": np.eye(2, dtype="float32")[image % 2],
        "argmax(x, axis=-1)": X.argmax(-1).astype("int32"),
        "mean_squared_error(x, x * 2)": (X**2).mean(-1),
        "word == 'a' or word in ['é']": np.isin(word, ["a", "é"]),
        "scale * 3": np.float32(6),
    }
    inputs = {"x": {"shape": [4]}, "baked": {"shape": [2]}, "word": {"dtype": "string"}}
    inputs |= {"n": {"dtype": "int64"}, "image": {"dtype": "uint8"}}
    nodes = {f"e{i}": text for i, text in enumerate(cases)} | {"add": "['no', 'sí'][image % 2]"}

    run = lab.run(spec(nodes, list(nodes), inputs, constants={"scale": 2.0, "baked": 3}))

    given = {"x": X, "n": n, "image": image, "word": keras.ops.convert_to_tensor(word.tolist())}
    results = loaded(run)({name: keras.ops.convert_to_tensor(x) for name, x in given.items()})
    for i, (text, expected) in enumerate(cases.items()):
        actual = results[f"e{i}"].numpy()
        assert actual.dtype == expected.dtype, text
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, err_msg=text)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=text)
    assert [text.decode() for text in results["add"].numpy()] == ["no", "sí"] * 3


def test_adapted_layers_keep_their_state_in_the_same_bytes_each_run(lab):
    gaps = np.where(np.eye(6, 4), np.nan, X).astype("float32")
    lab.arrays(x=gaps, word=np.array(list("aaabbc")))
    nodes = {
        "numbers": {"in": "x", "layers": ["Impute", "Normalization"]},
        "ids": {"type": "StringLookup", "in": "word"},
        "fc": {"type": "Dense", "in": "numbers", "units": 1},
    }
    train = {"type": "train", "data": "d", "loss": "square(fc) + ids[:, null]", "steps": 1}
    inputs = {"x": {"shape": [4]}, "word": {"dtype": "string"}}
    both = spec(nodes, ["numbers", "ids", "fc"], inputs, [train | {"optimizer": "SGD"}])

    first, second = lab.run(both), lab.run(both)

    words = keras.ops.convert_to_tensor(list("abcxaa"))
    results = loaded(first)({"x": keras.ops.convert_to_tensor(gaps), "word": words})
    filled = np.where(np.isnan(gaps), np.nanmedian(gaps, 0), gaps)
    expected = (filled - filled.mean(0)) / filled.std(0)
    np.testing.assert_allclose(results["numbers"], expected, atol=1e-5)
    assert results["ids"].numpy().tolist() == [1, 2, 3, 0, 1, 1]
    assert len({(run.path / "serve/model.keras").read_bytes() for run in (first, second)}) == 1


@pytest.mark.filterwarnings("ignore:Layer 'rnn'")
def test_masks_reuse_and_tied_embeddings(lab):
    lab.arrays(ids=np.array([[1, 2, 0, 0], [3, 1, 2, 0]], "int32"))
    nodes = {
        "embed": {
            "type": "Embedding",
            "in": "ids",
            "input_dim": 4,
            "output_dim": 2,
            "mask_zero": True,
        },
        "gain": {"type": "Variable", "shape": [], "initializer": "Ones"},
        "fc": {"type": "Dense", "in": "tanh(embed) * gain + 1", "units": 2},
        "again": {"reuse": "fc", "in": "fc"},
        "rnn": {"type": "SimpleRNN", "in": "again", "units": 2, "return_sequences": True},
        "pool": {"type": "GlobalAveragePooling1D", "in": "rnn + again"},
        "logits": "pool @ transpose(embed.embeddings)",
    }

    model = loaded(lab.run(spec(nodes, ["logits"], {"ids": {"shape": [None], "dtype": "int32"}})))

    assert {layer.name for layer in model.layers if layer.weights} == {"embed", "gain", "fc", "rnn"}
    np.testing.assert_allclose(model(np.array([[1, 2, 0]])), model(np.array([[1, 2]])), atol=1e-6)


def test_an_imported_model_with_lora_is_merged(lab):
    given = keras.Input([4])
    inner = keras.Sequential([keras.Input([4]), keras.layers.Dense(4, name="fc")], name="inner")
    keras.Model(given, keras.ops.tanh(inner(given)) * 2 + given).save("base.keras")
    lab.arrays(x=X)
    nodes = {"base": {"type": "Import", "path": "base.keras", "in": "x", "lora": {"rank": 1}}}
    train = {"type": "train", "data": "d", "loss": "square(base)", "steps": 3, "optimizer": "Adam"}
    predict = {"type": "predict", "data": "d", "outputs": ["base"]}

    run = lab.run(spec(nodes, ["base"], stages=[train, predict]))

    model = loaded(run)
    kernel, _ = model.get_layer("base.inner.fc").get_weights()
    assert not np.array_equal(kernel, inner.get_weights()[0])
    np.testing.assert_allclose(model(X), run.predictions()["base"], atol=1e-5)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("grad(sum(x * x), x)", "no operation for grad"),
        ("x + random_normal(shape(x))", "no operation for random_normal"),
        ("x @ fc.kernel", "only its own layer can read the weight 'fc.kernel'"),
        ("x[x[:, 0] > 0]", "computed mask"),
        ("tile(x, [shape(x)[0], 1])", ""),
        ({"type": "Dropout", "in": "x", "rate": 0.5, "training": True}, "training mode"),
        ({"type": "Twice", "in": "x"}, "Twice is not a part of Keras"),
    ],
)
def test_what_keras_cannot_hold_is_refused_at_its_node(lab, node, cause):
    lab.arrays(x=X)
    Path("twice.py").write_text(
        "import keras\nclass Twice(keras.layers.Layer):\n    def call(self, x): return 2 * x\n"
    )
    nodes = {"fc": {"type": "Dense", "in": "x", "units": 2}, "odd": node, "out": "odd + 1"}

    error = lab.error(spec(nodes, ["out"]) | {"plugins": ["twice.py"]})

    assert error.message.startswith("keras cannot hold 'odd'")
    assert cause in error.message
    assert error.at.source.text[: error.at.start + 3].rsplit("\n", 1)[1].strip().startswith("odd")


def test_a_placeholder_must_be_baked(lab):
    lab.arrays(x=X)
    error = lab.error(spec({"out": "x * scale"}, ["out"]))
    assert error.message == "keras cannot hold 'scale', an input with no batch axis"

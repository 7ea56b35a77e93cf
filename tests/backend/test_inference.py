import tracemalloc

import numpy as np
import pytest

from tfpipe.backend.lowering.inference import _Mean
from tfpipe.errors import InputError


def mean_of(batches):
    mean = _Mean()
    for batch in batches:
        mean.add(batch)
    return mean.result()


def test_a_mean_has_the_same_bits_at_any_batch_size():
    values = np.random.default_rng(0).normal(size=20_000)
    [mean] = {float(mean_of(np.array_split(values, count))) for count in (1, 7, 999)}
    assert mean == pytest.approx(values.mean(), rel=1e-12)


def test_a_mean_does_not_hold_its_rows():
    tracemalloc.start()
    mean = mean_of(np.ones(1000) for _ in range(1000))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert mean == 1
    assert peak < 1_000_000  # the rows are 8 MB


TEXTS = """
    data: {d: {values: {s: [a, b a, c c a b b a, b], y: [0, 1, 1, 0]}}}
    graph:
      inputs: {s: {dtype: string}, y: {}}
      nodes:
        tokens: {type: TextVectorization, in: s, vocabulary: [a, b, c]}
        emb: {type: Embedding, in: tokens, input_dim: 5, output_dim: 2, mask_zero: true}
        pooled: mean(emb, axis=1)
        fit: {type: Dense, in: 30 * pooled, units: 1}
    stages:
      - {type: train, data: d, loss: "square(fit[:, 0] - y)", optimizer: SGD, epochs: 3,
         batch_size: 1, freeze: [emb]}
      - {type: predict, data: d, outputs: [tokens, pooled], batch_size: 1}
"""


def test_texts_are_padded_to_the_longest_of_all_rows(lab):
    run = lab.run(TEXTS)
    tokens = [[2, 0, 0, 0, 0, 0], [3, 2, 0, 0, 0, 0], [4, 4, 2, 3, 3, 2], [3, 0, 0, 0, 0, 0]]
    np.testing.assert_array_equal(run.predictions()["tokens"], tokens)
    expected = run.weights()["emb.embeddings"][tokens].mean(1)
    np.testing.assert_allclose(run.predictions()["pooled"], expected, atol=1e-7)

    plain = lab.run(TEXTS, {"runtime.cache": False})
    np.testing.assert_allclose(run.weights()["fit.kernel"], plain.weights()["fit.kernel"], 1e-6)


PLUGIN = """
import keras


class Noisy(keras.layers.Layer):
    def call(self, x):
        return x + keras.random.normal(keras.ops.shape(x))


class Centred(keras.layers.Layer):
    def call(self, x):
        return x - keras.ops.mean(x, axis=0)


class Running(keras.layers.Layer):
    def call(self, x):
        return keras.ops.cumsum(x, axis=0)


class Trimmed(keras.layers.Layer):
    def call(self, tokens):
        return tokens[:, : keras.ops.count_nonzero(tokens)]
"""


def test_rows_of_unequal_width_are_a_clear_error(lab):
    (lab.folder / "mine.py").write_text(PLUGIN)
    with pytest.raises(InputError, match=r"'tokens' .* shape \[1\] in one and \[2\] in another"):
        lab.run("""
            plugins: [mine.py]
            data: {d: {values: {text: [a, a b]}}}
            graph:
              inputs: {text: {dtype: string}}
              nodes:
                tokens: {in: text, layers: [{type: TextVectorization, vocabulary: [a, b]}, Trimmed]}
            stages: [{type: predict, outputs: [tokens], data: d, batch_size: 1}]
        """)


def test_layers_that_combine_examples_or_draw_see_all_rows(lab):
    (lab.folder / "mine.py").write_text(PLUGIN)
    spec = """
        plugins: [mine.py]
        data: {d: {values: {x: [0, 1, 2, 3, 4, 5]}}}
        graph:
          inputs: {x: {}}
          nodes:
            noisy: {type: Noisy, in: 0 * x}
            centred: {type: Centred, in: x}
            running: {type: Running, in: x}
            soft: {type: Activation, activation: softmax, in: x}
        stages: [{type: predict, data: d, outputs: [noisy, centred, running, soft], batch_size: 2}]
    """
    found, x = lab.run(spec).predictions(), np.arange(6)
    np.testing.assert_allclose(found["centred"], x - 2.5)
    np.testing.assert_allclose(found["running"], x.cumsum())
    np.testing.assert_allclose(found["soft"], np.exp(x) / np.exp(x).sum(), 1e-5)
    assert len(set(found["noisy"])) == 6
    whole = lab.run(spec, {"stages.predict.batch_size": 6}).predictions()
    np.testing.assert_array_equal(found["noisy"], whole["noisy"])

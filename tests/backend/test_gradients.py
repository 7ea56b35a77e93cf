"""`grad` gives the derivative of what is written, whatever the stage stops."""

import numpy as np
import pytest

X = np.array([1.0, 2.0, 3.0])
SPEC = """
    data: {d: {values: {x: [1, 2, 3]}}}
    graph:
      inputs: {x: {}}
      nodes:
        a: {type: Variable, value: 2}
        b: {type: Variable, value: 3}
        inner: a * x
        known: inner * x
        u: b * known ** 2 + a * x ** 2
        slope: grad(u, x)
        bend: grad(slope, x)
    stages:
      - {type: train, data: d, loss: slope, optimizer: {type: SGD, learning_rate: 0.001}, steps: 1}
"""


@pytest.mark.filterwarnings("ignore:(?s).*can still move")
@pytest.mark.parametrize("stopped", [["known"], ["known", "inner"]])
@pytest.mark.parametrize(
    ("loss", "of_first", "of_second"), [("slope", 4 * X**3, 2 * X), ("bend", 12 * X**2, 2)]
)
def test_stop_gradient_changes_what_is_learnt_and_no_value(lab, stopped, loss, of_first, of_second):
    """u = b a² x⁴ + a x², and `a` must learn from the second term alone."""
    run = lab.run(SPEC, {"stages.train.loss": loss, "stages.train.stop_gradient": stopped})
    assert run.metrics("train")["loss"] == pytest.approx(np.mean(12 * of_first + 2 * of_second))
    assert run.weights()["a"] == pytest.approx(2 - 0.001 * np.mean(of_second), abs=1e-5)
    assert run.weights()["b"] == pytest.approx(3 - 0.001 * np.mean(4 * of_first), abs=1e-5)


@pytest.mark.parametrize("runtime", ["{}", "{precision: mixed_bfloat16}"])
def test_a_node_that_hands_on_its_input_has_a_gradient_of_its_own(lab, runtime):
    run = lab.run(f"""
        runtime: {runtime}
        data: {{d: {{values: {{x: [1, 2, 3]}}}}}}
        graph:
          inputs: {{x: {{}}}}
          nodes:
            dropped: {{type: Dropout, in: x, rate: 0.1}}
            same: x
            y: 10 * x + 2 * dropped + 3 * same
        stages:
          - type: evaluate
            data: d
            metrics: {{a: "grad(y, dropped)", b: "grad(y, same)", c: "grad(y, x)"}}
    """)
    assert run.metrics() == {"a": 2, "b": 3, "c": 15}


@pytest.mark.parametrize(
    ("norm", "axis"),
    [("BatchNormalization", 0), ("LayerNormalization", 1), ("GroupNormalization, groups: 1", 1)],
)
def test_a_gradient_penalty_is_differentiated_through_a_normalization(lab, norm, axis):
    """TensorFlow 2.19 holds the mean constant within the variance."""
    x, start = np.random.default_rng(0).normal(size=(4, 3)), np.array([1.0, 2.0, 3.0])
    lab.arrays(x=x)
    run = lab.run(f"""
        data: {{d: {{path: data.npz}}}}
        graph:
          dtype: float64
          inputs: {{x: {{shape: [3]}}}}
          nodes:
            w: {{type: Variable, value: [1, 2, 3]}}
            y: {{type: {norm}, in: sin(w * x)}}
        stages:
          - {{type: train, data: d, loss: "grad(exp(y), x) ** 2", steps: 1,
              optimizer: {{type: SGD, learning_rate: 1}}}}
    """)

    def penalty(w):
        h = np.sin(w * x)
        deviation = np.sqrt(h.var(axis, keepdims=True) + 1e-3)
        y = (h - h.mean(axis, keepdims=True)) / deviation
        upstream = np.exp(y) - np.exp(y).mean(axis, keepdims=True)
        upstream -= y * (np.exp(y) * y).mean(axis, keepdims=True)
        return np.mean((upstream / deviation * w * np.cos(w * x)) ** 2)

    expected = [(penalty(start + step) - penalty(start - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(start - run.weights()["w"], expected, rtol=1e-5)


def test_the_gradient_of_a_cumulative_product_at_a_zero(lab):
    """That of a + ab + abc + abcd. TensorFlow 2.19 gives 0 for b."""
    run = lab.run("""
        graph: {nodes: {w: {type: Variable, value: [2, 0, 3, 0]}}}
        stages:
          - {type: train, loss: sum(cumprod(w)), steps: 1, optimizer: {type: SGD, learning_rate: 1}}
    """)
    assert list(run.weights("build")["w"] - run.weights()["w"]) == [1, 2 + 2 * 3, 0, 0]

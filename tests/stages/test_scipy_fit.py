"""Stages that SciPy runs, against NumPy's answers and NIST's certified ones."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

from tfpipe.engine import execute
from tfpipe.errors import RunError
from tfpipe.events import Noted, Progress
from tfpipe.runs.artifacts.tables import read_history

ROOT = Path(__file__).parents[2]
NIST = ROOT.parent / "shared" / "data" / "nist"
X = np.arange(6.0)
Y = np.array([1.1, 2.9, 5.2, 6.8, 9.3, 10.9])
RIDGE = {"type": "L2", "l2": 0.5}
LINE = "a * x + b - y"
both = pytest.mark.parametrize("method", ["LeastSquares", "LBFGS"])


def variable(value, **more):
    return {"type": "Variable", "value": value, **more}


def spec(residuals=LINE, method="LeastSquares", nodes=None, dtype="float64", rows=6, **stage):
    goal = {"loss": f"square({residuals})"} if method == "LBFGS" else {"residuals": residuals}
    return {
        "data": {"d": {"values": {"x": X[:rows].tolist(), "y": Y[:rows].tolist()}}},
        "graph": {
            "dtype": dtype,
            "inputs": {"x": {}, "y": {}},
            "nodes": {"a": variable(1.0), "b": variable(0.5), **(nodes or {})},
        },
        "stages": [{"type": "train", "data": "d", "optimizer": method, **goal, **stage}],
    }


class Fit:
    def __init__(self, lab, given):
        self.events, self.path = [], lab.folder / "out" / "train"
        execute(lab.plan(given), out=self.path.parent, listener=self.events.append)
        [self.record] = json.loads((self.path.parent / "run.json").read_text())["stages"]
        self.weights = dict(np.load(self.path / "weights.npz"))
        self.errors = self.record.get("standard_errors")
        self.warnings = " ".join(e.diagnostic.message for e in self.events if isinstance(e, Noted))


def linear(*columns, target=Y):
    design = np.stack(columns, axis=1)
    values, [squares], *_ = np.linalg.lstsq(design, target)
    covariance = np.linalg.inv(design.T @ design) * squares / (len(target) - len(columns))
    return values, np.sqrt(np.diag(covariance)), squares


@pytest.mark.skipif(not NIST.is_dir(), reason="NIST's files are not beside the checkout")
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("file", sorted(NIST.glob("*.dat")), ids=lambda file: file.stem)
def test_the_certified_digits(file, start):
    found = runpy.run_path(str(ROOT / "benchmarks" / "nist.py"))["score"](file, start)
    assert found.values >= 6 and found.errors >= 4


def test_a_line_with_its_record_history_and_progress(lab):
    fit = Fit(lab, spec(metrics={"miss": f"abs({LINE})"}))
    (a, b), errors, squares = linear(X, X**0)
    assert fit.record["values"] == pytest.approx({"a": a, "b": b}, rel=1e-12)
    assert list(fit.errors.values()) == pytest.approx(errors, rel=1e-10)
    assert fit.record["residual_sum_of_squares"] == pytest.approx(squares)
    metrics = {"loss": squares, "miss": np.abs(a * X + b - Y).mean()}
    assert fit.record["metrics"] == pytest.approx(metrics)
    first, *_, last = read_history(fit.path)
    assert first["loss"] == pytest.approx(np.square(X + 0.5 - Y).sum())
    assert last == pytest.approx({"step": fit.record["steps"], **metrics})
    assert [e.step for e in fit.events if isinstance(e, Progress)][-1] == fit.record["steps"]
    assert not fit.warnings


@both
@pytest.mark.parametrize(
    "keys", [{"freeze": ["b"]}, {"only": ["a"]}, {"hold": ["c"]}, {"stop_gradient": ["c"]}]
)
def test_exclusions_and_feed(lab, method, keys):
    given = spec("a * x + c - y", method, {"c": "b * k"}, feed={"k": 3.0}, **keys)
    given["graph"]["placeholders"] = {"k": 1.0}
    fit = Fit(lab, given)
    assert (fit.record["trained"], fit.record["frozen"], fit.weights["b"]) == (["a"], ["b"], 0.5)
    assert fit.weights["a"] == pytest.approx(linear(X, target=Y - 1.5)[0][0], rel=1e-7)


def test_a_frozen_element_is_no_parameter(lab):
    nodes = {"w": variable([1.0, 0.25, 1.0])}
    fit = Fit(lab, spec("w[0] + w[1] * x**2 + w[2] * x - y", nodes=nodes, freeze=["w[1:2]"]))
    (first, last), errors, _ = linear(X**0, X, target=Y - 0.25 * X**2)
    assert fit.weights["w"] == pytest.approx([first, 0.25, last])
    assert fit.errors == {"w": [pytest.approx(errors[0]), None, pytest.approx(errors[1])]}


@both
def test_a_bound_holds(lab, method):
    fit = Fit(lab, spec(method=method, nodes={"b": variable(0.5, bounds=[0, 0.75])}))
    [a], [error], _ = linear(X, target=Y - 0.75)
    assert (fit.weights["a"], fit.weights["b"]) == (pytest.approx(a), 0.75)
    if method == "LeastSquares":
        assert fit.errors == {"a": pytest.approx(error), "b": None}
        assert "b, on a bound" in fit.warnings


def test_only_undetermined_parameters_lose_their_errors(lab):
    fit = Fit(lab, spec("a * c * x + b - y", nodes={"c": variable(3.0)}))
    assert fit.errors == {"a": None, "b": pytest.approx(linear(X, X**0)[1][1]), "c": None}
    assert "do not determine" in fit.warnings


@pytest.mark.parametrize("rows", [1, 2])
def test_no_degrees_of_freedom(lab, rows):
    fit = Fit(lab, spec("a * (x + 1) + b - y", rows=rows))
    assert fit.errors == {"a": None, "b": None}
    assert fit.record["residual_sum_of_squares"] < 1e-25 and "no degrees" in fit.warnings


@both
@pytest.mark.parametrize("unit", ["1e-12", "1e12"])
def test_the_residuals_units_do_not_matter(lab, method, unit):
    fit = Fit(lab, spec(f"{unit} * (exp(a) * x + b - y)", method))
    assert np.exp(fit.weights["a"]) == pytest.approx(linear(X, X**0)[0][0], rel=1e-6)


@both
def test_float32_works_and_warns(lab, method):
    fit = Fit(lab, spec(method=method, dtype="float32"))
    assert fit.weights["a"] == pytest.approx(linear(X, X**0)[0][0], rel=1e-3)
    assert "float32" in fit.warnings


def test_through_layers_at_rest_and_grad(lab):
    nodes = {
        "drop": {"type": "Dropout", "rate": 0.5, "in": "x[:, null]"},
        "line": {"type": "Dense", "units": 1, "in": "drop"},
    }
    fit = Fit(lab, spec("grad(line[:, 0] * x, x) - y", nodes=nodes))
    values, errors, _ = linear(2 * X, X**0)
    assert fit.weights["line.kernel"].item() == pytest.approx(values[0])
    assert fit.errors["line.kernel"] == [[pytest.approx(errors[0])]]


def test_lbfgs_counts_regularizers(lab):
    line = {"type": "Dense", "units": 1, "use_bias": False, "kernel_regularizer": RIDGE}
    fit = Fit(lab, spec("line[:, 0] - y", "LBFGS", {"line": line | {"in": "x[:, null]"}}))
    assert fit.weights["line.kernel"].item() == pytest.approx(X @ Y / (X @ X + 0.5 * len(X)))


@pytest.mark.parametrize(("keys", "counted"), [({}, 1), ({"freeze": ["tail"]}, 0)])
@pytest.mark.parametrize(
    ("own", "after"),
    [({"activity_regularizer": RIDGE}, []), ({}, [{"type": "ActivityRegularization", "l2": 0.5}])],
)
def test_lbfgs_counts_no_activity_of_an_excluded_layer(lab, own, after, keys, counted):
    one = {"type": "Dense", "units": 1, "use_bias": False, "kernel_initializer": "Ones", **own}
    tail = {"in": "a * x[:, null]", "layers": [one, *after]}
    fit = Fit(lab, spec("tail[:, 0] - y", "LBFGS", {"tail": tail}, **keys))
    slope = fit.weights["a"] * fit.weights["tail.dense_1.kernel"].item()
    assert slope == pytest.approx(X @ Y / (X @ X) / (1 + 0.5 * counted), rel=1e-5)


def test_a_draw_is_made_once(lab):
    fit = Fit(lab, spec("(a - random_normal([1])) * x"))
    assert fit.record["residual_sum_of_squares"] < 1e-25 and "only once" in fit.warnings


def test_residuals_of_several_shapes(lab):
    fit = Fit(lab, spec("[a * x - y, 3 * a]"))
    assert fit.weights["a"] == pytest.approx(X @ Y / (X @ X + 9))


@pytest.mark.parametrize(
    ("method", "model"), [("LBFGS", "(x / a)**b"), ("LeastSquares", "sqrt(x / a) + b - 0.5")]
)
def test_a_root_of_zero_in_one_row(lab, method, model):
    fit = Fit(lab, spec(f"{model} - sqrt(x / 4)", method, {"b": variable(0.5, bounds=[0.1, 2])}))
    assert (fit.weights["a"], fit.weights["b"]) == pytest.approx((4, 0.5), rel=1e-6)


def test_nested_derivatives_of_a_power_at_zero(lab):
    fit = Fit(lab, spec("grad(grad((a * x)**2, x), x) - 18", "LBFGS"))
    assert fit.weights["a"] == pytest.approx(3)


@both
def test_it_backs_away_from_the_edge_of_a_domain(lab, method):
    assert Fit(lab, spec("(log(b) + 5) * x", method)).weights["b"] == pytest.approx(np.exp(-5))


@both
@pytest.mark.parametrize(
    ("residuals", "arguments", "words"),
    [
        ("exp(a * x) + b - y", {"max_evaluations": 3}, "all of its 3 evaluations"),
        ("log(-a) - y", {}, "not finite at the starting values"),
        ("a - 2 * stop_gradient(a) - y", {}, "no minimum"),
    ],
)
def test_no_convergence_is_a_failure(lab, method, residuals, arguments, words):
    with pytest.raises(RunError, match=words):
        Fit(lab, spec(residuals, method, optimizer={"type": method, **arguments}))
    [stage] = json.loads((lab.folder / "out" / "run.json").read_text())["stages"]
    assert (stage["status"], stage["converged"]) == ("failed", False)


def test_levelling_off_against_a_jump_is_no_convergence(lab):
    with pytest.raises(RunError, match="no minimum"):
        Fit(lab, spec("a + x + (100 if a < 0.3 else 0)", "LBFGS"))


def test_a_loose_tolerance_ends_sooner(lab):
    def steps(**arguments):
        given = spec("exp(a * x) + b - y", optimizer={"type": "LeastSquares", **arguments})
        return lab.run(given).stage("train")["steps"]

    assert steps(tolerance=0.01) < steps()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"learning_rate": 0.1}, "no argument 'learning_rate'"),
        ({"memory": 5}, "no argument 'memory'"),
        ({"max_evaluations": 2.5}, "whole number"),
        ({"max_evaluations": True}, "whole number"),
        ({"tolerance": 0}, "above 0"),
    ],
)
def test_arguments_are_checked(lab, arguments, words):
    assert words in lab.error(spec(optimizer={"type": "LeastSquares", **arguments})).message


def test_a_constraint_is_refused(lab):
    line = {"type": "Dense", "units": 1, "in": "x[:, null]", "kernel_constraint": "NonNeg"}
    assert "constraint" in lab.error(spec("line[:, 0] - y", nodes={"line": line})).message


def test_a_complex_constant_is_refused(lab):
    assert "fractional power" in lab.error(spec("a * x - (-8) ** 0.5")).message


@both
def test_a_variable_with_no_gradient_is_frozen_and_the_rest_is_fitted(lab, method):
    fit = Fit(lab, spec("a * x + (b > 0) - y", method))
    assert (fit.record["trained"], fit.record["frozen"], fit.weights["b"]) == (["a"], ["b"], 0.5)
    assert fit.weights["a"] == pytest.approx(linear(X, target=Y - 1)[0][0], rel=1e-7)
    assert "depends on b, but has no gradient" in fit.warnings

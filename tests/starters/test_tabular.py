"""`tfpipe init --data`, and the pipelines on tables and text."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import tensorflow as tf
import yaml

import tfpipe
from tfpipe.cli import main
from tfpipe.graph import load_plan
from tfpipe.resources import PIPELINES

CHECKOUT = Path(__file__).resolve().parents[2]
TABLES = CHECKOUT.parent / "shared" / "data" / "tables"
ROWS = 60
SIZES = [round(n * 7 % 31 / 3, 2) for n in range(ROWS)]
KINDS = ["big" if size > 5 else "small" for size in SIZES]

pytestmark = pytest.mark.usefixtures("lab")
real_tables = pytest.mark.skipif(not TABLES.is_dir(), reason="../shared/data/tables is absent")


def save(columns, name="t.csv", header=True):
    Path(name).parent.mkdir(exist_ok=True)
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns)] * header)
        csv.writer(file).writerows(zip(*columns.values(), strict=True))


def init(target, *flags, data="t.csv", file="new.yaml"):
    assert main(["init", file, "--data", str(data), "--target", target, *flags]) == 0
    load_plan(Path(file))
    return yaml.safe_load(Path(file).read_text("utf-8"))


def run(spec="new.yaml", overrides=None):
    done = tfpipe.run(spec, overrides)
    [metrics] = (s["metrics"] for s in done.record["stages"] if s["type"] == "evaluate")
    return done.path, metrics


def serve(folder, **inputs):
    model = tf.saved_model.load(str(folder / "export" / "saved_model"))
    outputs = model.signatures["serving_default"](**{k: tf.constant(v) for k, v in inputs.items()})
    return {name: value.numpy() for name, value in outputs.items()}


def test_the_target_may_be_in_another_case():
    save({"size": SIZES, "Kind": ["a", "b"] * (ROWS // 2)})
    assert init("kind")["data"] == init("Kind", file="exact.yaml")["data"]


def test_the_partition_of_one_table_is_no_target(capsys):
    save({"size": SIZES}, "kind=a/t.csv")
    assert main(["init", "new.yaml", "--data", "kind=a/t.csv", "--target", "kind"]) == 2
    assert "'kind' comes from a folder's name" in capsys.readouterr().err


def test_a_messy_table_runs_unedited_and_its_export_takes_raw_values(capsys):
    save(
        {
            "Größe (cm)": ["NA", *SIZES[1:]],
            "in": ["a", "b", ""] * 20,
            "cost: $x, #1": [n % 7 for n in range(ROWS)],
            "loss": ["true", "false"] * 30,
            "2nd note": [f"a {kind} one, number {n}" for n, kind in enumerate(KINDS)],
            "The Kind": [*KINDS[:-2], "", "NA"],
        }
    )
    init("The Kind")
    assert "Left out (no 'The Kind'): 2 of 60 rows." in capsys.readouterr().out
    folder, metrics = run()
    assert metrics["accuracy"] >= 0.9
    answer = serve(
        folder,
        grosse_cm=[9.5, 0.5, np.nan],
        in_2=["a", "unseen", ""],
        cost_x_1=[1.0, 1.0, np.nan],
        loss_2=["true"] * 3,
        column_2nd_note=["a big one", "a small one", ""],
    )
    assert answer["the_kind"][:2].tolist() == [b"big", b"small"]
    assert np.isfinite(answer["probabilities"]).all()


def test_a_classifier_shows_its_mistakes_and_the_order_of_its_probabilities(capsys):
    kinds = ["small" if size < 3 else "mid" if size < 7 else "big" for size in SIZES]
    save({"size": SIZES, "kind": kinds})
    init("kind")
    said = capsys.readouterr().out
    assert "The probabilities are in the order 'big', 'mid', 'small'." in said
    assert "tfpipe predict new.yaml " in said
    run()
    found = tfpipe.load("new.yaml").predict("t.csv")
    classes = np.array(["big", "mid", "small"])
    assert classes[found["probabilities"].argmax(1)].tolist() == found["kind"].tolist()
    assert main(["evaluate", "new.yaml", "t.csv", "--json"]) == 0
    pairs = list(zip(kinds, found["kind"], strict=True))
    expected = [[pairs.count((actual, taken)) for taken in classes] for actual in classes]
    assert json.loads(capsys.readouterr().out)["confusion"]["matrix"] == expected


@pytest.mark.parametrize(("rows", "parts"), [(299, "train test"), (300, "train val test")])
def test_enough_rows_get_a_validation_part_to_stop_on(rows, parts):
    save({"size": [n % 7 for n in range(rows)], "t": [n % 11 + 0.5 for n in range(rows)]})
    spec = init("t")
    assert list(spec["data"]["table"]["split"]) == parts.split()
    train = load_plan(Path("new.yaml")).spec.stages[0]
    watched = train.early_stopping and (str(train.validation.data), train.early_stopping.metric)
    assert watched == (("table.val", "val_loss") if "val" in parts else None)


@pytest.mark.parametrize(("count", "has_matrix"), [(2000, True), (2001, False)])
def test_too_many_classes_get_no_confusion_matrix(count, has_matrix):
    save({"size": [n % 7 for n in range(3 * count)], "t": [f"c{n}" for n in range(count)] * 3})
    assert ("confusion" in init("t")["stages"][1]) == has_matrix


def test_a_wide_regression_answers_in_the_units_of_its_target():
    x = np.random.default_rng(0).normal(size=(400, 25)).round(3)
    price = -3e6 + 1e5 * x[:, 0]
    save({**{f"x{n}": x[:, n] for n in range(25)}, "price": price})
    assert list(init("price")["graph"]["inputs"]) == ["measures", "y"]
    folder, metrics = run()
    assert metrics["rmse"] < 0.4 * price.std()
    served = serve(folder, measures=x.astype("float32"))["price"]
    assert np.sqrt(np.mean((served - price) ** 2)) < 0.4 * price.std()


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("PassengerId", [n * n for n in range(ROWS)], "an identifier"),
        ("n", range(ROWS, 0, -1), "an identifier"),
        ("code", [f"A{n}x" for n in range(ROWS)], "an identifier"),
        ("site", ["here"] * ROWS, "constant"),
        ("day", [f"2024-03-{n % 9 + 1:02}" for n in range(ROWS)], "a date"),
        ("seen", [f"{n % 9 + 1}/3/2024 10:15" for n in range(ROWS)], "a date"),
        ("remark", ["odd", "late", *[""] * (ROWS - 2)], "nearly empty"),
        ("ratio", ["inf", *SIZES[1:]], "infinite or huge numbers"),
    ],
)
def test_a_useless_column_is_left_out_and_named(capsys, name, cells, reason):
    save({name: cells, "paid": [n * n for n in range(ROWS)], "size": SIZES, "kind": KINDS})
    assert list(init("kind")["graph"]["inputs"]) == ["paid", "size", "y"]
    note = f"Left out ({reason}): {name!r}."
    assert note in capsys.readouterr().out
    assert note in Path("new.yaml").read_text()


@pytest.mark.parametrize(
    ("values", "flags", "metric"),
    [
        (["true", "false"], [], "accuracy"),
        ([-1, 1], [], "accuracy"),
        ([0, 1, 2], [], "accuracy"),
        ([0, 1, 2], ["--task", "regression"], "rmse"),
        ([3, 4, 5], [], "rmse"),
        ([3, 4, 5], ["--task", "classification"], "accuracy"),
        ([0, 0.5, 2], [], "rmse"),
    ],
)
def test_the_target_decides_the_task(values, flags, metric):
    save({"size": SIZES, "t": values * (ROWS // len(values))})
    spec = init("t", *flags)
    assert spec["stages"][1]["metrics"] == ["loss", metric]
    assert ("stratify" in spec["data"]["table"]) == (metric == "accuracy")


def test_lists_in_a_typed_table_are_left_out():
    columns = {
        "pair": [[1, 2]] * ROWS,
        "ragged": [[1], [1, 2]] * 30,
        "ok": [True, None, False] * 20,
    }
    pyarrow.parquet.write_table(pa.table({**columns, "kind": KINDS}), "t.parquet")
    assert list(init("kind", data="t.parquet")["graph"]["inputs"]) == ["ok", "y"]


def test_reading_flags_reach_the_spec_and_the_path_is_relative():
    save({"size": ["-", *SIZES[1:]], "kind": KINDS}, "raw/t.csv", header=False)
    flags = ["--columns", "size, kind", "--missing=-", "--delimiter", ","]
    spec = init("kind", *flags, data=Path("raw/t.csv").resolve(), file="specs/new.yaml")
    keys = {"path": "../raw/t.csv", "columns": ["size", "kind"], "missing": ["-"], "delimiter": ","}
    assert keys.items() <= spec["data"]["table"].items()
    assert spec["graph"]["inputs"]["size"] == {}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--data t.csv --target knid", "Did you mean 'kind'?"),
        ("--data t.csv", "--data needs --target"),
        ("--target kind", "--target needs --data"),
        ("--data gone.csv --target kind", "gone.csv"),
        ("--data t.csv --target site", "the same in every row"),
        ("--data t.csv --target kind --task regression", "Regression needs numbers"),
        ("--data t.csv --target size --task classification", "too many to be classes"),
        ("--data t.csv --target kind --delimiter ab", "--delimiter"),
        ("--data t.csv --target kind --skip -1", "--skip"),
        ("--data slip.csv --target kind", "row 3, column 'size': 'tall' is not a number"),
        ("--data bare.csv --target kind", "--columns"),
        ("--data short.csv --target kind", "at least 10"),
        ("--data idle.csv --target kind", "no column to learn 'kind' from"),
    ],
)
def test_a_mistake_is_explained_and_nothing_is_written(capsys, words, expected):
    save({"size": SIZES, "site": ["here"] * ROWS, "kind": KINDS})
    save({"size": [1, "tall", *SIZES[2:]], "kind": KINDS}, "slip.csv")
    save({"size": SIZES, "kind": KINDS}, "bare.csv", header=False)
    save({"size": SIZES[:9], "kind": KINDS[:9]}, "short.csv")
    save({"id": range(ROWS), "kind": KINDS}, "idle.csv")
    assert main(["init", "new.yaml", *words.split()]) == 2
    assert expected in capsys.readouterr().err
    assert not Path("new.yaml").exists()


def test_it_imports_no_tensorflow(lab):
    save({"size": SIZES, "kind": KINDS})
    words = ["init", "new.yaml", "--data", "t.csv", "--target", "kind"]
    code = f"import sys, tfpipe.cli as c; print(c.main({words}), 'tensorflow' in sys.modules)"
    assert lab.python("-c", code).stdout.splitlines()[-1] == "0 False"


def test_the_table_pipeline_names_a_species():
    folder, _ = run(PIPELINES / "table.yaml")
    gentoo = {"bill_length_mm": [47.5], "bill_depth_mm": [15.0], "flipper_length_mm": [217.0]}
    answer = serve(folder, **gentoo, body_mass_g=[np.nan], island=["Biscoe"])
    assert answer["species"].tolist() == [b"Gentoo"]


def test_the_text_pipeline_names_a_language():
    folder, _ = run(PIPELINES / "text.yaml")
    answer = serve(folder, text=["Der Zug ist nicht da.", "Vous avez un chat et une maison."])
    assert answer["language"].tolist() == [b"German", b"French"]


@real_tables
def test_raw_penguins():
    inputs = init("Species", data=TABLES / "penguins_raw.csv")["graph"]["inputs"]
    assert not {"sample_number", "individual_id", "region", "date_egg", "comments"} & set(inputs)
    assert run()[1]["accuracy"] >= 0.95


@real_tables
def test_red_wine():
    init("quality", data=TABLES / "winequality-red.csv")
    assert run()[1]["rmse"] < 0.70


@real_tables
def test_the_adult_export_returns_what_predict_did():
    for file in (CHECKOUT / "benchmarks" / "adult.yaml", *TABLES.glob("adult-*.csv")):
        shutil.copy(file, ".")
    rows = {
        "age": [52.0, np.nan, 19.0],
        "education_num": [16.0, 13.0, 9.0],
        "capital_gain": [15024.0, 0.0, 0.0],
        "capital_loss": [0.0, 0.0, 0.0],
        "hours_per_week": [50.0, 40.0, np.nan],
        "workclass": ["Private", "?", "Private"],
        "marital_status": ["Married-civ-spouse", "Divorced", "Never-married"],
        "occupation": ["Prof-specialty", "?", "Other-service"],
        "relationship": ["Husband", "Unmarried", "Own-child"],
        "race": ["White", "Black", "White"],
        "sex": ["Male", "Female", "Male"],
        "native_country": ["United-States", "Atlantis", "Mexico"],
    }
    save(rows, "people.csv")
    stage = {"name": "predict", "type": "predict", "data": "people"}
    child = {
        "extends": "adult.yaml",
        "data": {"people": {"path": "people.csv"}},
        "stages": [{**stage, "outputs": ["income", "probabilities"]}],
    }
    Path("new.yaml").write_text(json.dumps(child))
    folder, metrics = run()
    assert metrics["accuracy"] >= 0.85
    predicted, served = np.load(folder / "predict" / "predictions.npz"), serve(folder, **rows)
    assert [label.decode() for label in served["income"]] == predicted["income"].tolist()
    assert served["income"][[0, 2]].tolist() == [b">50K", b"<=50K"]
    assert np.isfinite(served["probabilities"]).all()
    np.testing.assert_allclose(served["probabilities"], predicted["probabilities"], atol=1e-6)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [(["1", "1.0", "0.0"], {0, 1}), (["Yes", "Yes", "yes", "no ", "no ", "No"], {b"Yes", b"No"})],
)
def test_two_spellings_of_a_label_are_one_class(labels, classes, capsys):
    save({"size": SIZES, "t": labels * (ROWS // len(labels))})
    assert init("t")["graph"]["nodes"]["logits"]["units"] == 2
    assert "'t' has 2 classes" in capsys.readouterr().out
    folder, _ = run(overrides={"stages.train.epochs": 1})
    assert set(serve(folder, size=SIZES)["t"].tolist()) <= classes


def test_it_says_what_odd_columns_look_like_and_what_is_renamed(capsys):
    save(
        {
            "Size (m)": SIZES,
            "price": [f"${1000 + n:,}.55" for n in range(ROWS)],
            "share": ["5%", "10%"] * 30,
            "when": [f"{n % 24:02}:{n:02}" for n in range(ROWS)],
            "ratio": [*SIZES[:5], "inf", *SIZES[6:]],
            "y": KINDS,
        }
    )
    init("y")
    said = " ".join(capsys.readouterr().out.split())
    assert "Left out (numbers with a unit): 'price', 'share'." in said
    assert "Left out (times of day): 'when'." in said
    assert "row 7, column 'ratio': 'inf' is infinite" in said
    assert "--missing" in said
    assert "The export takes 'Size (m)' as size_m. The export returns 'y' as y_2." in said
    assert "ratio" in init("y", "--missing", "inf", file="again.yaml")["graph"]["inputs"]


@pytest.mark.parametrize("shipped", [False, True])
def test_text_specs_take_an_empty_text_and_ignore_the_batch(shipped):
    if shipped:
        assert main(["init", "new.yaml", "--template", "text"]) == 0
    else:
        save({"note": [f"a {kind} one, number {n}" for n, kind in enumerate(KINDS)], "t": KINDS})
        init("t")
    plan = load_plan(Path("new.yaml"))
    assert not plan.warnings
    [name] = set(plan.spec.graph.inputs) - {"y"}
    unchecked = {"stages.evaluate.expect": None} if shipped else {}
    folder, _ = run(overrides={"stages.train.epochs": 1, **unchecked})
    alone = serve(folder, **{name: ["a big"]})["probabilities"]
    among = serve(folder, **{name: ["a big", "", "a small one " * 9]})["probabilities"]
    assert np.isfinite(among).all()
    np.testing.assert_allclose(among[:1], alone, rtol=1e-5)


def test_a_long_sorted_target_is_measured_to_its_end(capsys):
    rows = np.arange(300_000)
    pyarrow.parquet.write_table(pa.table({"x": rows % 7, "y": rows / 2}), "t.parquet", 50_000)
    spec = init("y", data="t.parquet")
    assert "runs from 0 to 150000" in capsys.readouterr().out
    assert spec["graph"]["nodes"]["y_2"] == "score[:, 0] * 43000.0 + 75000.0"

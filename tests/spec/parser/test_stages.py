import pytest

TRAIN = "type: train, loss: loss, optimizer: SGD"


def stages(*each):
    return "stages:\n" + "".join(f"  - {{{keys}}}\n" for keys in each)


def test_defaults(parse):
    train, evaluate, export = parse(
        stages(
            f"{TRAIN}, epochs: 2", "type: evaluate, metrics: [w]", "type: export, outputs: [fit]"
        )
    ).stages
    assert (train.name, train.epochs, train.steps, train.batch_size) == ("train", 2, None, 32)
    assert train.shuffle is True and train.exclusions.only is None
    assert evaluate.batch_size == 256
    assert [format.value for format in export.formats] == ["saved_model"]


def test_a_train_stage(parse):
    keys = "steps: 1e3, batch_size: all, shuffle: false, only: [w], updates: [{w: 1}, {w: w}]"
    (stage,) = parse(stages(f"{TRAIN}, {keys}")).stages
    assert (repr(stage.steps), stage.batch_size, stage.shuffle) == ("1000", None, False)
    assert [selector.value for selector in stage.exclusions.only] == ["w"]
    assert [[update.variable for update in entry] for entry in stage.updates] == [["w"], ["w"]]


def test_the_order_of_an_entry_of_updates_changes_nothing(parse):
    graph = "graph: {nodes: {a: {type: Variable, value: 1}, b: {type: Variable, value: 2}}}\n"
    one, other = (
        parse(graph + stages(f"type: assign, updates: [{{{entry}}}]"))
        for entry in ("a: b, b: a", "b: a, a: b")
    )
    assert one == other


def test_a_metric_cannot_take_a_label_of_the_validation(refused):
    keys = "type: train, data: d, loss: fit, optimizer: SGD, steps: 1, validation: d"
    text = stages(f"{keys}, metrics: {{val_loss: w}}") + "data: {d: {values: {x: [[1, 2]]}}}"
    refused(text, "w", "`validation` reports a metric named 'val_loss' already")


def test_labels(parse):
    listed, mapped = parse(
        stages("type: predict, outputs: [w, 2 * w]", "type: evaluate, metrics: {twice: 2 * w}")
    ).stages
    assert list(listed.outputs) == ["w", "2 * w"]
    assert mapped.metrics == {"twice": listed.outputs["2 * w"]}


def test_expect_adds_its_metrics(parse):
    expect = "{loss: '<1e-3', v: ['>= -1', '!= .5']}"
    (stage,) = parse(stages(f"type: evaluate, metrics: {{v: w}}, expect: {expect}")).stages
    assert {label: name.text for label, name in stage.metrics.items()} == {"v": "w", "loss": "loss"}
    assert [(e.metric, e.comparison, e.bound) for e in stage.expect] == [
        ("loss", "<", 0.001),
        ("v", ">=", -1),
        ("v", "!=", 0.5),
    ]


@pytest.mark.parametrize(
    ("keys", "mark", "words"),
    [
        (TRAIN, f"{{{TRAIN}}}", "a train stage needs `epochs` or `steps`"),
        (f"{TRAIN}, steps: 1, epochs: 1", "epochs", "`steps` or `epochs`, not both"),
        (f"{TRAIN}, epoch: 1", "epoch", "Did you mean 'epochs'?"),
        (f"{TRAIN}, epochs: 0", "0", "must be at least 1, not 0"),
        (f"{TRAIN}, steps: 1, warmup: .nan", ".nan", "must be above 0, not nan"),
        ("type: export, outputs: [w], tolerance: .nan", ".nan", "must be at least 0, not nan"),
        (f"{TRAIN}, epochs: true", "true", "must be a whole number, not true"),
        (f"{TRAIN}, steps: 1, batch_size: full", "full", "a whole number or all"),
        (f"{TRAIN}, steps: 1, freeze: w", "w", "write ['w']"),
        (f"{TRAIN}, steps: 1, only: []", "[]", "cannot be empty"),
        (f"{TRAIN}, steps: 1, data: a.b.c", "a.b.c", "SOURCE or SOURCE.PART"),
        ("type: trian, loss: loss, optimizer: SGD, steps: 1", "trian", "Did you mean 'train'?"),
        ("type: fit, loss: loss", "fit", "The choices are"),
        ("tpye: predict, outputs: [w]", "tpye", "Did you mean 'type'?"),
        ("outputs: [w]", "{outputs: [w]}", "a stage needs `type`"),
        ("type: predict, outputs: [w, w]", "w", "holds 'w' twice"),
        ("type: predict, outputs: []", "[]", "cannot be empty"),
        ("type: predict, outputs: [fit], rows: d", "rows", "a predict stage has no key"),
        ("type: evaluate", "{type: evaluate}", "needs `metrics`, `expect` or `confusion`"),
        ("type: evaluate, expect: {w: 0.9}", "0.9", 'such as ">= 0.95"'),
        ("type: evaluate, expect: {w: '=> 1'}", "'=> 1'", 'such as ">= 0.95"'),
        ("type: evaluate, expect: {los: '< 1'}", "los", "Did you mean 'loss'?"),
        ("type: export, outputs: [fit], constants: {x: true}", "x", "but got true. Give a number"),
        ("type: assign, updates: {w: 1}", "{w: 1}", "a list of mappings"),
        ("type: export, outputs: [w], formats: [savedmodel]", "savedmodel", "'saved_model'?"),
        ("type: predict, outputs: [w], name: ../x", "../x", "folder's name"),
        ("type: predict, outputs: [w], name: Build", "Build", "run's folder uses that name"),
        ("type: predict, outputs: [w], name: run.json", "run.json", "run's folder uses that name"),
    ],
)
def test_mistakes(refused, keys, mark, words):
    refused(stages(keys), mark, words)


@pytest.mark.parametrize(
    ("name", "mark", "words"),
    [("", "predict", "its own `name`"), (", name: Predict", "Predict", "more than case")],
)
def test_names_are_unique(refused, name, mark, words):
    keys = "type: predict, outputs: [w]"
    refused(stages(keys, keys + name), mark, words)


@pytest.mark.parametrize(
    ("state", "indexes"),
    [
        (b'\xef\xbb\xbfmodel_checkpoint_path: "C:\\\\gone\\\\b"', "ab"),
        (b"\xff\xfe", "b"),
        (b"", "b"),
    ],
)
def test_a_folder_stands_for_its_latest_or_only_checkpoint(parse, tmp_path, state, indexes):
    (folder := tmp_path / "saved").mkdir()
    (folder / "checkpoint").write_bytes(state)
    for name in indexes:
        (folder / f"{name}.index").touch()
    assert parse("stages: [{type: load, from: saved}]").stages[0].file.value.name == "b.index"

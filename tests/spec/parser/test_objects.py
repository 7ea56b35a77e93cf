import pytest


def layer(keys):
    return f"graph: {{inputs: {{x: {{}}}}, nodes: {{a: {{in: x, {keys}}}}}}}"


def optimizer(text):
    return f"stages: [{{type: train, loss: loss, steps: 1, optimizer: {text}}}]"


def test_nested_configs(parse):
    inner = "{type: LSTM, units: 2, kernel_initializer: he_normal, activation: null, "
    inner += "bias_regularizer: {type: L2, l2: 0.1}, recurrent_activation: relu}"
    config = parse(layer(f"type: Bidirectional, layer: {inner}")).graph.nodes["a"].config
    lstm = config.arguments["layer"].arguments
    assert lstm["kernel_initializer"].type == "HeNormal"
    assert lstm["bias_regularizer"].arguments == {"l2": 0.1}
    assert (lstm["activation"], lstm["recurrent_activation"]) == (None, "relu")


def test_lists_of_configs(parse):
    cells = "{type: StackedRNNCells, cells: [{type: GRUCell, units: 2}]}"
    config = parse(layer(f"type: RNN, cell: {cells}")).graph.nodes["a"].config
    assert [cell.type for cell in config.arguments["cell"].arguments["cells"]] == ["GRUCell"]


@pytest.mark.parametrize("text", ["Adam", "adam", "{type: Adam}"])
def test_a_bare_name_means_the_defaults(parse, text):
    found = parse(optimizer(text)).stages[0].optimizer
    assert (found.type, found.arguments) == ("Adam", {})


def test_a_schedule(parse):
    schedule = "{type: PiecewiseConstantDecay, boundaries: [5], values: [0.1, 1e-2]}"
    found = parse(optimizer(f"{{type: SGD, learning_rate: {schedule}}}")).stages[0].optimizer
    assert found.arguments["learning_rate"].arguments == {"boundaries": (5,), "values": (0.1, 0.01)}


@pytest.mark.parametrize(
    ("text", "mark", "words"),
    [
        (layer("type: dense, units: 1"), "dense", "Did you mean 'Dense'?"),
        (layer("type: Zzz"), "Zzz", "unknown layer or metric"),
        (layer("type: Adam"), "Adam", "Adam is an optimizer, not a layer or metric"),
        (layer("type: Dense"), "Dense", "Dense needs `units`"),
        (layer("type: Dense, unit: 1"), "unit", "Did you mean 'units'?"),
        (layer("type: AUC, curv: PR"), "curv", "Did you mean 'curve'?"),
        (layer("type: Activation, activation: rleu"), "rleu", "Did you mean 'relu'?"),
        (layer("type: PReLU, alpha_initializer: zero"), "zero", "Did you mean 'Zeros'?"),
        (layer("type: PReLU, alpha_initializer: L2"), "L2", "a regularizer, not an initializer"),
        (layer("type: PReLU, alpha_regularizer: 0.1"), "0.1", "must be a class name"),
        (layer("type: PReLU, alpha_constraint: {axis: 1}"), "{axis: 1}", "needs `type`"),
        (layer("type: TimeDistributed, layer: {type: ELU, trainable: 0}"), "trainable", "freeze"),
        (optimizer("Zzz"), "Zzz", "The optimizers are Adadelta,"),
        (optimizer("{type: Adam, lr: 0.1}"), "lr", "Did you mean 'learning_rate'?"),
        (optimizer("{typ: Adam}"), "typ", "Did you mean 'type'?"),
        (optimizer("{type: Adam, learning_rate: -1}"), "-1", "must be at least 0"),
        (optimizer("{type: Adam, learning_rate: '0.1'}"), "'0.1'", "Remove the quotes"),
        (optimizer("{type: Adam, learning_rate: {type: Cosine}}"), "Cosine", "'CosineDecay'?"),
    ],
)
def test_mistakes(refused, text, mark, words):
    refused(text, mark, words)

import pytest


def node(text):
    return f"graph:\n  inputs: {{y: {{}}, fit: {{}}}}\n  nodes:\n    a: {text}"


def loss(text):
    return f"stages: [{{type: train, loss: {text}, steps: 1, optimizer: SGD}}]"


@pytest.mark.parametrize(
    ("text", "mark", "words"),
    [
        (node("{type: Huber, in: [y, fit]}"), "Huber", "`huber(y, fit)`"),
        (node("{type: Dice}"), "Dice", "`dice(y, fit)`"),
        (node("{type: Lambda, in: y}"), "Lambda", "as an expression"),
        (node("{type: Input, shape: [3]}"), "Input", "graph.inputs"),
        (node("{type: Sequential}"), "Sequential", "Write a chain"),
        (node("{type: Dense, in: y, units: 1, input_dim: 3}"), "input_dim", "graph.inputs"),
        (node("{type: Dense, in: y, units: 1, input_shape: [3]}"), "input_shape", "graph.inputs"),
        (node("reduce_mean(y)"), "reduce_mean", "Did you mean 'mean'?"),
        (node("tf.math.reduce_sum(y)"), "tf.math.reduce_sum", "Did you mean 'sum'?"),
        (node("np.mean(y)"), "np.mean", "Did you mean 'mean'?"),
        (node("keras.ops.mean(y)"), "keras.ops.mean", "Did you mean 'mean'?"),
        (node("np.linalg.inv(y)"), "np.linalg.inv", "Did you mean 'linalg.inv'?"),
        (node("mse(y, fit)"), "mse", "Did you mean 'mean_squared_error'?"),
        (loss("mse"), "mse", "as mean_squared_error(y, fit)"),
        (loss("MeanAbsoluteError"), "MeanAbsoluteError", "as mean_absolute_error(y, fit)"),
        (loss("binary_crossentropy"), "binary_crossentropy", "as binary_crossentropy(y, fit)"),
        (node("{type: AUC, in: {y_true: y, y_prd: fit}}"), "fit", "Did you mean 'y_pred'?"),
        (node("{type: AUC, in: [fit]}"), "[fit]", "needs 'y_pred'"),
        (node("{type: Mean, in: [y, y, y]}"), "[y, y, y]", "at most 2"),
    ],
)
def test_the_hint_says_what_to_write(refused, text, mark, words):
    refused(text, mark, words)


def test_a_metric_may_read_a_node_that_is_a_list(parse):
    assert "b" in parse(node("[y, fit]\n    b: {type: AUC, in: a}")).graph.nodes

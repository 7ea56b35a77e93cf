import numpy as np
import pytest
import tensorflow as tf

from tfpipe.backend.graphdef import passes
from tfpipe.backend.graphdef.graphs import all_nodes
from tfpipe.backend.graphdef.model import Model
from tfpipe.export.formats.graph_def import runner

X = np.array([1.0, 2.0], "float32")


def built(body, **state):
    """A model of `y = body(x)`."""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None], name="source")
        y = tf.identity(body(x), name="result")
    return Model(graph.as_graph_def(), {"x": x.name}, {"y": y.name}, **state)


def after(rewrite, model, expected):
    """The ops of the rewritten model, which must give `expected` and spare its source."""
    source = model.copy_of_graph()
    result = rewrite(model)
    assert model.graph == source
    np.testing.assert_allclose(runner(result)({"x": X})["y"], expected)
    return [node.op for node in all_nodes(result.graph)]


def resource(name):
    return tf.compat.v1.placeholder(tf.resource, [], name=name)


def read(handle):
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)


def test_inline_calls():
    ops = after(passes.inline_calls, built(tf.function(lambda x: -x, autograph=False)), -X)
    assert "PartitionedCall" not in ops


def test_freeze_variables():
    model = built(lambda x: x * read(resource("w")), variables={"w": np.array(3, "float32")})
    assert "ReadVariableOp" not in after(passes.freeze_variables, model, X * 3)


def test_drop_updates():
    def body(x):
        with tf.control_dependencies(
            [tf.raw_ops.AssignVariableOp(resource=resource("w"), value=x)]
        ):
            return -x

    assert "AssignVariableOp" not in after(passes.drop_updates, built(body), -X)


def test_embed_tables():
    def body(x):
        keys = tf.cast(x, tf.int64)
        return tf.raw_ops.LookupTableFindV2(
            table_handle=resource("t"), keys=keys, default_value=0.0
        )

    model = built(body, tables={"t": (np.array([2, 5]), np.array([20, 50], "float32"))})
    assert after(passes.embed_tables, model, [0, 20]).count("Placeholder") == 1


def test_name_ends_moves_an_inner_node_out_of_the_way():
    model = built(lambda x: tf.square(tf.negative(x, name="x"), name="y") + 1)
    after(passes.name_endpoints, model, X**2 + 1)
    ops = {node.name: node.op for node in passes.name_endpoints(model).graph.node}
    assert (ops["x"], ops["y"], ops["y_1"]) == ("Placeholder", "Identity", "Square")


def test_fold_constants_fuses_nothing():
    def body(x):
        return tf.nn.relu(tf.nn.bias_add(x[:, None] @ tf.sqrt([[4.0]]), [1.0]))

    ops = after(passes.fold_constants, built(body), [[3], [5]])
    assert "Sqrt" not in ops
    assert {"MatMul", "BiasAdd", "Relu"} <= set(ops)


@pytest.mark.parametrize(("flag", "expected"), [(True, -X), (False, X**2)])
def test_remove_dead_branches_goes_into_nested_ones(flag, expected):
    def body(x):
        on = tf.constant(flag)
        return tf.cond(on, lambda: tf.cond(on, lambda: -x, lambda: x), lambda: tf.square(x))

    ops = after(lambda m: passes.prune(passes.remove_dead_branches(m)), built(body), expected)
    assert not {"StatelessIf", "Switch", "Square" if flag else "Neg"} & set(ops)


def test_a_branch_that_depends_on_an_input_stays():
    model = built(lambda x: tf.cond(x[0] > 0, lambda: -x, lambda: x))
    assert "StatelessIf" in after(passes.optimize, model, -X)


def test_prune_takes_unused_functions_too():
    def body(x):
        tf.function(tf.exp, autograph=False)(x)
        return -x

    assert after(passes.prune, built(body), -X) == ["Placeholder", "Neg", "Identity"]


def test_make_portable():
    def body(x):
        with tf.device("/GPU:7"), tf.compat.v1.colocate_with(x):
            y = -x
        with tf.device("/GPU:7"):
            return y * 2

    model = built(body)
    after(passes.make_portable, model, -2 * X)
    assert not any(n.device or "_class" in n.attr for n in passes.make_portable(model).graph.node)


def test_make_canonical_forgets_order_and_function_numbers():
    def body(x):
        return tf.while_loop(lambda n, _: n < 3, lambda n, y: (n + 1, y * x), (0, x))[1]

    first, second = (passes.make_portable(built(body)) for _ in range(2))
    second.graph.node.reverse()
    assert first.graph.library != second.graph.library
    assert passes.make_canonical(first).graph == passes.make_canonical(second).graph
    after(passes.make_canonical, second, X**4)

"""Writes digits_tf1.ckpt: a small network for the digits 0 to 4, in TensorFlow 1's style."""

from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

HERE = Path(__file__).parent


def layer(name, inputs, shape, activation=tf.nn.relu):
    with tf.variable_scope(name):
        weights = tf.get_variable("weights", shape)
        biases = tf.get_variable("biases", shape[-1:], initializer=tf.zeros_initializer())
        is_dense = len(shape) == 2
        product = inputs @ weights if is_dense else tf.nn.conv2d(inputs, weights, 1, "VALID")
        return activation(tf.nn.bias_add(product, biases))


def main():
    tf.disable_v2_behavior()
    tf.disable_control_flow_v2()
    tf.set_random_seed(0)
    pixels = tf.placeholder(tf.float32, [None, 64], "pixels")
    labels = tf.placeholder(tf.int32, [None], "labels")
    is_training = tf.placeholder(tf.bool, [], "is_training")
    edges = layer("conv1", tf.reshape(pixels, [-1, 8, 8, 1]), [3, 3, 1, 8])
    flat = tf.reshape(layer("conv2", edges, [3, 3, 8, 8]), [-1, 128])
    dropped = tf.cond(is_training, lambda: tf.nn.dropout(flat, rate=0.2), lambda: flat)
    logits = layer("logits", layer("fc", dropped, [128, 32]), [32, 5], tf.identity)
    loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    step = tf.train.GradientDescentOptimizer(0.2).minimize(tf.reduce_mean(loss))

    table = np.loadtxt(HERE / "digits.csv", delimiter=",", skiprows=1)
    rows = table[table[:, -1] < 5][:300]
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for _ in range(200):
            session.run(step, {pixels: rows[:, :64] / 16, labels: rows[:, -1], is_training: True})
        tf.train.Saver().save(session, str(HERE / "digits_tf1.ckpt"), write_state=False)


if __name__ == "__main__":
    main()

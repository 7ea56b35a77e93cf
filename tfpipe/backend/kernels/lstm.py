"""Runs an LSTM over all its time steps in one kernel, where Keras runs a loop of many ops."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import tensorflow as tf
from keras import activations

from tfpipe.backend.compat import tf_kernels
from tfpipe.backend.kernels import runs_on_cpu_kernels

CHUNKS = 2  # the kernel keeps to one thread, so chunks of the batch run side by side
MOST_WEIGHTS = 2**16  # above that the products are the work, and Keras's loop does them faster


def fused_lstms() -> AbstractContextManager[None]:
    """For the LSTMs called in the block. The kernel has no second derivative."""
    return tf_kernels.lstm_computed_by(_lstm) if runs_on_cpu_kernels() else nullcontext()


def _lstm(
    inputs: tf.Tensor,
    output: tf.Tensor,
    cell: tf.Tensor,
    mask: tf.Tensor | None,
    *,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    activation: Any,
    recurrent_activation: Any,
    return_sequences: bool,
    go_backwards: bool,
    unroll: bool,
) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
    """Gives the last output, the outputs of all steps, and the last state."""
    usual = activation is activations.tanh and recurrent_activation is activations.sigmoid
    if not usual or unroll or bias is None or mask is not None or inputs.dtype != tf.float32:
        raise NotImplementedError
    if math.prod(kernel.shape) + math.prod(recurrent_kernel.shape) > MOST_WEIGHTS:
        raise NotImplementedError
    weights, biases = _reordered(tf.concat([kernel, recurrent_kernel], 0)), _reordered(bias)
    rows, inputs = tf.shape(inputs)[0], tf.reverse(inputs, [1]) if go_backwards else inputs
    chunks = zip(_split_batch(inputs), _split_batch(output), _split_batch(cell), strict=True)
    results = [_block_lstm(*chunk, weights, biases) for chunk in chunks]
    output = _joined([_last(result.h) for result in results], rows)
    cell = _joined([_last(result.cs) for result in results], rows)
    outputs = _joined([tf.transpose(result.h, [1, 0, 2]) for result in results], rows)
    outputs.set_shape([*inputs.shape[:2], output.shape[1]])
    return output, outputs if return_sequences else output[:, None], [output, cell]


def _split_batch(batch: tf.Tensor) -> list[tf.Tensor]:
    """Padded with zeros, as the kernel's gradient for a chunk without rows is uninitialized."""
    paddings = [[0, -tf.shape(batch)[0] % CHUNKS], *[[0, 0]] * (batch.shape.rank - 1)]
    padded = tf.ensure_shape(tf.pad(batch, paddings), [None, *batch.shape[1:]])
    return tf.split(padded, CHUNKS)


def _joined(chunks: list[tf.Tensor], rows: tf.Tensor) -> tf.Tensor:
    joined = tf.split(tf.concat(chunks, 0), [rows, -1])[0]
    return tf.ensure_shape(joined, [None, *chunks[0].shape[1:]])


def _block_lstm(
    inputs: tf.Tensor, output: tf.Tensor, cell: tf.Tensor, weights: tf.Tensor, biases: tf.Tensor
) -> Any:
    # BlockLSTMV2 has Keras's order of gates, but TensorFlow differentiates it as if it had not.
    no_peephole = tf.zeros(output.shape[1])
    return tf.raw_ops.BlockLSTM(
        seq_len_max=tf.shape(inputs, tf.int64)[1],
        x=tf.transpose(inputs, [1, 0, 2]),
        h_prev=output,
        cs_prev=cell,
        w=weights,
        b=biases,
        wci=no_peephole,
        wcf=no_peephole,
        wco=no_peephole,
        forget_bias=0.0,
        cell_clip=-1.0,
    )


def _reordered(weights: Any) -> tf.Tensor:
    """From Keras's order of gates to BlockLSTM's."""
    i, f, c, o = tf.split(weights, 4, -1)
    return tf.concat([i, c, f, o], -1)


def _last(steps: tf.Tensor) -> tf.Tensor:
    return tf.squeeze(tf.split(steps, [-1, 1])[1], 0)  # the gradient of `steps[-1]` is slower

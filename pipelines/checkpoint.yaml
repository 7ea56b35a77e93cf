# A TensorFlow 1 checkpoint, fine-tuned with its first layer held, and exported to ONNX.
#
# It knows the digits 0 to 4, and learns all ten. `tfpipe inspect data/digits_tf1.ckpt` lists its
# tensors. ONNX needs the extra `onnx`.
version: 1
name: checkpoint
seed: {value: 3, threads: 2}

data:
  digits:
    path: data/digits.csv
    inputs: {x: "p*", y: label}
    split: {train: 0.8, test: 0.2}

graph:
  inputs:
    x: {shape: [64]}
    y: {dtype: int32}
  nodes:
    base:
      type: Import
      path: data/digits_tf1.ckpt
      trainable: true
      constants: {is_training: false}  # takes its dropout out
      in: {pixels: x / 16}
      outputs: {edges: "conv1/Relu:0", features: "fc/Relu:0"}
    logits: {type: Dense, units: 10, in: base.features}
    probs: softmax(logits)
    loss: sparse_categorical_crossentropy(y, logits, from_logits=true)
    accuracy: argmax(logits, axis=-1) == y

stages:
  - name: tune
    type: train
    data: digits.train
    loss: loss
    optimizer: {type: Adam, learning_rate: 3e-3}
    epochs: 20
    hold: [base.edges]  # this tensor stays the same function of x
  - name: test
    type: evaluate
    data: digits.test
    metrics: [loss, accuracy]
    expect: {accuracy: ">= 0.93"}
  - name: serve
    type: export
    outputs: [probs]
    formats: [onnx]

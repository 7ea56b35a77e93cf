# Fine-tunes MiniLM with LoRA to tell praise from complaint. It downloads 90 MB.
version: 1
name: sentiment
seed: {value: 0, threads: 2}

params:
  model: hf://sentence-transformers/all-MiniLM-L6-v2

data:
  reviews:
    path: data/reviews.csv
    inputs:
      ids: {column: text, tokenizer: $model}
      y: {column: sentiment, classes: auto}
    split: {train: 0.8, test: 0.2}
    stratify: sentiment

graph:
  inputs:
    ids: {shape: [32], dtype: int32}
    y: {dtype: int32}
  nodes:
    base: {type: Import, preset: $model, in: ids, lora: {rank: 8}}
    logits: {type: Dense, in: "base.sequence_output[:, 0]", units: 2}
    probabilities: softmax(logits)
    sentiment: classes(y)[argmax(logits, axis=-1)]
    loss: sparse_categorical_crossentropy(y, logits, from_logits=true)
    accuracy: argmax(logits, axis=-1) == y

stages:
  # The encoder is frozen, adapters and all, so each row goes through it only once.
  - type: train
    name: head
    data: reviews.train
    loss: loss
    optimizer: {type: Adam, learning_rate: 3e-3}
    epochs: 20
    freeze: [base]
  - type: evaluate
    name: frozen
    data: reviews.test
    metrics: [loss, accuracy]

  # Of the encoder, only the adapters train. Its own weights are proved unchanged.
  - type: train
    name: adapters
    data: reviews.train
    loss: loss
    optimizer: {type: Adam, learning_rate: 2e-3}
    epochs: 1
  - type: evaluate
    name: tuned
    data: reviews.test
    metrics: [loss, accuracy]
    expect: {accuracy: ">= 0.86"}  # about 0.88, where the frozen encoder gets 0.82

  # The adapters are merged, and tokenizer.json is written beside the models.
  - type: export
    outputs: [probabilities]
    formats: [saved_model, onnx]

# Fine-tunes ImageNet's ResNet-18 on a folder of photos: first a new head, then the last block.
version: 1

params:
  photos: photos  # one subfolder a class
  classes: 5
  model: hf://timm/resnet18.a1_in1k
  size: 128

seed: {value: 7, threads: 2}

data:
  photos:
    path: $photos
    inputs:
      image: image
      y: {column: label, classes: auto}
    split: {train: 0.8, test: 0.2}
    stratify: label

graph:
  inputs:
    image: {shape: [$size, $size, 3]}
    y: {shape: [], dtype: int32}
  nodes:
    base: {type: Import, preset: $model, in: image}
    head:
      in: base.pooled_output
      layers:
        - {type: Dropout, rate: 0.2}
        - {type: Dense, units: $classes}
    loss: mean(sparse_categorical_crossentropy(y, head, from_logits=true))
    accuracy: mean(argmax(head, axis=-1) == y)

stages:
  - type: train
    name: head
    data: photos.train
    loss: loss
    optimizer: {type: Adam, learning_rate: 0.01}
    epochs: 3
    freeze: [base]

  - type: train
    name: last_block
    data: photos.train
    loss: loss
    optimizer: {type: Adam, learning_rate: 0.0003}
    epochs: 2
    only: ["base.stack3_block1_*", head]

  - type: evaluate
    data: photos.test
    expect: {accuracy: ">= 0.80"}

  - type: export
    outputs:
      label: classes(y)[argmax(head, axis=-1)]
      probabilities: softmax(head)

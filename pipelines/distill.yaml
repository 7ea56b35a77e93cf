# Distillation: a small student learns the digits from a teacher that is frozen.
version: 1
name: distill
params: {softness: 4.0}
seed: {value: 1217, threads: 2}

data:
  digits:
    path: data/digits.csv
    inputs: {x: "p*", y: label}
    split: {train: 0.8, test: 0.2}

graph:
  inputs:
    x: {shape: [64]}
    y: {dtype: int32}
  placeholders:
    trust: 0.0  # the teacher's fraction of the student's loss
    temperature: 1.0
  nodes:
    scaled: x / 16
    teacher:
      in: scaled
      layers:
        - {type: Dense, units: 256, activation: relu}
        - {type: Dropout, rate: 0.3}
        - {type: Dense, units: 10}
    student:
      in: scaled
      layers:
        - {type: Dense, units: 24, activation: relu}
        - {type: Dense, units: 10}
    # Softening shrinks the gradient by its square, so the loss is scaled back.
    imitation: kl_divergence(softmax(teacher / $softness), softmax(student / $softness)) * $softness ** 2
    mistakes: sparse_categorical_crossentropy(y, student, from_logits=true)
    probs: softmax(student / temperature)

stages:
  - name: teach
    type: train
    data: digits.train
    loss: sparse_categorical_crossentropy(y, teacher, from_logits=true)
    optimizer: {type: AdamW, learning_rate: 5e-3, use_ema: true}
    no_decay: ["**.bias"]
    epochs: 15
  - name: distil
    type: train
    data: digits.train
    loss: trust * imitation + (1 - trust) * mistakes
    hold: [teacher]  # no gradient and no dropout there
    feed:
      trust: {from: 0.9, to: 0.3}  # from the teacher towards the labels
    optimizer:
      type: Adam
      learning_rate: {type: CosineDecay, initial_learning_rate: 0.02}  # over the stage
    warmup: 0.05
    epochs: 20
  - name: test
    type: evaluate
    data: digits.test
    metrics:
      teacher_accuracy: argmax(teacher, axis=-1) == y
      accuracy: argmax(student, axis=-1) == y
    expect: {accuracy: ">= 0.95"}
  - name: serve  # the student alone
    type: export
    outputs: [probs]
    constants: {is_training: false, temperature: 2.0}

# T3 is computed from T1 and T2. Train T3's loss while T1 stays exactly the same function.
#
# `freeze: [T1]` would not do it: T1 also reads `scale`, which is declared elsewhere, and which T2
# shares. `hold` follows the graph, and freezes everything that T1 is computed from.
version: 1
name: hold
seed: {value: 7, threads: 2}

data:
  line:
    values:
      x: [-2, -1, 0, 1, 2]
      y: [-5, -2, 1, 4, 7]

graph:
  inputs:
    x: {}
    y: {}
  nodes:
    scale: {type: Variable, value: 0.5}
    shift: {type: Variable, value: 0.0}
    T1:
      nodes:
        a: {type: Variable, value: 2.0}
      output: a * scale * x
    T2:
      nodes:
        b: {type: Variable, value: 1.0}
      output: b * scale * x + shift
    T3: T1 + T2
    loss: square(T3 - y)

stages:
  - name: fit
    type: train
    data: line
    loss: loss
    # Weight decay moves even a variable whose gradient is zero, but not a frozen one.
    optimizer: {type: AdamW, learning_rate: 0.1, weight_decay: 1e-3}
    steps: 300
    hold: [T1]
  - name: check
    type: evaluate
    data: line
    metrics:
      loss: loss
      T1_drift: max(abs(T1 - x))  # T1 began as 2 * 0.5 * x
    expect: {loss: "< 1e-3", T1_drift: "== 0"}

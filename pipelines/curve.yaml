# Fit a decay curve by least squares, with one parameter frozen, and get standard errors.
#
# The background was measured on its own, so the fit leaves it alone. Remove `hold` to fit it too.
version: 1
name: curve
seed: {threads: 2}

data:
  decay:  # made up: 100 * exp(-0.5 * t) + 5, with some scatter
    values:
      t: [0, 1, 2, 3, 4, 5, 6, 8, 10]
      counts: [105.6, 64.9, 42.3, 26.8, 18.9, 13.0, 10.3, 6.6, 5.8]

graph:
  dtype: float64
  inputs:
    t: {}
    counts: {}
  nodes:
    amplitude: {type: Variable, value: 50.0}
    rate: {type: Variable, value: 1.0, bounds: [0, null]}
    background: {type: Variable, value: 5.0}
    curve: amplitude * exp(-rate * t) + background

stages:
  - name: fit
    type: train
    data: decay
    optimizer: LeastSquares
    residuals: curve - counts
    hold: [background]
  - name: check
    type: evaluate
    data: decay
    metrics:
      half_life: log(2) / rate
      worst_miss: max(abs(curve - counts))
    expect: {half_life: ["> 1.35", "< 1.42"], worst_miss: "< 1"}

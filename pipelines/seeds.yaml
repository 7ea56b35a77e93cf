# Every random op's numbers derive from a seed and the op's own name.
#
# Run it twice: the numbers are the same. Add, remove or reorder a node: the others keep theirs.
# Run it with `--set seed.value=2`: all change but `pinned`.
version: 1
name: seeds
seed: {value: 1, threads: 2}

graph:
  nodes:
    first: {type: Variable, shape: [4], initializer: RandomNormal}
    second: {type: Variable, shape: [4], initializer: RandomNormal}  # alike, yet not equal
    pinned: {type: Variable, shape: [4], initializer: RandomNormal, seed: 42}
    noise: random_uniform([4])

stages:
  - name: show
    type: evaluate
    metrics:
      first: first[0]
      second: second[0]
      pinned: pinned[0]
      noise: noise[0]
      gap: min(abs(first - second))
    expect: {gap: "> 0"}

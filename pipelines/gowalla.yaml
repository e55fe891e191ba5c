# The default model on Gowalla check-ins, in the split of He et al. 2020.
output: ../runs/gowalla
edges:
  visited:
    path: ../data/gowalla/train.parquet
    source: {type: user, column: user}
    target: {type: item, column: item}
split: {test: ../data/gowalla/test.parquet}

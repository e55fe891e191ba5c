# Train on one graph, and complete another that shares only its relations (Teru et al. 2020).
task: complete
output: ../runs/fb237-v1-nbfnet
edges:
  facts:
    path: ../data/fb237-v1/train.parquet
    source: {type: entity, column: head}
    relation: relation
    target: {type: entity, column: tail}
split:
  valid: ../data/fb237-v1/valid.parquet
  context: ../data/fb237-v1/unseen_train.parquet
  test: ../data/fb237-v1/unseen_test.parquet
model: nbfnet

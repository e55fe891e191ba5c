# The default model on FB15k-237. For another decoder: --set model=rescal, distmult, cp, transe or hole.
task: complete
output: ../runs/fb15k237
edges:
  facts:
    path: ../data/fb15k237/train.parquet
    source: {type: entity, column: head}
    relation: relation
    target: {type: entity, column: tail}
split: {valid: ../data/fb15k237/valid.parquet, test: ../data/fb15k237/test.parquet}

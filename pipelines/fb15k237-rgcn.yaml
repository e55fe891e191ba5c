# R-GCN with a DistMult decoder (Schlichtkrull et al. 2018) on FB15k-237.
task: complete
output: ../runs/fb15k237-rgcn
edges:
  facts:
    path: ../data/fb15k237/train.parquet
    source: {type: entity, column: head}
    relation: relation
    target: {type: entity, column: tail}
split: {valid: ../data/fb15k237/valid.parquet, test: ../data/fb15k237/test.parquet}
model: {name: rgcn, weights: block, decoder: distmult}

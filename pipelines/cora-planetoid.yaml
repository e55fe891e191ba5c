# Planetoid (Yang et al. 2016) on Cora's standard split. planetoid-inductive also labels unseen papers.
task: classify-nodes
output: ../runs/cora-planetoid
nodes:
  paper: {path: ../data/cora/nodes.parquet, features: {words: tags}, label: label, split: split}
edges:
  cites:
    path: ../data/cora/edges.parquet
    source: {type: paper, column: src}
    target: {type: paper, column: dst}
model: planetoid

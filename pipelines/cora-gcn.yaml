# GCN (Kipf and Welling 2017) on Cora's standard split.
task: classify-nodes
output: ../runs/cora-gcn
nodes:
  paper: {path: ../data/cora/nodes.parquet, features: {words: tags}, label: label, split: split}
edges:
  cites:
    path: ../data/cora/edges.parquet
    source: {type: paper, column: src}
    target: {type: paper, column: dst}
model: gcn

# ChebNet (Defferrard et al. 2016) on Cora's standard split: two convolutions of two hops each.
task: classify-nodes
output: ../runs/cora-chebnet
nodes:
  paper: {path: ../data/cora/nodes.parquet, features: {words: tags}, label: label, split: split}
edges:
  cites:
    path: ../data/cora/edges.parquet
    source: {type: paper, column: src}
    target: {type: paper, column: dst}
model: {name: chebnet, options: {order: 2}}

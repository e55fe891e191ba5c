# A spectral network (Bruna et al. 2014) on Cora's standard split.
task: classify-nodes
output: ../runs/cora-spectral
nodes:
  paper: {path: ../data/cora/nodes.parquet, features: {words: tags}, label: label, split: split}
edges:
  cites:
    path: ../data/cora/edges.parquet
    source: {type: paper, column: src}
    target: {type: paper, column: dst}
model: {name: spectral, options: {eigenvectors: 256}}

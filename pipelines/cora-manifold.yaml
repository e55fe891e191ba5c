# Laplacian eigenmaps of Cora. For the others: --set model.name=pca, or mds, isomap or lle.
task: embed
output: ../runs/cora-manifold
edges:
  cites:
    path: ../data/cora/edges.parquet
    source: {type: paper, column: src}
    target: {type: paper, column: dst}
split: {valid: 0, test: 0}  # train once, on every edge; remove this line to measure how well it predicts edges
model: {name: laplacian, dim: 64}

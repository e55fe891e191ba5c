# DeepWalk (Perozzi et al. 2014) on BlogCatalog.
task: embed
output: ../runs/blogcatalog-deepwalk
edges:
  follows:
    path: ../data/blogcatalog/edges.parquet
    source: {type: blogger, column: src}
    target: {type: blogger, column: dst}
split: {valid: 0, test: 0}  # train once, on every edge; remove this line to measure how well it predicts edges
model: deepwalk

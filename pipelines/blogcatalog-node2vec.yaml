# node2vec (Grover and Leskovec 2016) on BlogCatalog, with the paper's p and q.
task: embed
output: ../runs/blogcatalog-node2vec
edges:
  follows:
    path: ../data/blogcatalog/edges.parquet
    source: {type: blogger, column: src}
    target: {type: blogger, column: dst}
split: {valid: 0, test: 0}  # train once, on every edge; remove this line to measure how well it predicts edges
model: {name: node2vec, options: {p: 0.25, q: 0.25}}

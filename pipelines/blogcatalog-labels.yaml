# Several labels a node: BlogCatalog's 39 groups, from the edges alone, with half of the bloggers labelled.
task: classify-nodes
output: ../runs/blogcatalog-labels
nodes:
  blogger: {path: ../data/blogcatalog/nodes.parquet, label: labels}  # a list column; in a CSV, set label_separator
edges:
  follows:
    path: ../data/blogcatalog/edges.parquet
    source: {type: blogger, column: src}
    target: {type: blogger, column: dst}
split: {valid: 0.05, test: 0.5}
model: planetoid  # with no features, it learns from the walks what the labels alone cannot teach

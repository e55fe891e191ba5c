# The default for whole graphs, GIN (Xu et al. 2019), on PROTEINS in ten folds.
task: classify-graphs
output: ../runs/proteins-gin
nodes:
  element: {path: ../data/proteins/nodes.parquet, features: {tag: category}}
  protein: {path: ../data/proteins/graphs.parquet, id: graph, label: label, split: fold}
edges:
  near:
    path: ../data/proteins/edges.parquet
    source: {type: element, column: src}
    target: {type: element, column: dst}
  part_of:  # which graph each node is in
    path: ../data/proteins/nodes.parquet
    source: {type: element, column: id}
    target: {type: protein, column: graph}
split: {folds: 10}

# An MPNN (Gilmer et al. 2017) on MUTAG in ten folds. Give `bond` some `features`, and its messages use them.
task: classify-graphs
output: ../runs/mutag-mpnn
nodes:
  atom: {path: ../data/mutag/nodes.parquet, features: {tag: category}}
  molecule: {path: ../data/mutag/graphs.parquet, id: graph, label: label, split: fold}
edges:
  bond:
    path: ../data/mutag/edges.parquet
    source: {type: atom, column: src}
    target: {type: atom, column: dst}
  part_of:  # which graph each node is in
    path: ../data/mutag/nodes.parquet
    source: {type: atom, column: id}
    target: {type: molecule, column: graph}
split: {folds: 10}
model: {name: mpnn, readout: sum}

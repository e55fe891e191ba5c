# Supervised GraphSAGE (Hamilton et al. 2017) on Cora's standard split.
task: classify-nodes
output: ../runs/cora-graphsage
nodes:
  paper:
    path: ../data/cora/nodes.parquet
    id: id
    features: {words: tags}
    label: label
    split: split
edges:
  cites:
    path: ../data/cora/edges.parquet
    source: {type: paper, column: src}
    target: {type: paper, column: dst}
model: {name: graphsage, aggregator: gcn, hidden: 256, fanouts: [25, 10], dropout: 0.5}
train: {learning_rate: 0.01, table_learning_rate: 0.3, weight_decay: 0.01}

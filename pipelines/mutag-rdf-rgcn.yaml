# Entity classification with R-GCN (Schlichtkrull et al. 2018): which molecules are mutagenic?
task: classify-nodes
output: ../runs/mutag-rdf-rgcn
nodes:
  entity: {path: ../data/mutag-rdf/labels.parquet, id: id, label: label, split: split}
edges:
  facts:
    path: ../data/mutag-rdf/triples.parquet
    source: {type: entity, column: head}
    relation: relation
    target: {type: entity, column: tail}
# The paper's sizes. Only hubs, such as the classes of atoms, learn an id: the rest would memorise the 272 labels.
# The first fanout takes all of a molecule's facts. Chosen by cross-validation on the train labels.
model: {name: rgcn, hidden: 16, bases: 30, fanouts: [512, 8], min_degree: 250}
train: {steps: 100, learning_rate: 0.01, table_learning_rate: 1.0, weight_decay: 0.0005}

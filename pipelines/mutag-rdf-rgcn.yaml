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
# The paper's sizes and rates. The first fanout takes all of a molecule's facts, since its rare ones matter most.
model: {name: rgcn, hidden: 16, bases: 30, fanouts: [512, 4]}
train: {steps: 24, learning_rate: 0.01, weight_decay: 0.0005}

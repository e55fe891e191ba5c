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
model: rgcn

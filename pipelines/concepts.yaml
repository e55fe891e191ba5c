# A knowledge graph for snli-kes.yaml, with a vector for each concept.
task: complete
output: ../runs/concepts
edges:
  fact:
    path: ../data/*net/edges.parquet   # ConceptNet and WordNet
    source: {type: concept, column: head}
    relation: relation
    target: {type: concept, column: tail}
split: {valid: 0, test: 0}
model: {name: complex, dim: 64}
train: {epochs: 2, negatives: 512}
index: none

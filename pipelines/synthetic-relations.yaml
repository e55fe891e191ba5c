# Relation extraction on synthetic data in which only the tree tells how two words are related.
# First: python pipelines/synthetic_text.py runs/synthetic-text
task: extract-relations
output: ../runs/synthetic-relations
text:
  path: ../runs/synthetic-text/relations/train.conllu
  features: [form]
  sequence_layers: 1
split:
  valid: ../runs/synthetic-text/relations/valid.conllu
  test: ../runs/synthetic-text/relations/test.conllu
model: {name: bilstm, hidden: 64, dim: 64, dropout: 0, edge_dropout: 0}
train: {epochs: 2}

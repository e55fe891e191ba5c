# Translation with a GCN encoder (Bastings et al. 2017), on synthetic data that only the graph can put in order.
# First: python pipelines/synthetic_text.py runs/synthetic-text
task: translate
output: ../runs/synthetic-reordering
text:
  path: ../runs/synthetic-text/reordering/train.conllu
  graphs: [enhanced]
  features: [form]
  sequence_layers: 1
split:
  valid: ../runs/synthetic-text/reordering/valid.conllu
  test: ../runs/synthetic-text/reordering/test.conllu
model: {name: bilstm, hidden: 64, dim: 128, dropout: 0, edge_dropout: 0}
train: {epochs: 4, batch_size: 64, learning_rate: 0.003}

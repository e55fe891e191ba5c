# KES (Kapanipathi et al. 2020): frozen DistilBERT with match-LSTM, beside an R-GCN on each pair's subgraph.
task: entail
output: ../runs/snli-kes
text:
  path: ../data/snli/train.parquet
  knowledge: concepts.yaml   # runs first, unless it is up to date; null leaves the text model alone
  threshold: 0.2
  encoder: distilbert/distilbert-base-uncased
  encoder_layers: 5
  features: []
split: {valid: ../data/snli/valid.parquet, test: ../data/snli/test.parquet}
model: {name: bert, dim: 128, dropout: 0.1}
train: {epochs: 3}

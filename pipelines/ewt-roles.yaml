# Dependency-based semantic roles with a syntactic GCN over a BiLSTM (Marcheggiani and Titov 2017).
task: label-roles
output: ../runs/ewt-roles
text:
  path: ../data/up-english-ewt/train.conllu.gz
  skip: propbank           # these sentences were not annotated
  graphs: [dependencies]   # [] leaves the BiLSTM alone
split: {valid: ../data/up-english-ewt/dev.conllu.gz, test: ../data/up-english-ewt/test.conllu.gz}
model: bilstm
train: {epochs: 4}

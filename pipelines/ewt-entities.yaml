# Named entities with a syntactic GCN over a BiLSTM and frozen DistilBERT.
task: tag
output: ../runs/ewt-entities
text:
  path: ../data/uner-english-ewt/train.iob2.gz
  syntax: ../data/up-english-ewt/*.conllu.gz   # the same sentences, by sent_id
  unparsed: keep
  encoder: distilbert/distilbert-base-uncased
  features: [upos, xpos, shape]
  layers: 1
  sequence_layers: 1
split: {valid: ../data/uner-english-ewt/dev.iob2.gz, test: ../data/uner-english-ewt/test.iob2.gz}
model: bilstm
train: {epochs: 5}

# PinSage (Ying et al. 2018), on MovieLens: neighbourhoods from random walks, importance pooling,
# item-to-item pairs, a max-margin loss over shared negatives, hard negatives on a curriculum, and warm-up.
output: ../runs/pinsage
nodes:
  item:
    path: ../data/movielens-small/movies.csv
    id: movieId
    features: {title: text, genres: tags}
    keep: [title, genres]
edges:
  rated:
    path: ../data/movielens-small/ratings.csv
    source: {type: user, column: userId}
    target: {type: item, column: movieId}
    time: timestamp
model: {name: pinsage, fanouts: [10, 5]}
samplers:
  traverse: item-pairs
  neighbours: walks
  walks: {count: 20, length: 2, restart: 0.5}
  negatives: uniform
train: {loss: margin, margin: 0.2, negatives: 500, hard_negatives: 3, hard_ranks: [50, 150], warmup: 0.05}

# AliGraph's three samplers (Zhu et al. 2019), on MovieLens with two relations and attributes on nodes
# and edges. Name `package.module:Class` in place of any sampler to use your own.
output: ../runs/aligraph
nodes:
  item:
    path: ../data/movielens-small/movies.csv
    id: movieId
    features: {title: text, genres: tags}
    keep: [title, genres]
edges:
  liked:
    path: ../data/movielens-small/ratings.csv
    source: {type: user, column: userId}
    target: {type: item, column: movieId}
    time: timestamp
    where: rating >= 3
    features: {rating: number}
  disliked:
    path: ../data/movielens-small/ratings.csv
    source: {type: user, column: userId}
    target: {type: item, column: movieId}
    time: timestamp
    where: rating < 3
predict: liked
model: {name: graphsage, aggregator: gcn, fanouts: [10, 5]}
samplers: {traverse: edges, neighbours: uniform, negatives: in-batch}

# Unsupervised GraphSAGE (Hamilton et al. 2017) as a recommender, on MovieLens.
output: ../runs/graphsage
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
model: {name: graphsage, aggregator: mean, fanouts: [10, 5]}

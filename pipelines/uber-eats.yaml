# Uber Eats's recipe (Jain et al. 2019), on MovieLens: GraphSAGE with a projection for each node type,
# aggregation weighted by edges, and a second hinge that ranks a user's strong edges above weak ones.
output: ../runs/uber-eats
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
    weight: rating
model: {name: graphsage, aggregator: mean, fanouts: [10, 5]}
samplers: {neighbours: weighted}
train: {loss: margin, margin: 0.2, weak_margin: 0.02}

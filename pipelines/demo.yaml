# The demo: real MovieLens ratings on two Ray workers. `make demo` writes the two tables and runs this.
output: ../runs/demo
nodes:
  item:
    path: ../runs/demo-data/movies.csv
    id: movieId
    features: {title: text, genres: {kind: tags, separator: "|"}, year: number}
    keep: [title, year, genres]
edges:
  rated:
    path: ../runs/demo-data/ratings.csv
    source: {type: user, column: userId}
    target: {type: item, column: movieId}
    weight: rating
split: {by: random}
train: {workers: 2, epochs: 80}

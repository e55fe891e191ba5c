"""Embeddings that come from factorising a matrix of the graph, through SciPy and scikit-learn."""

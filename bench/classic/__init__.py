"""The classic graph models: their quality, and the walks' speed beside gensim and PecanPy."""

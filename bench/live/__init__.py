"""Updates, filters and the server, on a model with a million items."""

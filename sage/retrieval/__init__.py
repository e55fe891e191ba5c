"""Nearest-neighbour search and re-ranking."""

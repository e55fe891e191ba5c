"""Interchange with DGL."""

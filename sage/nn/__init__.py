"""Layers, encoders and losses."""

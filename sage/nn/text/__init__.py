"""Encoders and decoders for text."""

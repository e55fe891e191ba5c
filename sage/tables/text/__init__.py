"""Sentences and pairs of them, from users' files."""

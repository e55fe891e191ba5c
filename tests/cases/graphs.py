"""Recommendation, embedding and classification."""

CASES = {}

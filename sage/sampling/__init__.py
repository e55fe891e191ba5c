"""Traverse, neighbourhood and negative samplers."""

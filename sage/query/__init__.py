"""A published model and what can be asked of it."""

"""Numba and Triton functions on arrays. They check no bounds: callers do."""

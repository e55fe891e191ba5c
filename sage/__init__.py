"""Sampled training on large graphs: tables in, embeddings and recommendations out."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# Idle OpenMP and BLAS threads would otherwise spin on the cores that Sage's own threads need.
os.environ.setdefault("GOMP_SPINCOUNT", "20000")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")

if TYPE_CHECKING:
    from sage.api import load, run
    from sage.core.blocks import Batch, Block
    from sage.core.errors import SageError
    from sage.core.job import Job
    from sage.nn.encoder import Encoder, Shape
    from sage.nn.passing import MessagePassing
    from sage.query.graphs import Graph, NeighborSampler
    from sage.query.model import Model

__version__ = "0.2.0"
__all__ = [
    "Batch",
    "Block",
    "Encoder",
    "Graph",
    "Job",
    "MessagePassing",
    "Model",
    "NeighborSampler",
    "SageError",
    "Shape",
    "load",
    "run",
]

_HOMES = {
    "sage.api": ("load", "run"),
    "sage.core.blocks": ("Batch", "Block"),
    "sage.core.errors": ("SageError",),
    "sage.core.job": ("Job",),
    "sage.nn.encoder": ("Encoder", "Shape"),
    "sage.nn.passing": ("MessagePassing",),
    "sage.query.graphs": ("Graph", "NeighborSampler"),
    "sage.query.model": ("Model",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'sage' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""Spectral networks (Bruna et al. 2014)."""

from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from sage.core.blocks import Block
from sage.core.job import Job
from sage.core.sections import Section
from sage.nn.convolutions import REGULARISED
from sage.nn.encoder import Shape
from sage.nn.fused import linear
from sage.nn.graphsage import glorot
from sage.nn.options import read_options
from sage.nn.passing import MessagePassing


class SpectralOptions(Section):
    eigenvectors: PositiveInt = 256
    knots: int = Field(default=3, ge=2)


class Spectral(MessagePassing):
    """Filters on the Laplacian's lowest eigenvectors V, smooth in the frequency: a linear spline with a few knots.

        out = sum(V diag(spline[:, q]) V' h Wq for q in range(knots)) + h W + b

    The last term passes what the truncated basis leaves out. Every node reaches every other, so nothing is sampled.
    """

    defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {
        "classify-nodes": REGULARISED | {"model": {"dropout": 0.5, "hidden": 64}}
    }
    tasks = ("classify-nodes",)
    reads, reads_degrees = "everyone", False
    inductive, instead = False, "chebnet"
    most_nodes, larger = 50_000, "chebnet"
    basis: Tensor
    spline: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        options, widths = read_options(SpectralOptions, shape.options), list(pairwise(shape.widths))
        count = min(options.eigenvectors, shape.nodes)
        self.register_buffer("basis", torch.zeros(shape.nodes, count))
        self.register_buffer("spline", torch.zeros(count, options.knots))
        self.filters = nn.ModuleList(nn.Linear(options.knots * a, b, bias=False) for a, b in widths)
        self.rest = nn.ModuleList(glorot(*pair) for pair in widths)

    @classmethod
    def check(cls, job: Job) -> None:
        read_options(SpectralOptions, job.model.options)

    def observe(self, matrix: Any, seed: int) -> None:
        from sage.manifold.spectra import laplacian_basis

        frequencies, vectors = laplacian_basis(matrix, len(self.spline), seed)
        knots = self.spline.shape[1]
        places = frequencies * (knots - 1) / max(frequencies.max(), 1e-9)
        self.basis[:, : len(places)] = torch.from_numpy(vectors)
        self.spline[: len(places)] = torch.from_numpy(np.maximum(1 - abs(places[:, None] - np.arange(knots)), 0))

    def aggregate(self, depth: int, messages: Tensor, block: Block) -> Tensor:
        basis = self.basis[block.src_nodes]
        spectrum = self.spline[:, :, None] * (basis.T @ messages)[:, None]
        return torch.as_tensor(basis[: block.num_dst] @ self.filters[depth](spectrum.flatten(1)))

    def update(self, depth: int, own: Tensor, pooled: Tensor, block: Block) -> Tensor:
        return self.activate(depth, pooled + linear(own, self.rest[depth]))

"""The learned side of a decoder, and the model that is a decoder alone."""

from typing import Any

import torch
from torch import Tensor, nn

from sage.core.decoders import DECODERS, Maths
from sage.nn.answers import cross_entropy
from sage.nn.lookup import Lookup
from sage.nn.ops import take
from sage.nn.relational import relational_sum


class _Torch(Maths):
    xp = property(lambda _: torch)  # a module cannot be copied with the network

    def complex(self, values: Tensor) -> Tensor:
        return torch.view_as_complex(values.contiguous().unflatten(1, (-1, 2)))

    def real(self, values: Tensor) -> Tensor:
        return torch.view_as_real(values).flatten(1)

    def rows(self, table: Tensor, codes: Tensor) -> Tensor:
        return take(table, codes)

    def transformed(self, values: Tensor, matrices: Tensor, codes: Tensor) -> Tensor:
        each = torch.arange(len(codes) + 1, device=codes.device)
        return relational_sum(values, matrices, each, each[:-1], codes)


class _Cubes(torch.autograd.Function):
    """The sum of weights[r] * squares[r, c] ** 1.5, whose slope at zero autograd would not find."""

    @staticmethod
    def forward(context: Any, squares: Tensor, weights: Tensor) -> Tensor:
        context.sizes = squares.sqrt().mul_(weights[:, None])
        return context.sizes.flatten() @ squares.flatten()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.sizes * (1.5 * gradient), None


class Relations(nn.Module):
    """A decoder with its weights for each relation code."""

    def __init__(self, name: str, dim: int, codes: int) -> None:
        super().__init__()
        self.name, self.dim = name, dim
        self.weight = nn.Parameter(torch.randn(codes, *self.decoder.relation_shape) * self.decoder.spread)

    @property
    def decoder(self) -> Any:
        return DECODERS[self.name](self.dim, _Torch())

    def forward(self, askers: Tensor, codes: Tensor) -> Tensor:
        queries: Tensor = self.decoder.queries(askers, self.weight, codes)
        return queries

    def relation_loss(self, askers: Tensor, answers: Tensor, codes: Tensor, weights: Tensor) -> Tensor | float:
        """The cross-entropy of telling each fact's relation from its two ends (Chen et al. 2021)."""
        if (pairs := self.decoder.pairs(askers, answers)) is None:
            return 0.0
        return cross_entropy(pairs, self.weight, codes, weights.new_zeros(len(self.weight)), weights)

    def penalty(self, askers: Tensor, queries: Tensor, codes: Tensor, weights: Tensor) -> Tensor:
        """N3 (Lacroix et al. 2018). Every asker is also an answer, and a matrix is judged by what it gives."""
        squares = self.decoder.squares
        entities: Tensor = _Cubes.apply(squares(askers), 2 * weights)
        if self.weight.dim() == 3:
            return entities + _Cubes.apply(squares(queries), weights)
        return entities + _Cubes.apply(squares(self.weight), codes.bincount(weights, len(self.weight)).float())


class Posterior(nn.Module):
    """Makes an entity's vector the mean of a Gaussian, as in Kipf and Welling's variational autoencoder."""

    PRIOR = 0.25  # the standard deviation of each column

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.log_spread = nn.Linear(dim, dim)
        nn.init.zeros_(self.log_spread.weight)
        nn.init.constant_(self.log_spread.bias, -2.0)

    def forward(self, means: Tensor) -> tuple[Tensor, Tensor]:
        """A draw for each entity, and the divergence of its Gaussian from the prior."""
        logs = self.log_spread(means).clamp_max(2.0)  # of the spread, over the prior's
        spread = logs.exp()
        divergence = 0.5 * (spread.square() + (means / self.PRIOR).square() - 1) - logs
        return means + self.PRIOR * spread * torch.randn_like(means), divergence.sum(1)


class DecoderAlone(Lookup):
    """No encoder: an entity's vector is its id's row, plus its features', and the model's name is its decoder."""

    tasks = ("complete",)
    reads_inputs = "sum"  # type: ignore[assignment]
    instead = "rgcn"

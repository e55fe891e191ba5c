"""How each decoder scores a fact, written once for torch and for NumPy.

A fact is asked from either end, and each direction of a relation has weights of its own. Every score is an inner
product, query(asker, relation) . candidate(answer), so one matrix product or one index serves all answers.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from sage.core.blocks import Array


class Maths:
    """The operations in which NumPy and torch differ. `xp` has those in which they do not."""

    xp: Any = np

    def complex(self, values: Array) -> Array:
        return np.ascontiguousarray(values).view(np.complex64)

    def real(self, values: Array) -> Array:
        return values.view(np.float32)

    def rows(self, table: Array, codes: Array) -> Array:
        return table[codes]

    def transformed(self, values: Array, matrices: Array, codes: Array) -> Array:
        out = np.empty_like(values)
        for code in np.unique(codes):
            out[codes == code] = values[codes == code] @ matrices[code]
        return out


class Decoder(ABC):
    """Entities are rows of `dim` numbers. `weights` has an entry for each relation code."""

    # The standard deviation that a relation's weights start with.
    spread = 0.1

    def __init__(self, dim: int, maths: Maths) -> None:
        self.dim, self.maths, self.xp = dim, maths, maths.xp

    @property
    def relation_shape(self) -> tuple[int, ...]:
        return (self.dim,)

    @abstractmethod
    def queries(self, askers: Array, weights: Array, codes: Array) -> Array: ...

    def candidates(self, entities: Array) -> Array:
        """Their first `dim` columns are the entities."""
        return entities

    def pairs(self, askers: Array, answers: Array) -> Array | None:
        """Where the score is linear in a relation's weights: what they are multiplied by."""
        return None

    def squares(self, values: Array) -> Array:
        """The squared size of each component, for the N3 penalty."""
        return values * values


class DistMult(Decoder):
    """sum(h * r * t) (Yang et al. 2015)"""

    def queries(self, askers: Array, weights: Array, codes: Array) -> Array:
        return askers * self.maths.rows(weights, codes)

    def pairs(self, askers: Array, answers: Array) -> Array:
        return askers * answers


class Cp(Decoder):
    """sum(h_asks * r * t_answers): an entity's first half asks and its second answers (Lacroix et al. 2018)."""

    @property
    def relation_shape(self) -> tuple[int, ...]:
        return (self.dim // 2,)

    def queries(self, askers: Array, weights: Array, codes: Array) -> Array:
        asked = askers[:, : self.dim // 2] * self.maths.rows(weights, codes)
        return self.xp.concatenate([self.xp.zeros_like(asked), asked], axis=1)

    def pairs(self, askers: Array, answers: Array) -> Array:
        return askers[:, : self.dim // 2] * answers[:, self.dim // 2 :]


class ComplEx(Decoder):
    """Re sum(h * r * conj(t)), with each two columns as one complex number (Trouillon et al. 2016)."""

    def queries(self, askers: Array, weights: Array, codes: Array) -> Array:
        return self.maths.real(self.maths.complex(askers) * self.maths.complex(self.maths.rows(weights, codes)))

    def pairs(self, askers: Array, answers: Array) -> Array:
        return self.maths.real(self.maths.complex(askers).conj() * self.maths.complex(answers))

    def squares(self, values: Array) -> Array:
        squares = values * values
        return squares[:, ::2] + squares[:, 1::2]


class HolE(Decoder):
    """r . (h correlated with t) / sqrt(dim), by Fourier transforms (Nickel et al. 2016)."""

    def _spectrum(self, values: Array) -> Array:
        return self.xp.fft.rfft(values, norm="ortho")

    def _signal(self, spectrum: Array) -> Array:
        return self.xp.fft.irfft(spectrum, self.dim, norm="ortho")

    def queries(self, askers: Array, weights: Array, codes: Array) -> Array:
        return self._signal(self._spectrum(askers) * self._spectrum(self.maths.rows(weights, codes)))

    def pairs(self, askers: Array, answers: Array) -> Array:
        return self._signal(self._spectrum(askers).conj() * self._spectrum(answers))


class TransE(Decoder):
    """-|h + r - t|^2 (Bordes et al. 2013). Two more columns carry the squared lengths."""

    spread = 0.01

    def queries(self, askers: Array, weights: Array, codes: Array) -> Array:
        moved = askers + self.maths.rows(weights, codes)
        lengths = (moved * moved).sum(1)[:, None]
        return self.xp.concatenate([2 * moved, -self.xp.ones_like(lengths), -lengths], axis=1)

    def candidates(self, entities: Array) -> Array:
        lengths = (entities * entities).sum(1)[:, None]
        return self.xp.concatenate([entities, lengths, self.xp.ones_like(lengths)], axis=1)


class Rescal(Decoder):
    """h W t, with a matrix W for each relation (Nickel et al. 2011)."""

    spread = 0.02

    @property
    def relation_shape(self) -> tuple[int, ...]:
        return self.dim, self.dim

    def queries(self, askers: Array, weights: Array, codes: Array) -> Array:
        return self.maths.transformed(askers, weights, codes)


DECODERS: dict[str, type[Decoder]] = {
    "rescal": Rescal,
    "distmult": DistMult,
    "cp": Cp,
    "transe": TransE,
    "hole": HolE,
    "complex": ComplEx,
}

"""Learned rows for ids and tokens. They stand outside DDP, and a step changes only those it read."""

import numpy as np
import torch
from torch import Tensor

from sage.core.memory import large
from sage.core.seeds import mix
from sage.core.threads import parallel_ranges
from sage.kernels import host
from sage.kernels.rows import adagrad_rows
from sage.nn.compute import array, on_host
from sage.nn.ops import scatter, take


def summed_by_row(parts: list[tuple[Tensor, Tensor]], scale: float = 1.0) -> tuple[Tensor, Tensor]:
    """One (rows, gradients) from several. A single part is taken as it is."""
    if len(parts) == 1:
        return parts[0]
    rows, gradient = (torch.cat(tensors) for tensors in zip(*parts, strict=True))
    distinct, places = rows.unique(return_inverse=True)
    offsets, scales = torch.arange(len(rows) + 1, device=rows.device), gradient.new_full((len(rows),), scale)
    return distinct, scatter(gradient, offsets, places.int(), scales, len(distinct)) if len(rows) else gradient


class RowTable:
    """Trained by Adagrad with one accumulator a row, which also tells which rows were ever trained."""

    def __init__(self, values: Tensor, squares: Tensor) -> None:
        self.values, self.squares = values, squares
        self.pulled: list[tuple[Tensor, Tensor]] = []

    @classmethod
    def zeros(cls, rows: int, width: int) -> RowTable:
        return cls(torch.from_numpy(large((rows, width), np.float32, share=1 / 2)), torch.zeros(rows))

    @classmethod
    def random(cls, keys: np.ndarray, width: int, length: float, seed: int) -> RowTable:
        """Rows of about this length. Each depends only on its key, not on where it lies."""
        values = (table := cls.zeros(len(keys), width)).values.numpy()
        columns = mix(np.arange(-(-width // 4), dtype=np.uint64) + np.uint64(seed))

        def fill(start: int, stop: int) -> None:
            noise = mix(keys[start:stop, None] ^ columns).view(np.int16)[:, :width]
            np.multiply(noise, np.float32(length * (3 / width) ** 0.5 / 2**15), out=values[start:stop])

        parallel_ranges(fill, len(keys), 4096)
        return table

    def to(self, device: torch.device) -> None:
        self.values, self.squares = self.values.to(device), self.squares.to(device)

    def read(self, rows: Tensor) -> Tensor:
        return take(self.values, rows)

    def read_squares(self, rows: Tensor) -> Tensor:
        return self.squares[rows]

    def pull(self, rows: Tensor) -> Tensor:
        """In training, a leaf whose gradient is pushed later. Otherwise untrained rows read as zero."""
        values = self.read(rows)
        if torch.is_grad_enabled():
            self.pulled.append((rows, values.requires_grad_()))
        else:
            values *= (self.read_squares(rows) != 0)[:, None]
        return values

    def take_gradients(self) -> tuple[Tensor, Tensor]:
        """The distinct rows that this step pulled, and their gradients."""
        parts = [(rows, values.grad) for rows, values in self.pulled if values.grad is not None]
        self.pulled.clear()
        return summed_by_row(parts or [(self.values.new_empty(0, dtype=torch.int32), self.values[:0])])

    def push(self, rows: Tensor, gradient: Tensor, learning_rate: float, weight_decay: float = 0.0) -> None:
        """`rows` has no repeats. Only they decay."""
        if not on_host(self.values):
            if weight_decay:
                gradient = gradient.add(take(self.values, rows), alpha=weight_decay)
            self.squares[rows] += gradient.square().sum(1)
            self.values[rows] -= gradient * (learning_rate * (self.squares[rows, None] + 1e-20).rsqrt())
            return
        state, changed, steps = (self.values.numpy(), self.squares.numpy()), array(rows), array(gradient)

        def update(start: int, stop: int) -> None:
            adagrad_rows(*state, changed[start:stop], steps[start:stop], learning_rate, np.float32(weight_decay))

        parallel_ranges(update, len(changed), host.piece_rows(1, 1, steps.shape[1]))

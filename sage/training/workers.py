"""What training workers say to each other. With one worker, nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class Workers:
    rank: int = 0
    count: int = 1

    @classmethod
    def current(cls) -> Workers:
        if distributed.is_available() and distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        return cls()

    def total(self, value: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(value)
        return value

    def by_first[Value](self, function: Callable[[], Value]) -> Value:
        """The first worker calls it while the others wait, and all get its result."""
        box: list[Any] = [function() if self.rank == 0 else None]
        if self.count > 1:
            distributed.broadcast_object_list(box)
        result: Value = box[0]
        return result

    def _each(self, values: Tensor, sizes: list[int]) -> list[Tensor]:
        padded = values.new_zeros((max(sizes), *values.shape[1:]))
        padded[: len(values)] = values
        parts = [torch.empty_like(padded) for _ in sizes]
        distributed.all_gather(parts, padded)
        return [part[:size] for part, size in zip(parts, sizes, strict=True)]

    def gathered(self, rows: Tensor, gradient: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Every worker's rows and their gradients."""
        if self.count == 1:
            return [(rows, gradient)]
        sizes = torch.zeros(self.count, dtype=torch.int64, device=rows.device)
        sizes[self.rank] = len(rows)
        counts = self.total(sizes).tolist()
        return list(zip(self._each(rows.long(), counts), self._each(gradient, counts), strict=True))

"""What training workers say to each other. With one worker, nothing."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed

from sage.nn.ops import scatter
from sage.nn.tables import RowTable


@dataclass(frozen=True)
class Workers:
    rank: int = 0
    count: int = 1

    @classmethod
    def current(cls) -> "Workers":
        if distributed.is_available() and distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        return cls()

    def from_first(self, value: Any) -> Any:
        box = [value]
        if self.count > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def total(self, value: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(value)
        return value

    def _joined(self, values: Tensor, sizes: list[int]) -> Tensor:
        padded = values.new_zeros((max(sizes), *values.shape[1:]))
        padded[: len(values)] = values
        parts = [torch.empty_like(padded) for _ in sizes]
        distributed.all_gather(parts, padded)
        return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])

    def push_gradients(self, table: RowTable, learning_rate: float, weight_decay: float = 0.0) -> None:
        """Apply every worker's row gradients to this worker's copy of the table."""
        pulled = [(rows, values.grad) for rows, values in table.pulled if values.grad is not None]
        table.pulled.clear()
        if len(pulled) == 1 and self.count == 1:
            table.push(*pulled[0], learning_rate, weight_decay)
            return
        rows = torch.cat([table.values.new_empty(0, dtype=torch.int32), *(rows for rows, _ in pulled)])
        gradient = torch.cat([table.values[:0], *(gradient for _, gradient in pulled)])
        if self.count > 1:
            sizes = torch.zeros(self.count, dtype=torch.int64, device=rows.device)
            sizes[self.rank] = len(rows)
            counts = self.total(sizes).tolist()
            rows, gradient = self._joined(rows.long(), counts), self._joined(gradient, counts) / self.count
        if len(rows):
            distinct, places = rows.unique(return_inverse=True)
            offsets = torch.arange(len(rows) + 1, device=rows.device)
            summed = scatter(gradient, offsets, places.int(), None, len(distinct))
            table.push(distinct.int() if len(table.values) < 2**31 else distinct, summed, learning_rate, weight_decay)

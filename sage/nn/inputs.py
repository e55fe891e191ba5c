"""A node's input: its id's row, plus its tokens' rows, plus a projection of its dense features."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sage.core.blocks import Array
from sage.nn.fused import linear
from sage.nn.ops import gather_sum, scatter, take
from sage.nn.tables import RowTable


@dataclass(frozen=True)
class InputGroup:
    """The nodes of one type, or edges of one relation, in a batch. `rows` is None if they are all of it.

    `tokens` lists the distinct tokens; `bags` is (offsets, rows of `tokens`, weights).
    """

    name: str
    rows: Array | None
    ids: Array | None = None
    id_scales: Array | None = None
    tokens: Array | None = None
    bags: list[Array] | None = None
    dense: Array | None = None


@dataclass(frozen=True)
class InputBatch:
    count: int
    groups: list[InputGroup]


class _Place(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, rows: Tensor, count: int) -> Tensor:
        context.rows = rows
        return scatter(values, torch.arange(len(rows) + 1, device=rows.device), rows, None, count)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return take(gradient, context.rows), None, None


class Inputs(nn.Module):
    """Each group has a projection of its own, and tables called `ids/<name>` and `tokens/<name>`.

    With `apart`, an input is twice as wide: [the id's row | the features']. `constant` is added to every input.
    """

    def __init__(
        self, width: int, dense_widths: dict[str, int], tables: dict[str, RowTable], apart: bool = False
    ) -> None:
        super().__init__()
        self.width, self.tables, self.apart = width, tables, apart
        self.constant: Tensor | None = None
        self.names = [name for name, columns in dense_widths.items() if columns]
        self.projections = nn.ModuleList(nn.Linear(dense_widths[name], width) for name in self.names)
        for name, values in self.projections.named_parameters():
            # As short as a table's rows, or one idle number would swamp the ids and tokens.
            nn.init.normal_(values, std=0.1 / values.numel() ** 0.5 * name.endswith("weight"))

    def forward(self, batch: InputBatch, device: torch.device) -> Tensor:
        total = None
        for group in batch.groups:
            values = self._group(group)
            values = values if group.rows is None else _Place.apply(values, group.rows, batch.count)
            total = values if total is None else total + values
        total = torch.zeros((batch.count, self.width * (1 + self.apart)), device=device) if total is None else total
        return total if self.constant is None else total + self.constant

    def _group(self, group: InputGroup) -> Tensor:
        terms = []
        if group.ids is not None:
            rows = self.tables[f"ids/{group.name}"].pull(group.ids)
            terms.append(rows if group.id_scales is None or self.apart else rows * group.id_scales[:, None])
        if group.tokens is not None and group.bags:
            terms.append(gather_sum(self.tables[f"tokens/{group.name}"].pull(group.tokens), *group.bags))
        if group.dense is not None:
            projected = linear(group.dense, self.projections[self.names.index(group.name)])
            terms.append(projected * group.dense.any(1, keepdim=True))  # no features, no input
        if self.apart:
            nothing = torch.zeros_like(terms[0])
            return torch.cat([nothing if group.ids is None else terms.pop(0), sum(terms, nothing)], 1)
        return sum(terms[1:], terms[0])

"""PyG at its fastest: pyg-lib's sampler on ready CSC arrays, layers trimmed to each hop, and sparse products."""

from itertools import accumulate
from typing import Any

import torch
from pyg_lib.sampler import neighbor_sample
from torch import Tensor, nn
from torch_geometric.nn import SAGEConv

from bench.speed.measure import Turns
from bench.speed.trials.peer import Library


class _Layer(SAGEConv):
    def __call__(self, block: Tensor, h: Tensor) -> Tensor:
        return super().__call__((h, h[: block.shape[0]]), block)


class Pyg(Library):
    def prepare(self, indptr: Tensor, indices: Tensor) -> None:
        self.lists = (indptr, indices)

    def sample(self, seeds: Tensor) -> Any:
        return neighbor_sample(*self.lists, seeds, list(self.shape.fanouts), csc=True, return_edge_id=False)

    def edges(self, batch: Any) -> dict[str, float]:
        # PyG expands a node once, not at every later hop, so its total is smaller and is not compared.
        return {"first-hop edges": batch[-1][0], "edges from new nodes": sum(batch[-1])}

    def blocks(self, batch: Any) -> tuple[Tensor, list[Any]]:
        sources, targets, nodes, _, node_counts, edge_counts = batch
        sizes, blocks = list(accumulate(node_counts)), []
        offsets = torch._convert_indices_from_coo_to_csr(targets, sizes[-2])
        for hop, edges in enumerate(accumulate(edge_counts)):
            lists = (offsets[: sizes[hop] + 1], sources[:edges], torch.ones(edges))
            blocks.append(torch.sparse_csr_tensor(*lists, sizes[hop : hop + 2]))
        return nodes, blocks[::-1]

    def layer(self, inputs: int, outputs: int) -> nn.Module:
        return _Layer(inputs, outputs)


def sample(*given: Any, **named: Any) -> Turns:
    return Pyg(*given, **named).sampling()


def step(*given: Any, **named: Any) -> Turns:
    return Pyg(*given, **named).training()

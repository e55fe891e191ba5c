"""PyG's layers on a GPU, with sampling for free: its batches are ready on the device before the clock starts."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import SAGEConv

from bench.speed.measure import PartTurns
from bench.speed.trials.peer import Library
from bench.speed.workspace import GPU_STEPS, GRAPHS, SHAPES, Workspace
from sage.core.adjacency import Adjacency
from sage.core.blocks import to_device
from sage.core.seeds import mix
from sage.nn.ops import owners
from sage.sampling.batches import sample_batch
from sage.sampling.neighbours import Neighbours


class _Layer(SAGEConv):
    def __call__(self, block: tuple[Tensor, int], h: Tensor) -> Tensor:
        return super().__call__((h, h[: block[1]]), block[0])


class Ready(Library):
    def __init__(self, work: Workspace, graph: str, shape: str, sparse: bool, device: str) -> None:
        self.sparse, self.device = sparse, torch.device(device)
        super().__init__(work, graph, shape)

    def prepare(self, indptr: Tensor, indices: Tensor) -> None:
        self.shape = replace(self.shape, steps=GPU_STEPS, warm=GPU_STEPS // 2)
        keys = mix(np.arange(len(indptr) - 1, dtype=np.uint64))
        self.sampler = Neighbours(Adjacency(indptr.numpy(), indices.numpy()), keys)
        self.ready = [self.sample(it) for it in self.seeds(GPU_STEPS)]

    def sample(self, seeds: Tensor) -> Any:
        batch = sample_batch(self.sampler, seeds.cpu().numpy(), self.shape.fanouts, int(seeds[0]))
        batch, blocks = to_device(batch, self.device), []
        for it in batch.blocks:
            edges = torch.stack([it.indices, owners(it.offsets, it.num_edges)])
            if self.sparse:
                ones, size = torch.ones(it.num_edges, device=self.device), (it.num_dst, len(it.src_nodes))
                edges = torch.sparse_csr_tensor(it.offsets, it.indices, ones, size)
            blocks.append((edges, it.num_dst))
        return batch.input_nodes, blocks

    def batches(self, seeds: list[Tensor]) -> Any:
        return self.ready[: len(seeds)]

    def edges(self, batch: Any) -> dict[str, float]:
        return {}

    def blocks(self, batch: Any) -> Any:
        return batch

    def layer(self, inputs: int, outputs: int) -> nn.Module:
        return _Layer(inputs, outputs)


def steps(work: Workspace, sparse: bool, device: str = "cuda") -> PartTurns:
    torch.set_float32_matmul_precision("high")  # TF32
    turns = {
        f"{SHAPES[shape].title}, {GRAPHS[graph]}": Ready(work, graph, shape, sparse, device).training()
        for graph, shape in product(GRAPHS, ("large", "small"))
    }
    while True:
        yield {name: next(it) for name, it in turns.items()}

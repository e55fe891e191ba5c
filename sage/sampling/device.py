"""Uniform sampling on a GPU that holds the whole adjacency."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sage.core.adjacency import Adjacency
from sage.core.blocks import Batch, Block
from sage.core.seeds import derive
from sage.kernels.device import draw


class DeviceSampler:
    """Gives the batches that `sample_batch` does, with the last hop not relabelled."""

    def __init__(self, adjacency: Adjacency, keys: np.ndarray, device: torch.device) -> None:
        arrays = (adjacency.indptr, adjacency.indices, keys.view(np.int64))
        self._indptr, self._indices, self._keys = (torch.from_numpy(array).to(device) for array in arrays)

    def _relabel(self, seeds: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        both = torch.cat([seeds, values]).long()
        places = torch.arange(len(both), device=both.device)
        # Never cleared, and not shared: several batches are sampled at once.
        first = places.new_empty(len(self._keys)).scatter_reduce_(0, both, places, "amin", include_self=False)[both]
        new = first == places
        new[: len(seeds)] = True
        return both[new].to(values.dtype), (new.cumsum(0) - 1)[first[len(seeds) :]].to(values.dtype)

    def sample(self, seeds: np.ndarray, fanouts: Sequence[int], seed: int) -> Batch:
        nodes, blocks = torch.from_numpy(seeds).to(self._indices), []
        for hop, fanout in enumerate(fanouts):
            offsets, edges = draw(self._indptr, self._keys, nodes, fanout, derive(seed, hop))
            if hop == len(fanouts) - 1:
                blocks.append(Block(nodes, None, offsets, self._indices[edges], edges=edges))
            else:
                sources, local = self._relabel(nodes, self._indices[edges])
                blocks.append(Block(nodes, sources, offsets, local, edges=edges))
                nodes = sources
        return Batch(blocks[::-1])

"""Sampled neighbourhoods. Samplers fill them with NumPy arrays; models get tensors."""

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

Array = Any


@dataclass(frozen=True)
class Block:
    """One hop: destination r receives from the sources indices[offsets[r]:offsets[r + 1]].

    `indices` are rows of `src_nodes`, which starts with `dst_nodes`. If `src_nodes` is None the hop
    is not relabelled, and both `indices` and `dst_nodes` are rows of a table of all nodes.
    `edges` are positions in the sampled adjacency; walks have none, and weigh by visit counts.
    For models that ask, `degrees` has each source's degree before sampling, and `features` a row for each edge.
    """

    dst_nodes: Array
    src_nodes: Array | None
    offsets: Array
    indices: Array
    weights: Array | None = None
    edges: Array | None = None
    relations: Array | None = None
    feature_rows: Array | None = None
    degrees: Array | None = None
    features: Array | None = None

    @property
    def num_dst(self) -> int:
        return len(self.dst_nodes)

    @property
    def num_edges(self) -> int:
        return len(self.indices)

    @property
    def neighbours(self) -> Array:
        """The node at the far end of each edge."""
        return self.indices if self.src_nodes is None else self.src_nodes[self.indices]

    def to_dgl(self) -> Any:
        from sage.interop.batches import block_to_dgl

        return block_to_dgl(self)


@dataclass(frozen=True)
class Batch:
    """`blocks` run in the order that layers use them: the outermost hop first, the seeds' last."""

    blocks: list[Block]

    @property
    def seeds(self) -> Array:
        return self.blocks[-1].dst_nodes

    @property
    def input_nodes(self) -> Array | None:
        return self.blocks[0].src_nodes

    def to_dgl(self) -> list[Any]:
        """DGL blocks, with node numbers under dgl.NID."""
        return [block.to_dgl() for block in self.blocks]

    @classmethod
    def from_dgl(cls, blocks: list[Any]) -> Batch:
        from sage.interop.batches import block_from_dgl

        return cls([block_from_dgl(block) for block in blocks])


def to_device[Value](value: Value, device: Any) -> Value:
    """A copy of nested dataclasses, lists and dicts with every array as a tensor on the device."""
    import torch

    moved: Any = value
    if isinstance(value, np.ndarray):
        moved = torch.from_numpy(value)
        if device.type == "cuda":
            moved = moved.pin_memory().to(device, non_blocking=True)
    elif is_dataclass(value) and not isinstance(value, type):
        moved = replace(value, **{it.name: to_device(getattr(value, it.name), device) for it in fields(value)})
    elif isinstance(value, list):
        moved = [to_device(inner, device) for inner in value]
    elif isinstance(value, dict):
        moved = {key: to_device(inner, device) for key, inner in value.items()}
    return moved

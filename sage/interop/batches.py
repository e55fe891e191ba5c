"""Blocks to and from DGL's."""

from typing import Any

import numpy as np

from sage.core.blocks import Block
from sage.core.errors import JobError
from sage.core.ragged import offsets_of
from sage.interop.library import load_dgl


def block_to_dgl(block: Block) -> Any:
    dgl = load_dgl()
    import torch

    def long(values: Any) -> torch.Tensor:  # DGL's kernels crash on int32
        return torch.as_tensor(values).long()

    if block.src_nodes is None:
        raise JobError("This block's last hop is not relabelled. Sample with relabel=True.")
    offsets = long(block.offsets)
    ends = (long(block.indices), torch.repeat_interleave(offsets.diff()))
    converted = dgl.create_block(ends, len(block.src_nodes), block.num_dst, device=offsets.device)
    converted.srcdata[dgl.NID], converted.dstdata[dgl.NID] = long(block.src_nodes), long(block.dst_nodes)
    for name, values in ((dgl.EID, block.edges), ("relation", block.relations)):
        if values is not None:
            converted.edata[name] = long(values)
    if block.weights is not None:
        converted.edata["weight"] = torch.as_tensor(block.weights)
    return converted


def block_from_dgl(block: Any) -> Block:
    dgl = load_dgl()
    if len(block.canonical_etypes) > 1:
        raise JobError("from_dgl() takes blocks with one edge type. Sample from dgl.to_homogeneous(graph).")
    sources, targets = (ends.cpu().numpy() for ends in block.edges())
    order = np.argsort(targets, kind="stable")
    names = {"edges": dgl.EID, "weights": "weight", "relations": "relation"}
    columns = {key: block.edata[name].cpu().numpy()[order] for key, name in names.items() if name in block.edata}
    nodes = [data[dgl.NID].cpu().numpy() for data in (block.dstdata, block.srcdata)]
    return Block(*nodes, offsets_of(np.bincount(targets, minlength=block.num_dst_nodes())), sources[order], **columns)  # type: ignore[call-arg]

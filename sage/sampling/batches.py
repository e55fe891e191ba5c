"""Hops joined into batches."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sage.core.blocks import Batch, Block
from sage.core.buffers import scratch
from sage.core.seeds import derive
from sage.kernels import neighbours as kernels
from sage.sampling.hidden import NOTHING_HIDDEN, Hidden
from sage.sampling.neighbours import Neighbours


def relabel(seeds: np.ndarray, values: np.ndarray, node_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The seeds followed by the other distinct values, and each value's row among those."""
    most = len(seeds) + len(values)
    slots = 1 << (3 * most // 2).bit_length()
    dense = node_count <= 8 * slots
    table = scratch((node_count if dense else slots,), np.int32)
    table.fill(-1)
    nodes, local = np.empty(most + 1, values.dtype), np.empty(len(values), values.dtype)
    count = kernels.relabel(seeds.astype(values.dtype, copy=False), values, table, dense, nodes, local)
    return nodes[:count], local


def relabelled(block: Block, node_count: int) -> Block:
    nodes, local = relabel(block.dst_nodes, block.indices, node_count)
    return replace(block, src_nodes=nodes, indices=local)


def edgeless_block(nodes: np.ndarray, everyone: int) -> Block:
    """Its sources are these nodes, and then the others of the first `everyone`."""
    sources = np.concatenate([nodes, np.setdiff1d(np.arange(everyone, dtype=nodes.dtype), nodes, assume_unique=True)])
    return Block(nodes, sources, np.zeros(len(nodes) + 1, np.int64), nodes[:0])


def sample_batch(
    sampler: Neighbours,
    seeds: np.ndarray,
    fanouts: Sequence[int],
    seed: int,
    hidden: Hidden = NOTHING_HIDDEN,
    before: np.ndarray | None = None,
    relabel_last: bool = True,
) -> Batch:
    """`fanouts` run from the seeds outward. `before` has a time for each seed."""
    nodes, blocks = seeds.astype(sampler.adjacency.indices.dtype), []
    one_time = before is None or bool((before == before[:1]).all())
    for hop, fanout in enumerate(fanouts):
        block = sampler.hop(nodes, fanout, derive(seed, hop), hidden, before)
        last = hop == len(fanouts) - 1
        if last and not relabel_last:
            pass
        elif one_time or last:
            block = relabelled(block, len(sampler.adjacency))
            before = None if before is None else np.resize(before[:1], len(block.src_nodes))  # type: ignore[arg-type]
        else:  # a node that seeds reach at different times has a different past for each
            assert before is not None
            local = np.arange(len(nodes), len(nodes) + block.num_edges, dtype=nodes.dtype)
            block = replace(block, src_nodes=np.concatenate([nodes, block.indices]), indices=local)
            before = np.concatenate([before, np.repeat(before, np.diff(block.offsets))])
        blocks.append(block)
        nodes = block.src_nodes  # type: ignore[assignment]
    return Batch(blocks[::-1])

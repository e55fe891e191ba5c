"""Hops on sharded lists: each node's owner runs the same kernels on its own, with one request a host a hop."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from sage.core.blocks import Block
from sage.core.hosts import Host
from sage.core.ragged import offsets_of, spans
from sage.sampling.hidden import Hidden
from sage.store.sharded import ShardedAdjacency

if TYPE_CHECKING:
    from sage.sampling.neighbours import Neighbours

_BY_EDGE = [field.name for field in fields(Block) if field.name not in ("dst_nodes", "src_nodes", "offsets")]


def own_sampler(host: Host, key: str, kind: "type[Neighbours]") -> "Neighbours":
    return host.keep(f"{key}/{kind.__name__}", lambda: kind(*host.kept[key]))


def _hop_here(
    host: Host,
    key: str,
    nodes: np.ndarray,
    before: np.ndarray | None,
    starts: np.ndarray,
    kind: Any,
    rule: tuple[int, int, Hidden],
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    sampler = own_sampler(host, key, kind)
    block = sampler.hop(nodes, *rule, before)
    counts = np.diff(block.offsets)
    block.edges[:] += np.repeat(starts - sampler.adjacency.indptr[nodes], counts)  # type: ignore[index]
    return counts, {name: values for name in _BY_EDGE if (values := getattr(block, name)) is not None}


def hop_at_owners(
    lists: ShardedAdjacency,
    kind: "type[Neighbours]",
    nodes: np.ndarray,
    fanout: int,
    seed: int,
    hidden: Hidden,
    before: np.ndarray | None,
) -> Block:
    answers = lists.at_owners(_hop_here, nodes, [before, lists.indptr[nodes]], kind, (fanout, seed, hidden))
    counts = np.empty(len(nodes), np.int64)
    for at, (own, _) in answers:
        counts[at] = own
    offsets = offsets_of(counts)
    columns = {name: np.empty(offsets[-1], values.dtype) for name, values in answers[0][1][1].items()}
    for at, (_, own_columns) in answers:
        places = spans(offsets[at], offsets[at + 1])[1]
        for name, values in own_columns.items():
            columns[name][places] = values
    return Block(nodes, None, offsets, **columns)

"""From sampled nodes to what the network reads. It touches nothing that training changes, so it can run ahead."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from sage.core.adjacency import Adjacency
from sage.core.blocks import Batch, Block
from sage.core.features import FeatureRows
from sage.core.memory import budget, prefer_huge_pages
from sage.core.ragged import kept_offsets, offsets_of, owners_of
from sage.core.seeds import derive, uniform
from sage.kernels.host import take_rows
from sage.nn.compute import device_budget, on_host
from sage.nn.inputs import InputBatch, InputGroup
from sage.sampling.batches import edgeless_block, relabel, sample_batch
from sage.sampling.degrees import Degrees
from sage.sampling.hidden import NOTHING_HIDDEN, Hidden
from sage.sampling.neighbours import Neighbours
from sage.sampling.registry import neighbour_sampler
from sage.store.graph import StoredGraph
from sage.training.network import Network, RawRows, Sampled

_ID_DROPOUT = 0.3
_MOST_CACHED = 0.1
_LARGEST_DEVICE_FANOUT = 256  # a node's draws must fit in registers


def input_group(
    name: str,
    rows: np.ndarray | None,
    features: FeatureRows | None,
    ids: np.ndarray | None = None,
    dropout: tuple[np.ndarray, int, float] | None = None,
) -> InputGroup:
    """`ids` are rows of the id table, or -1. `dropout` is (the nodes' keys, a seed, the share of tokens to drop).

    In training a node with features sometimes loses its id, so that features alone learn to stand for it.
    """
    known = None if ids is None or ids.min(initial=0) >= 0 else ids >= 0
    tokens = bags = dense = None
    if features is not None:
        offsets, terms, weights = features.offsets, features.tokens, features.weights
        if dropout:
            keys, seed, share = dropout
            if share and len(terms):
                kept = uniform(keys[owners_of(offsets)] + terms.astype(np.uint64), seed) >= share
                offsets = kept_offsets(offsets, kept)
                terms = terms[kept]
                weights = weights[kept] / (1 - share)
            if ids is not None:
                described = (np.diff(offsets) > 0) | features.dense.any(axis=1)
                known = ~described | (uniform(keys, seed + 1) >= _ID_DROPOUT)
        if features.dense.shape[1]:
            dense = features.dense
        if len(terms) or dense is None:
            tokens, local = relabel(terms[:0], terms, int(terms.max(initial=0)) + 1)
            bags = [offsets, local, weights]
    scales = None if known is None else known.astype(np.float32)
    return InputGroup(name, rows, None if ids is None else np.maximum(ids, 0), scales, tokens, bags, dense)


def _most_read(adjacency: Adjacency, nodes: range, count: int) -> np.ndarray:
    """The rows of the nodes that are most often someone's neighbour, judged by a sample of the edges."""
    sample = adjacency.spaced("indices", range(len(adjacency)), 1 << 23)
    reads = np.bincount(sample[(sample >= nodes.start) & (sample < nodes.stop)] - nodes.start, minlength=len(nodes))
    return np.sort(np.argsort(-reads, kind="stable")[:count])


class Feed:
    def __init__(self, graph: StoredGraph, adjacency: Adjacency, network: Network) -> None:
        self.graph, self._network = graph, network
        self.sampler = neighbour_sampler(graph, adjacency)
        self._features = {name: graph.features(name) for name in network.described}
        self._edge_features = graph.edge_features()
        self._degrees = Degrees(adjacency, graph.keys) if network.encoder.reads_degrees else None
        self._slots: np.ndarray | None = None
        self._device_sampler: Any = None
        if graph.sharded:
            self._cache_important(adjacency)
        else:
            prefer_huge_pages(adjacency.indices, *(it.dense for it in self._features.values()))
        if network.raw:
            self._place_features(adjacency)

    def _cache_important(self, adjacency: Adjacency) -> None:
        """As in AliGraph, a trainer keeps a copy of the features that are read most."""
        for name, features in self._features.items():
            dense: Any = features.dense
            if dense.shape[1]:
                room = min(budget() // (16 * dense.shape[1] * len(self._features)), int(_MOST_CACHED * len(dense)))
                dense.cache(_most_read(adjacency, self.graph.ranges[name], room))

    def _place_features(self, adjacency: Adjacency) -> None:
        """Put on the device what fits: the features or else the hubs', and then the graph."""
        network, dense = self._network, next(iter(self._features.values())).dense
        room = device_budget(network.device) // (4 * dense.shape[1])
        if self.graph.sharded:
            network.features = torch.empty(0)
            return
        if room < len(dense):
            hubs = _most_read(adjacency, range(len(dense)), room)
            self._slots = np.full(len(dense), -1)
            self._slots[hubs] = np.arange(len(hubs))
            dense = dense[hubs]
        network.features = torch.from_numpy(dense).to(network.device)
        plain = type(self.sampler) is Neighbours and not adjacency.columns().keys() - {"indices", "times"}
        fits = adjacency.indices.nbytes + 24 * len(adjacency) < device_budget(network.device)
        fits &= max(self.graph.job.model.fanouts or [0]) <= _LARGEST_DEVICE_FANOUT
        if plain and fits and self._reads_table and not on_host(network.features) and not self.graph.job.predicts_links:
            from sage.sampling.device import DeviceSampler

            self._device_sampler = DeviceSampler(adjacency, self.graph.keys, network.device)

    @property
    def _reads_table(self) -> bool:
        return self._network.raw and self._network.encoder.fused and self._slots is None and not self.graph.sharded

    def has_inputs(self, node_type: str) -> bool:
        return node_type in self._features or node_type in self._network.id_types

    def _raw_rows(self, nodes: np.ndarray) -> RawRows:
        dense = next(iter(self._features.values())).dense
        if self.graph.sharded:
            return RawRows([nodes[:0], nodes[:0]], [nodes[:0], dense.take(nodes)])
        slots = self._slots[nodes] if self._slots is not None else nodes
        if self._slots is None and self._network.device.type == "cpu":
            slots = np.full(len(nodes), -1)  # gather now, while the last step is still computing
        hits, misses = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
        return RawRows([hits, slots[hits]], [misses, take_rows(dense, nodes[misses])])

    def _kinds(self, nodes: np.ndarray) -> Iterator[tuple[str, np.ndarray, bool]]:
        """A type, a mask of its nodes, and whether they read id rows. A row that training never reads stays zero."""
        for name, span in self.graph.ranges.items():
            inside, with_ids = (nodes >= span.start) & (nodes < span.stop), name in self._network.id_types
            if with_ids and (least := self.graph.job.model.min_degree):
                indptr = self.sampler.adjacency.indptr
                rare = indptr[nodes + 1] - indptr[nodes] < least
                yield name, inside & rare, False
                inside &= ~rare
            yield name, inside, with_ids

    def inputs(self, nodes: np.ndarray, seed: int | None) -> InputBatch:
        """With a seed, ids and tokens are dropped as in training."""
        groups = []
        for name, inside, with_ids in self._kinds(nodes):
            if (with_ids or name in self._features) and inside.any():
                span = self.graph.ranges[name]
                rows = None if inside.all() else np.flatnonzero(inside).astype(nodes.dtype)
                mine = nodes if rows is None else nodes[rows]
                features = self._features[name].take(mine - span.start) if name in self._features else None
                dropout = None
                if seed is not None and features is not None:
                    dropout = (
                        self.graph.keys[mine],
                        derive(seed, "dropout"),
                        self.graph.job.model.dropout or 0.0,
                    )
                ids = mine - span.start if with_ids else None
                groups.append(input_group(name, rows, features, ids, dropout))
        return InputBatch(len(nodes), groups)

    def gates(self, block: Block) -> InputBatch | None:
        if block.feature_rows is None:
            return None
        groups, starts = [], offsets_of(np.array([len(rows) for rows in self._edge_features.values()]))
        for (name, features), start in zip(self._edge_features.items(), starts, strict=False):
            rows = np.flatnonzero((block.feature_rows >= start) & (block.feature_rows < start + len(features)))
            groups.append(input_group(f"edges/{name}", rows, features.take(block.feature_rows[rows] - start)))
        return InputBatch(block.num_edges, groups)

    def sample(
        self,
        seeds: np.ndarray,
        fanouts: Sequence[int],
        seed: int,
        hidden: Hidden = NOTHING_HIDDEN,
        before: np.ndarray | None = None,
        training: bool = True,
    ) -> Sampled:
        if self._device_sampler:
            return Sampled(self._device_sampler.sample(seeds, fanouts, seed), None, [None] * len(fanouts))
        if (reads := self._network.encoder.reads) == "neighbours":
            batch = sample_batch(self.sampler, seeds, fanouts, seed, hidden, before, not self._reads_table)
        else:
            last = edgeless_block(
                seeds.astype(self.sampler.adjacency.indices.dtype), self.graph.num_nodes * (reads == "everyone")
            )
            batch = Batch([*[edgeless_block(np.asarray(last.src_nodes), 0)] * (len(fanouts) - 1), last])
        if self._degrees:  # each block's sources start with the next one's
            degrees = self._degrees.of(np.asarray(batch.input_nodes), hidden, before)
            batch = Batch([replace(it, degrees=degrees[: len(np.asarray(it.src_nodes))]) for it in batch.blocks])
        inputs: InputBatch | RawRows | None = None
        if (nodes := batch.input_nodes) is not None:
            inputs = self._raw_rows(nodes) if self._network.raw else self.inputs(nodes, seed if training else None)
        return Sampled(batch, inputs, [self.gates(block) for block in batch.blocks])

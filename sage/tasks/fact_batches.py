"""A step's questions, and the entities among which they must find their answers."""

import math
from dataclasses import replace

import numpy as np

from sage.core.errors import DataError
from sage.core.ragged import distinct
from sage.core.seeds import derive, uniform
from sage.nn.decoders import DecoderAlone
from sage.sampling.hidden import NOTHING_HIDDEN, Hidden
from sage.sampling.subgraphs import FactSampler
from sage.sampling.traverse import epoch_slice
from sage.store.facts import FactGraph, Facts
from sage.training.fact_network import FactBatch, FactNetwork
from sage.training.feed import Feed
from sage.training.workers import Workers


class FactBatches:
    """A step's facts are hidden from what the encoder sees: with `hides_pairs`, all facts between their two ends."""

    def __init__(self, graph: FactGraph, network: FactNetwork, feed: Feed, hides_pairs: bool) -> None:
        self.graph, self.network, self.feed, self.hides_pairs = graph, network, feed, hides_pairs
        self.job, self._lists = graph.graph.job, graph.graph.facts(graph.view)
        self.count = len(self._lists.indices)
        if not self.count:
            raise DataError("The split leaves no fact to train on. Lower split.valid and split.test.")
        self._size = max(1, min(self.job.train.batch_size or 1, self.count // 8))  # or little would stay visible
        self.steps_per_epoch = math.ceil(self.count / self._size)
        self._types = list(dict.fromkeys([graph.graph.queries, graph.graph.candidates]))

    def facts(self, step: int) -> tuple[Facts, np.ndarray]:
        lists, edges = self._lists, epoch_slice(self.count, self._size, step, self.job.seed)
        heads = np.searchsorted(lists.indptr, edges, "right") - 1
        weights = np.ones(len(edges)) if lists.weights is None else np.sqrt(lists.weights[edges])
        return Facts(heads, lists.columns()["relations"][edges], lists.indices[edges]), weights / (2 * weights.sum())

    def _degrees(self, nodes: np.ndarray) -> np.ndarray:
        return self.graph.stored.indptr[nodes + 1] - self.graph.stored.indptr[nodes]

    def _negatives(self, seed: int) -> tuple[np.ndarray, float]:
        """Evenly spread entities, and each entity's chance to be among them."""
        total = sum(map(len, self._types))
        count = min(total, self.job.train.negatives or 1)
        bounds = np.arange(count + 1) * total // count
        rows = bounds[:-1] + (uniform(bounds[:-1], derive(seed, "negatives")) * np.diff(bounds)).astype(np.int64)
        first, last = self._types[0], self._types[-1]
        return np.where(rows < len(first), first.start + rows, last.start + rows - len(first)), count / total

    def batch(self, step: int, workers: Workers) -> FactBatch:
        model, seed, (whole, weights) = self.job.model, derive(self.job.seed, "step", step), self.facts(step)
        share = slice(workers.rank, None, workers.count)
        mine, (negatives, chance), subgraphs = whole.take(share).both_ways(), self._negatives(seed), None
        pairs = Hidden(whole.askers, whole.answers)
        if self.network.paths:
            hidden = (pairs, None) if self.hides_pairs else (NOTHING_HIDDEN, whole.both_ways())
            sampler = FactSampler(self.graph, (model.fanouts or [0])[0], seed, *hidden)
            subgraphs = sampler.subgraphs(mine.askers, model.hops or 0, model.reach or 0)
            nodes = distinct(np.concatenate([negatives, subgraphs.nodes]))
            subgraphs = replace(subgraphs, nodes=np.searchsorted(nodes, subgraphs.nodes))
            bias, source = np.where(np.isin(nodes, negatives), -math.log(chance), -np.inf), sampler.hop(nodes)
        else:
            # The step's own entities are negatives too, so one with many facts is more often among them.
            nodes = distinct(np.concatenate([negatives, whole.askers, whole.answers]))
            bias = -np.log1p(-(1 - chance) * np.exp(-self._degrees(nodes) * len(whole) / self.count))
            if isinstance(self.network.encoder, DecoderAlone):
                source = self.feed.inputs(nodes, seed)  # type: ignore[assignment]
            else:
                source = self.feed.sample(nodes, model.fanouts or [], seed, pairs)  # type: ignore[assignment]
        shares, degrees = (it.astype(np.float32) for it in (np.tile(weights[share], 2), self._degrees(mine.askers)))
        askers = np.searchsorted(nodes, mine.askers)
        return FactBatch(askers, mine.codes, shares, degrees, bias.astype(np.float32), source, subgraphs)

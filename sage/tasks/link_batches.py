"""A link task's batches: the three samplers' draws, joined into what the network and the loss read."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sage.core.blocks import Array, Block
from sage.core.job import Job
from sage.core.ragged import Ragged, distinct, owners_of
from sage.core.seeds import derive
from sage.nn.history import HistoryEncoder
from sage.nn.inputs import InputBatch
from sage.nn.losses import Contrast
from sage.sampling.batches import relabel
from sage.sampling.hidden import Hidden
from sage.sampling.negatives import HardNegatives, Negatives
from sage.sampling.neighbours import Neighbours
from sage.sampling.registry import sampler_class
from sage.sampling.traverse import Examples, Interactions, Traverse
from sage.training.feed import Feed
from sage.training.network import Sampled
from sage.training.workers import Workers

_WEAK_EDGES = 4


@dataclass(frozen=True)
class Histories:
    """What the default model reads: inputs for a table of nodes, and the queries' neighbours among them."""

    inputs: InputBatch
    block: Block
    gates: InputBatch | None


@dataclass(frozen=True)
class LinkBatch:
    """`nodes` is the table that `contrast` and `queries` name rows of."""

    nodes: Array
    queries: Array | None
    contrast: Contrast
    source: Sampled | Histories


def _target_weights(examples: Examples) -> np.ndarray:
    """The root of each edge's weight, shared among its query's targets."""
    shares = 1 / examples.targets.lengths[examples.targets.owners]
    return shares if examples.weights is None else shares * np.sqrt(examples.weights)


class LinkBatches:
    def __init__(self, job: Job, interactions: Interactions, traverse: Traverse, feed: Feed, two_towers: bool) -> None:
        self.job, self.interactions, self.traverse, self.feed = job, interactions, traverse, feed
        self._negatives: Negatives = sampler_class(job, "negatives")(interactions)
        self._audiences = interactions.audiences() if two_towers else None
        self._node_type = interactions.targets.indices.dtype

    @cached_property
    def _hard_negatives(self) -> HardNegatives:
        return HardNegatives(self.interactions, self.job.train.hard_ranks)

    def _query_of_each_target(self, examples: Examples) -> np.ndarray:
        return examples.queries[examples.targets.owners].astype(self._node_type)

    def _weaker(self, examples: Examples, seed: int) -> Ragged:
        """For each target, some of its query's lighter edges."""
        sampler = Neighbours(self.interactions.targets, self.interactions.keys)
        others = sampler.hop(self._query_of_each_target(examples), _WEAK_EDGES, derive(seed, "weaker"))
        assert examples.weights is not None
        lighter = others.weights < examples.weights[owners_of(others.offsets)]
        return Ragged(others.offsets, others.indices).filter(lighter)

    def _hidden(self, whole: Examples, seed: int) -> Hidden:
        first, second = whole.hidden_pairs()
        if self.job.train.weak_margin:
            weaker = self._weaker(whole, seed)
            first = np.append(first, self._query_of_each_target(whole)[weaker.owners])
            second = np.append(second, weaker.values)
        return Hidden(first, second)

    def _rivals(self, mine: Examples, step: int, seed: int, hidden: Hidden) -> dict[str, Ragged]:
        """The nodes that each target alone must outrank, by their field in Contrast."""
        rivals = {"weaker": self._weaker(mine, seed)} if self.job.train.weak_margin else {}
        if count := min(self.job.train.hard_negatives or 0, step // self.traverse.steps_per_epoch):
            queries = self._query_of_each_target(mine)
            rivals["hard"] = self._hard_negatives.sample(queries, count, derive(seed, "hard"), hidden)
        return rivals

    def _shared_negatives(self, whole: Examples, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Distinct nodes, and the log of how many candidates each stands for."""
        drawn, chances = self._negatives.sample(whole, self.job.train.negatives or 0, derive(seed, "negatives"))
        if not len(drawn):  # in-batch negatives of a step with no examples
            drawn, chances = np.array([self.interactions.candidates.start]), np.ones(1)
        nodes, firsts, counts = np.unique(drawn, return_index=True, return_counts=True)
        return nodes, np.log(counts / (len(drawn) * chances[firsts])).astype(np.float32)

    def _bias(self, candidates: np.ndarray, hidden: int) -> np.ndarray:
        """A target's popularity does not count the pair that is being predicted."""
        if self._audiences is None:
            return np.zeros(len(candidates), np.float32)
        others = np.maximum(self._audiences[candidates - self.interactions.candidates.start] - hidden, 0)
        return (HistoryEncoder.POPULARITY * np.log1p(others)).astype(np.float32)

    def _table(self, negatives: np.ndarray, lists: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The distinct nodes, negatives first, and each list as rows of those."""
        joined = np.concatenate(list(lists.values()), dtype=self._node_type)
        nodes, rows = relabel(negatives, joined, len(self.interactions.targets))
        cuts = np.cumsum([len(values) for values in lists.values()])[:-1]
        return nodes, dict(zip(lists, np.split(rows, cuts), strict=True))

    def batch(self, step: int, workers: Workers) -> LinkBatch:
        job, feed, seed = self.job, self.feed, derive(self.job.seed, "step", step)
        whole, fanouts = self.traverse.examples(step), job.model.fanouts or []
        mine, hidden = whole.part(workers.rank, workers.count), self._hidden(whole, seed)
        negatives, log_counts = self._shared_negatives(whole, seed)
        rivals = self._rivals(mine, step, seed, hidden)
        lists = {"targets": mine.targets.values, **{name: rival.values for name, rival in rivals.items()}}
        source: Sampled | Histories
        if self._audiences is None:
            nodes, rows = self._table(negatives, lists | {"queries": mine.queries})
            # Negatives are shared, so the whole step sees the graph as its earliest example did.
            before = None if whole.times is None else np.full(len(nodes), whole.times.min(initial=np.inf))
            source, known = feed.sample(nodes, fanouts, seed, hidden, before), []
        else:
            block = feed.sampler.hop(mine.queries.astype(self._node_type), fanouts[0], seed, hidden, mine.times)
            own = {"queries": mine.queries} if feed.has_inputs(job.query_type) else {}
            nodes, rows = self._table(negatives, lists | own | {"history": block.indices})
            source = Histories(feed.inputs(nodes, seed), replace(block, indices=rows["history"]), feed.gates(block))
            known = [(owners_of(block.offsets), rows["history"])] if job.exclude_seen else []
        known.append((mine.targets.owners, rows["targets"]))
        cells = [(queries * len(negatives) + row)[row < len(negatives)] for queries, row in known]
        contrast = Contrast(
            offsets=mine.targets.offsets,
            targets=rows["targets"],
            weights=(_target_weights(mine) / _target_weights(whole).sum()).astype(np.float32),
            target_bias=self._bias(mine.targets.values, hidden=1),
            negative_bias=self._bias(negatives, hidden=0),
            log_counts=log_counts,
            masked=list(np.divmod(distinct(np.concatenate(cells)), len(negatives))),
            **{name: [rival.offsets, rows[name]] for name, rival in rivals.items()},
        )
        return LinkBatch(nodes, rows.get("queries"), contrast, source)

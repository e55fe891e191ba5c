"""The facts of a knowledge graph: the stored ones, and any that are given beside them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sage.core.adjacency import Adjacency
from sage.core.ragged import Ragged, distinct, offsets_of, spans
from sage.store.graph import StoredGraph
from sage.store.kinds import find_kinds, target_codes
from sage.store.live import LiveGraph
from sage.store.sorting import lexical_order
from sage.tables.ids import IdIndex, stable_keys
from sage.tables.readers import EdgeRows, concat_ids, loosened, read_all_edges
from sage.tables.sources import Source

UNKNOWN = -1


@dataclass(frozen=True)
class Facts:
    """As positions and relation codes. An odd code asks a head for its tail, and an even one a tail for its head."""

    askers: np.ndarray
    codes: np.ndarray
    answers: np.ndarray

    @classmethod
    def joined(cls, *parts: Facts) -> Facts:
        columns = zip(*(vars(it).values() for it in parts), strict=True)
        return cls(*(np.concatenate(it, dtype=np.int64) for it in columns))

    @classmethod
    def listed(cls, lists: Adjacency, nodes: np.ndarray) -> Facts:
        return cls(nodes[lists.owners], lists.columns()["relations"], lists.indices)

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: np.ndarray | slice) -> Facts:
        return Facts(self.askers[rows], self.codes[rows], self.answers[rows])

    def both_ways(self) -> Facts:
        return Facts.joined(self, Facts(self.answers, np.where(self.codes < 0, UNKNOWN, self.codes ^ 1), self.askers))

    @property
    def known(self) -> np.ndarray:
        return (self.askers >= 0) & (self.codes >= 0) & (self.answers >= 0)

    def in_order(self) -> Facts:
        """Without repeats, by asker, code and answer."""
        facts = self.take(lexical_order(list(vars(self).values())))
        return facts.take(np.any([np.diff(it, prepend=-2) != 0 for it in vars(facts).values()], axis=0))

    def answers_to(self, askers: np.ndarray, codes: np.ndarray) -> Ragged:
        """For each question, its distinct answers among these facts, rising."""
        facts = self.in_order()
        keys, asked = (facts.askers.astype(np.int64) << 16) + facts.codes, (askers.astype(np.int64) << 16) + codes
        offsets, rows = spans(np.searchsorted(keys, asked), np.searchsorted(keys, asked, "right"))
        return Ragged(offsets, facts.answers[rows])

    def among(self, others: Facts) -> np.ndarray:
        return others.answers_to(self.askers, self.codes).contains(np.arange(len(self)), self.answers)


NO_FACTS = Facts(*np.empty((3, 0), np.int64))


def read_triples(graph: StoredGraph, source: Source) -> EdgeRows:
    edges = loosened(graph.job.edges[graph.job.predicted], source)
    return read_all_edges(source, edges.model_copy(update={"time": None, "features": {}}), graph.text_types)


class FactGraph:
    """A view of the stored graph, with its `live` updates and some `given` triples.

    The entities that only those triples name are *new*, and get the positions after all others.
    """

    def __init__(
        self, graph: StoredGraph, view: str, given: EdgeRows | None = None, live: LiveGraph | None = None
    ) -> None:
        self.graph, self.view, self.stored, self.given = graph, view, graph.lists(view), NO_FACTS
        self.live, self.new = live or LiveGraph(graph), dict[str, tuple[int, IdIndex]]()
        self.size, job = self.live.num_nodes, graph.job
        if given is None or not len(given.sources):
            return
        target_codes(graph.relations, job.predicted, given.relations, 0)  # names a relation that is not known
        ends = [(job.query_type, given.sources), (job.candidate_type, given.targets)]
        for name in dict(ends):
            ids = concat_ids([ids for own, ids in ends if own == name]).unique()
            ids = ids.filter(self.live.find(name, ids) < 0)
            self.new[name] = self.size, IdIndex.of(ids.take(np.argsort(stable_keys(ids, name))))
            self.size += len(ids)
        facts = self.locate(given).both_ways().in_order()
        self.given = facts.take(~facts.among(self.stored_facts(facts.askers)))

    @property
    def apart(self) -> bool:
        """Whether the given triples are a graph of their own: they name no stored entity."""
        return bool(len(self.given) and self.given.askers[0] >= self.live.num_nodes)

    @cached_property
    def _new_keys(self) -> np.ndarray:
        keys = (stable_keys(index.ids, name) for name, (_, index) in self.new.items())
        return np.concatenate([np.empty(0, np.uint64), *keys])

    def keys(self, nodes: np.ndarray) -> np.ndarray:
        """`nodes` rise."""
        known, new = np.split(nodes, [nodes.searchsorted(self.live.num_nodes)])
        return np.append(self.live.keys(known), self._new_keys[new - self.live.num_nodes])

    @cached_property
    def added(self) -> Adjacency:
        """The given triples, listed at both ends."""
        offsets = offsets_of(np.bincount(self.given.askers, minlength=self.size))
        return Adjacency(
            offsets, self.given.answers.astype(self.stored.indices.dtype), self.given.codes.astype(np.int16)
        )

    def answer_type(self, code: int) -> str:
        return self.graph.job.candidate_type if code % 2 else self.graph.job.query_type

    def entities(self, node_type: str) -> np.ndarray:
        """The positions that may answer a question, rising."""
        first, index = self.new.get(node_type, (0, None))
        known = self.live.positions(node_type, np.arange(0 if self.apart else self.live.count(node_type)))
        return np.append(known, first + np.arange(len(index.ids) if index else 0))

    def ids(self, node_type: str) -> pa.Array:
        """Of those entities."""
        known = [] if self.apart else [self.live.ids(node_type)]
        return concat_ids([*known, *([self.new[node_type][1].ids] if node_type in self.new else [])])

    def positions(self, node_type: str, ids: pa.Array) -> np.ndarray:
        found = np.where(self.apart, UNKNOWN, self.live.positions(node_type, self.live.find(node_type, ids)))
        if node_type in self.new:
            first, index = self.new[node_type]
            found = np.where((rows := index.find(ids)) < 0, found, first + rows)
        return found

    def locate(self, triples: EdgeRows) -> Facts:
        """Asked from their heads."""
        graph, job = self.graph, self.graph.job
        kinds = find_kinds(graph.relations[job.predicted], triples.relations)
        codes = np.where(kinds < 0, UNKNOWN, graph.codes[job.predicted].start + 2 * kinds + 1)
        heads = self.positions(job.query_type, triples.sources)
        tails = self.positions(job.candidate_type, triples.targets)
        return Facts(heads, codes, tails)

    def stored_facts(self, askers: np.ndarray, view: str | None = None) -> Facts:
        nodes = distinct(askers[(askers >= 0) & (askers < self.live.num_nodes)])
        lists = self.live.lists(nodes)[0] if self.live.deltas else self.graph.lists(view or self.view).take(nodes)
        return Facts.listed(lists, nodes)

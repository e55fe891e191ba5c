"""For each question, the part of a knowledge graph that paths from its asker run through."""

from dataclasses import dataclass

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.blocks import Array, Block
from sage.core.ragged import offsets_of, owners_of, spans
from sage.sampling.hidden import NOTHING_HIDDEN, Hidden
from sage.sampling.neighbours import Neighbours
from sage.store.facts import FactGraph, Facts
from sage.store.sorting import lexical_order


@dataclass(frozen=True)
class Subgraphs:
    """A state is a node as one question reaches it. State q is question q's asker.

    States and edges come hop by hop: layer l computes the first sizes[l][0] states from the first sizes[l][1] edges.
    """

    questions: Array
    nodes: Array
    sources: Array
    codes: Array
    targets: Array
    sizes: list[tuple[int, int]]


class FactSampler:
    """Up to `fanout` stored facts of each entity, and as many given ones, none of them hidden."""

    def __init__(
        self, graph: FactGraph, fanout: int, seed: int, pairs: Hidden = NOTHING_HIDDEN, facts: Facts | None = None
    ) -> None:
        self.graph, self._rule, self._hidden = graph, (fanout, seed, pairs), facts

    def _sample(self, lists: Adjacency, nodes: np.ndarray) -> Block:
        """From the lists of only these nodes."""
        return Neighbours(lists, self.graph.keys(nodes)).hop(np.arange(len(nodes), dtype=nodes.dtype), *self._rule)

    def hop(self, nodes: np.ndarray) -> Block:
        """`nodes` rise."""
        graph, nodes = self.graph, nodes.astype(self.graph.stored.indices.dtype)
        if graph.live.deltas:
            blocks = [self._sample(graph.live.lists(nodes)[0], nodes)]
        else:
            blocks = [Neighbours(graph.stored, graph.graph.keys).hop(nodes[nodes < len(graph.stored)], *self._rule)]
        blocks += [self._sample(graph.added.take(nodes), nodes)] if len(graph.given) else []
        rows = Facts.joined(*(Facts(owners_of(it.offsets), np.asarray(it.relations), it.indices) for it in blocks))
        rows = rows.take(np.argsort(rows.askers, kind="stable")) if len(blocks) > 1 else rows
        if self._hidden is not None:
            at = np.flatnonzero(np.isin(nodes, self._hidden.askers)[rows.askers])
            hidden = Facts(nodes[rows.askers[at]], rows.codes[at], rows.answers[at]).among(self._hidden)
            rows = rows.take(np.delete(np.arange(len(rows)), at[hidden]))
        offsets = offsets_of(np.bincount(rows.askers, minlength=len(nodes)))
        return Block(nodes, None, offsets, rows.answers, relations=rows.codes)

    def subgraphs(self, askers: np.ndarray, hops: int, reach: int) -> Subgraphs:
        """Each hop adds to a question the `reach` new nodes at which a random walk is likeliest to arrive."""
        size, first, sizes, edges = self.graph.size, 0, [], list[Facts]()
        keys = np.arange(len(askers)) * size + askers
        chances: np.ndarray = np.ones(len(askers))
        for _ in range(hops):
            questions, nodes = np.divmod(keys[first:], size)
            nodes, rows = np.unique(nodes, return_inverse=True)
            block = self.hop(nodes)
            offsets, at = spans(block.offsets[rows], block.offsets[rows + 1])
            sources = owners_of(offsets)
            met, ends = np.unique(questions[sources] * size + block.indices[at], return_inverse=True)
            chances = np.bincount(ends, (chances / np.maximum(np.diff(offsets), 1))[sources], len(met))
            states, order = np.full(len(met), -1), np.argsort(keys)
            places = order[np.searchsorted(keys, met, sorter=order).clip(max=len(keys) - 1)]
            states[keys[places] == met] = places[keys[places] == met]
            new = np.flatnonzero(states < 0)
            new = new[_best_of_each(met[new] // size, chances[new], reach)]
            states[new] = len(keys) + np.arange(len(new))
            assert block.relations is not None
            edges.append(Facts(first + sources, block.relations[at], states[ends]).take(states[ends] >= 0))
            first, keys, chances = len(keys), np.concatenate([keys, met[new]]), chances[new]
            sizes.append((len(keys), sum(map(len, edges))))
        paths = Facts.joined(*edges)
        return Subgraphs(keys // size, keys % size, paths.askers, paths.codes, paths.answers, sizes)


def _best_of_each(groups: np.ndarray, scores: np.ndarray, most: int) -> np.ndarray:
    """The rows of each group's best. `groups` rise."""
    ranks = np.arange(len(groups)) - np.searchsorted(groups, groups)
    if ranks.max(initial=0) < most:
        return np.arange(len(groups))
    return np.sort(lexical_order([groups, -scores.astype(np.float32)])[ranks < most])

"""Held-out facts, and their filtered ranks among all entities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.ragged import Ragged
from sage.core.seeds import derive, mix, uniform
from sage.core.threads import parallel_map
from sage.evaluation.metrics import summary
from sage.evaluation.terms import Terms
from sage.kernels.relations import count_ranks
from sage.store.facts import NO_FACTS, FactGraph, Facts, read_triples
from sage.store.graph import StoredGraph
from sage.store.holdout import TEST, VALID
from sage.tables.sources import Source

Scores = Callable[[np.ndarray, np.ndarray], np.ndarray]
_HITS = (10, 3, 1)
_TERMS = Terms(
    "questions",
    "popularity",
    "Each held-out fact asks two questions, for its tail and for its head. The answer is ranked among all entities "
    "but the other known answers, and a tie gets its mean rank. A fact with an unknown entity or relation is a miss. "
    "Popularity ranks entities by how often they answer that relation.",
    "Heads are usually harder, since most relations have more of them.",
    {"mrr": ("MRR", "mean of 1 / rank of the answer")}
    | {f"hits_at_{k}": (f"Hits@{k}", f"share of answers in the top {k}") for k in _HITS},
)


@dataclass(frozen=True)
class HeldFacts:
    """`questions` ask for the tails, and then for the heads. `known` lists each one's true answers."""

    graph: FactGraph
    questions: Facts
    known: Ragged
    sampled: bool

    def ranks(self, scores: Scores, at_once: int) -> np.ndarray:
        """Infinite for what the graph lacks."""
        ranks, half = np.full(len(self.questions), np.inf), len(self.questions) // 2

        def rank(entities: np.ndarray, rows: np.ndarray) -> None:
            asked, known, out = self.questions.take(rows), self.known.take(rows), np.empty(len(rows))
            answers, barred = (np.searchsorted(entities, it) for it in (asked.answers, known.values))
            count_ranks(scores(asked.askers, asked.codes), answers, known.offsets, barred, out)
            ranks[rows] = out

        rows = np.flatnonzero(self.questions.known[:half])
        for code, side in ((1, rows), (0, rows + half)):
            pieces = [side[start : start + at_once] for start in range(0, len(side), at_once)]
            parallel_map(partial(rank, self.graph.entities(self.graph.answer_type(code))), pieces)
        return ranks

    def figures(self, ranks: np.ndarray) -> dict[str, Any]:
        methods, half = {"model": ranks, "popularity": self.ranks(_popularity(self.graph), 64)}, len(ranks) // 2
        slices = {"all": slice(None), "asking for tails": slice(half), "asking for heads": slice(half, None)}
        counted = {
            name: (len(ranks[rows]), {method: _metrics(it[rows]) for method, it in methods.items()})
            for name, rows in slices.items()
        }
        return _TERMS.figures(counted) | {"sampled": self.sampled, "unknown": int(np.isinf(ranks).sum())}


def _metrics(ranks: np.ndarray) -> dict[str, Any]:
    return {"mrr": summary(1 / ranks)} | {f"hits_at_{k}": summary((ranks <= k).astype(float)) for k in _HITS}


def _count_answers(lists: Adjacency, first: int) -> np.ndarray:
    """Each node, a code that it answers, and how often."""
    keys, counts = np.unique(((lists.owners + first) << 16) + (lists.columns()["relations"] ^ 1), return_counts=True)
    return np.stack([keys >> 16, keys & 0xFFFF, counts])


def _popularity(graph: FactGraph) -> Scores:
    from scipy.sparse import csr_array

    counted = [] if graph.apart else graph.stored.map_rows(_count_answers, range(graph.graph.num_nodes))
    nodes, codes, counts = np.hstack([*counted, *([_count_answers(graph.added, 0)] if len(graph.given) else [])])
    table = csr_array((counts.astype(np.float32), (codes, nodes)), (graph.graph.num_codes, graph.size))
    by_end = [table[:, graph.entities(graph.answer_type(code))] for code in (0, 1)]
    return lambda askers, codes: by_end[codes[0] % 2][codes].toarray()


def _held_here(graph: StoredGraph, holdout: Any, part: int, share: float, lists: Adjacency, first: int) -> Facts:
    facts = Facts.listed(lists, first + np.arange(len(lists)))
    facts = facts.take(holdout.parts(lists, facts.askers, graph.keys) == part)
    return facts.take(_draws(graph, facts) < share)


def _draws(graph: StoredGraph, facts: Facts) -> np.ndarray:
    keys = mix(mix(facts.askers.astype(np.uint64)) + facts.codes.astype(np.uint64)) + facts.answers.astype(np.uint64)
    return uniform(keys, derive(graph.job.seed, "facts"))


def held_facts(graph: StoredGraph, part: str, most: int) -> HeldFacts | None:
    """At most so many facts of `valid` or `test`; None if there are none. Validation knows nothing of the test."""
    split, testing = graph.job.holdout, part == "test"
    given, context = getattr(split, part), split.context if testing else None
    view = graph.view("train" if not testing else "valid" if isinstance(given, float) else "all")
    facts = FactGraph(graph, view, None if context is None else read_triples(graph, Source(context)))
    share = 1.0
    if not isinstance(given, float):
        held = every = facts.locate(read_triples(graph, Source(given)))
    elif given:
        lists, every = graph.facts("all"), NO_FACTS
        share = 2 * most / (given * len(lists.indices))
        collect = partial(_held_here, graph, graph.holdout, TEST if testing else VALID, share)
        held = Facts.joined(*lists.map_rows(collect, graph.queries))
    else:
        return None
    if not len(held):
        return None
    if testing and not isinstance(split.valid, float):
        every = Facts.joined(every, facts.locate(read_triples(graph, Source(split.valid))))
    questions = held.take(np.argsort(_draws(graph, held), kind="stable")[:most]).both_ways()
    stored = facts.stored_facts(questions.askers, "all" if testing else "valid")
    known = Facts.joined(stored, facts.given, every.take(every.known).both_ways())
    return HeldFacts(
        facts, questions, known.answers_to(questions.askers, questions.codes), len(held) > most or share < 1
    )

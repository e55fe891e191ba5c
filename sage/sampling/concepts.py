"""From a premise and a hypothesis to their subgraph of a knowledge graph (Kapanipathi et al. 2020)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

import numpy as np

from sage.core.ragged import offsets_of, owners_of
from sage.core.texts import SUPERNODE_CODES, Subgraphs
from sage.kernels.pagerank import select_subgraphs
from sage.store.knowledge import Knowledge
from sage.tables.text.examples import split_words

DAMPING = 0.85
PREMISE, HYPOTHESIS = 1, 2
_STOP_WORDS = "a an the is are was were be been being of to and or that this there it its s as has have by"
_ENDINGS = [("s", ""), ("es", ""), ("ies", "y"), ("ed", "e"), ("ed", ""), ("ing", "e"), ("ing", "")]


class Linker:
    """Finds concepts by longest match, from the left, whatever their case. `_` in a name is a space."""

    def __init__(self, names: Sequence[str], stop_words: Sequence[str] | None = None) -> None:
        self._concepts: dict[str, int] = {}
        self._beginnings: set[str] = set()
        self._stop_words = {word.lower() for word in (_STOP_WORDS.split() if stop_words is None else stop_words)}
        for number, name in enumerate(names):
            bare = re.sub(r"^/c/[\w-]+/([^/]+).*", r"\1", name) if name.startswith("/c/") else name  # ConceptNet's URIs
            words = split_words(bare.lower().replace("_", " "))
            self._concepts.setdefault(" ".join(words), number)
            self._beginnings.update(" ".join(words[:count]) for count in range(1, len(words)))
        self._word = lru_cache(1 << 16)(self._find_word)

    def _find_word(self, word: str) -> int:
        """A word that is not a concept is tried without an English ending."""
        if word in self._stop_words or not word[0].isalnum():
            return -1
        stems = [word[: -len(end)] + rest for end, rest in _ENDINGS if word.endswith(end) and len(word) > len(end) + 2]
        stems += [stem[:-1] for stem in stems if stem[-1] == stem[-2]]  # running
        return next((self._concepts[it] for it in (word, *stems) if it in self._concepts), -1)

    def link(self, words: Sequence[str]) -> list[int]:
        """The concept that each word names or helps to name, or -1."""
        lowered, concepts = [word.lower() for word in words], list[int]()
        while (start := len(concepts)) < len(lowered):
            phrase, stop = lowered[start], start + 1
            found = [self._word(phrase)]
            while stop < len(lowered) and phrase in self._beginnings:
                phrase, stop = f"{phrase} {lowered[stop]}", stop + 1
                if phrase in self._concepts and not self._stop_words.issuperset(phrase.split()):
                    found = [self._concepts[phrase]] * (stop - start)
            concepts += found
        return concepts


@dataclass(frozen=True)
class Selected:
    """Pair p has concepts[pairs[p]:pairs[p + 1]], and the n-th of all hears from sources[offsets[n]:offsets[n + 1]].

    `mentions` has each word's place in `concepts`, or -1.
    """

    pairs: np.ndarray
    concepts: np.ndarray
    sides: np.ndarray
    scores: np.ndarray
    offsets: np.ndarray
    sources: np.ndarray
    relations: np.ndarray
    mentions: np.ndarray


class Extractor:
    def __init__(self, knowledge: Knowledge, stop_words: Sequence[str] | None = None) -> None:
        self.knowledge, self.linker = knowledge, Linker(knowledge.names, stop_words)

    def select(self, pairs: Sequence[Sequence[Sequence[str]]], threshold: float) -> Selected:
        """The linked concepts, their neighbours that score above the threshold, and the edges among those."""
        seeds, sides, counts, named = list[int](), list[int](), list[int](), list[int]()
        for pair in pairs:
            linked, words = dict[int, int](), [self.linker.link(words) for words in pair]
            for side, concepts in zip((PREMISE, HYPOTHESIS), words, strict=True):
                linked |= {concept: linked.get(concept, 0) | side for concept in concepts if concept >= 0}
            numbers = {concept: number for number, concept in enumerate(linked, len(seeds))}
            named += [numbers.get(concept, -1) for concept in chain(*words)]
            seeds += linked
            sides += linked.values()
            counts.append(len(linked))
        lists, starts = self.knowledge.lists, offsets_of(np.array(counts, np.int64))
        slots = np.zeros(len(lists), np.int32)  # the system provides only the pages that are touched
        bounds, kept, scores, offsets, sources, edges = select_subgraphs(
            lists.indptr, lists.indices, lists.weights, starts, np.array(seeds, np.int64), DAMPING, threshold, slots
        )
        marks, places = np.zeros(len(kept), np.int64), np.arange(len(seeds)) + (bounds - starts)[owners_of(starts)]
        marks[places], relations = sides, lists.columns()["relations"][edges]
        return Selected(bounds, kept, marks, scores, offsets, sources, relations, np.append(places, -1)[named])

    def joined(self, selected: Selected) -> Subgraphs:
        """With each pair's two supernodes, which are linked both ways to their sentence's concepts."""
        count, pairs, pair = len(selected.concepts), len(selected.pairs) - 1, owners_of(selected.pairs)
        edges = [(owners_of(selected.offsets), selected.sources, selected.relations + SUPERNODE_CODES)]
        for number, side in enumerate((PREMISE, HYPOTHESIS)):
            members = np.flatnonzero(selected.sides & side)
            supers, codes = count + number * pairs + pair[members], np.full(len(members), 2 * number)
            edges += [(supers, members, codes), (members, supers, codes + 1)]
        targets, sources, relations = map(np.concatenate, zip(*edges, strict=True))
        order = np.argsort(targets, kind="stable")
        offsets = offsets_of(np.bincount(targets, minlength=count + 2 * pairs))
        sources, relations = sources[order].astype(np.int32), relations[order].astype(np.int32)
        vectors = self.knowledge.vectors[selected.concepts].astype(np.float32)
        named = selected.mentions >= 0
        mentions = [offsets_of(named), selected.mentions[named]]
        return Subgraphs(vectors, selected.sides, selected.pairs, offsets, sources, relations, mentions)

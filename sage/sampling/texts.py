"""Examples of a text task as arrays, and the parts that their batches are made of."""

import math
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from sage.core.ragged import Ragged, offsets_of, owners_of, spans
from sage.core.seeds import derive, uniform
from sage.core.texts import NEAR, Arcs, Padding, Questions

_BATCHES_A_POOL = 16


def _ragged(column: pa.ChunkedArray, names: list[str] | None = None) -> Ragged:
    """With `names`, each value's place among them, or -1."""
    values = pc.list_flatten(column)
    values = values if names is None else pc.index_in(values, pa.array(names, pa.string())).fill_null(-1)
    return Ragged(offsets_of(np.asarray(pc.list_value_length(column))), np.asarray(values).astype(np.int64))


class Examples:
    """A table of `sage.tables.text.examples`, numbered by the training data's vocabularies.

    `label_names` goes on with the labels that those lack, so that scoring counts them as missed.
    """

    def __init__(self, table: pa.Table, vocabularies: dict[str, list[str]], graphs: list[str]) -> None:
        self.table, self.graphs, known = table, graphs, vocabularies["labels"]
        self.label_names = [*known, *sorted(set(pc.list_flatten(table["labels"]).unique().to_pylist()) - set(known))]
        self.labels = _ragged(table["labels"], self.label_names)
        self.features, self.arcs = (_ragged(table[name], vocabularies[name]) for name in ("features", "arcs"))
        self.heads, self.dependents, self.spans = (_ragged(table[name]) for name in ("heads", "dependents", "spans"))
        self.lengths = np.asarray(table["length"]).astype(np.int64)
        self.sizes = np.asarray(pc.list_value_length(table["words"])).astype(np.int64)
        names = pc.list_element(pc.split_pattern(pc.list_flatten(table["arcs"]), ":", max_splits=1), 0)
        self._graph_of_arc = Ragged(self.arcs.offsets, np.asarray(pc.index_in(names, pa.array(graphs, pa.string()))))

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def texts(self) -> list[list[list[str]]]:
        """Each example's words."""
        return [[words] for words in self.table["words"].to_pylist()]

    @cached_property
    def pairs(self) -> list[list[list[str]]]:
        """The words of each premise and its hypothesis."""
        return [[words[:cut], words[cut:]] for (words,), cut in zip(self.texts, self.spans.values[1::4], strict=True)]

    def token_keys(self, rows: np.ndarray) -> np.ndarray:
        """A hash of 36 bits for each token of these examples."""
        words = (word for row in rows for word in self.texts[row][0][: self.lengths[row]])
        return np.array([xxhash.xxh3_64_intdigest(word.encode()) >> 28 for word in words])

    def arcs_of(self, rows: np.ndarray) -> Arcs:
        """One graph of these examples, in which a row may come twice. Each node has a loop, and each arc two ways."""
        firsts, labels = offsets_of(self.sizes[rows]), self.arcs.take(rows)
        heads, dependents = (it.take(rows).values + firsts[labels.owners] for it in (self.heads, self.dependents))
        selves, graphs = np.arange(firsts[-1]), self._graph_of_arc.take(rows).values
        targets, sources = np.concatenate([selves, dependents, heads]), np.concatenate([selves, heads, dependents])
        directions = np.concatenate([0 * selves, 1 + 2 * graphs, 2 + 2 * graphs])
        named = labels.values >= 0
        codes = np.concatenate([0 * selves, (1 + 2 * labels.values) * named, (2 + 2 * labels.values) * named])
        order, offsets = np.argsort(targets, kind="stable"), offsets_of(np.bincount(targets))
        return Arcs(offsets, *(it[order].astype(np.int32) for it in (sources, directions, codes)))

    def questions_of(self, rows: np.ndarray) -> tuple[np.ndarray, Questions]:
        """A copy of an example's nodes for each of its questions, and the example of each."""
        ends = self.spans.take(rows)
        asked, bounds = ends.owners[::4], ends.values.reshape(-1, 4)
        firsts = offsets_of(self.sizes[rows])
        offsets, nodes = spans(firsts[asked], firsts[asked + 1])
        question = owners_of(offsets)
        places = nodes - firsts[asked][question]
        is_token, marks, members = places < self.lengths[rows][asked][question], [], []
        for side, (start, stop) in enumerate((bounds[:, :2].T, bounds[:, 2:].T)):
            distances = places - places.clip(start[question], stop[question] - 1)
            marks.append(side * (2 * NEAR + 2) + np.where(is_token, distances.clip(-NEAR, NEAR) + NEAR + 1, 0))
            members.append(list(spans(offsets[:-1] + start, offsets[:-1] + stop)))
        return rows[asked], Questions(nodes, question, np.column_stack(marks), members, np.flatnonzero(is_token))


def padding(starts: np.ndarray, lengths: np.ndarray) -> Padding:
    """Runs of nodes as the rows of a matrix."""
    places = np.arange(lengths.max())
    real = places < lengths[:, None]
    mirrored = np.where(real, lengths[:, None] - 1 - places, places) + len(places) * np.arange(len(lengths))[:, None]
    return Padding((starts[:, None] + places) * real, real, mirrored.ravel())


class Epochs:
    """Each epoch takes every example once, in batches of similar lengths, so that little is padding."""

    def __init__(self, lengths: np.ndarray, batch_size: int, seed: int) -> None:
        self.lengths, self.batch_size, self.seed = lengths, batch_size, seed
        self.steps, self._batches = math.ceil(len(lengths) / batch_size), lru_cache(2)(self._epoch)

    def _epoch(self, epoch: int) -> list[np.ndarray]:
        def shuffle(count: int, what: str) -> np.ndarray:
            return np.argsort(uniform(np.arange(count), derive(self.seed, what, epoch)))

        order = shuffle(len(self.lengths), "examples")
        pools = np.arange(len(order)) // (_BATCHES_A_POOL * self.batch_size)
        batches = np.array_split(order[np.lexsort((self.lengths[order], pools))], self.steps)
        return [batches[number] for number in shuffle(self.steps, "batches")]

    def batch(self, step: int) -> np.ndarray:
        return self._batches(step // self.steps)[step % self.steps]

"""Task `embed` for the classic embeddings. They differ from other link models only in how their rows are found."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sage.core.adjacency import Adjacency
from sage.core.errors import DataError, JobError
from sage.core.seeds import derive
from sage.nn.inputs import InputBatch
from sage.nn.lookup import DeepWalk, Solved, WalkOptions
from sage.nn.losses import skip_gram_loss
from sage.nn.options import read_options
from sage.sampling.corpus import Corpus, Pairs
from sage.store.graph import StoredGraph
from sage.tasks.links import LinkTask
from sage.training.workers import Workers

_WALKS_A_NODE, _FEWEST_STEPS = 20, 100
_DECAY_A_VISIT = 0.1


@dataclass(frozen=True)
class WalkBatch:
    pairs: Pairs
    inputs: InputBatch


def corpus_of(graph: StoredGraph, lists: Adjacency, length: int, p: float = 1, q: float = 1) -> Corpus:
    if graph.sharded and (p, q) != (1, 1):
        raise JobError(
            "node2vec needs the whole graph on each machine. Set graph.placement: replicated, or use deepwalk."
        )
    corpus = Corpus(lists, graph.keys, length, p, q)
    if not len(corpus.origins):
        raise DataError("The split leaves no edge to walk on. Lower split.valid and split.test.")
    return corpus


class WalkTask(LinkTask):
    """An example is a walk."""

    @cached_property
    def _options(self) -> WalkOptions:
        assert isinstance(self.network.encoder, DeepWalk)
        return read_options(self.network.encoder.options, self.job.model.options)

    @cached_property
    def _corpus(self) -> Corpus:
        graph = self.graph
        # Only a graph with one relation and one type can be walked along its edges' direction alone.
        along = len(graph.relations) == len(graph.ranges) == 1
        lists = graph.targets(self.view) if along else graph.lists(self.view)
        return corpus_of(graph, lists, **self._options.model_dump(exclude={"window"}))

    def length(self) -> tuple[int, int]:
        steps = math.ceil(len(self._corpus.origins) / (self.job.train.batch_size or 1))
        return steps, max(_WALKS_A_NODE * steps, _FEWEST_STEPS)

    @property
    def weight_decay(self) -> float:
        """The loss is a mean over a step's visits. Decay keeps the vectors from fitting the walks' noise."""
        if self.job.train.weight_decay != "auto":
            return super().weight_decay
        return _DECAY_A_VISIT * self.length()[0] / (len(self._corpus.origins) * self._options.length)

    def batch(self, step: int, workers: Workers) -> Any:
        train = self.job.train
        pairs = self._corpus.pairs(
            step, train.batch_size or 1, self._options.window, train.negatives or 1, self.job.seed
        )
        return WalkBatch(pairs.part(workers.rank, workers.count), self.feed.inputs(pairs.nodes, None))

    def loss(self, batch: Any) -> Tensor:
        vectors, contexts = self.network.inputs(batch.inputs, self.network.device).chunk(2, dim=1)
        return skip_gram_loss(
            vectors,
            contexts,
            batch.pairs.offsets,
            batch.pairs.contexts,
            batch.pairs.weights,
            self.job.train.negatives or 1,
        )


class SolvedTask(LinkTask):
    def length(self) -> tuple[int, int]:
        return 1, 0

    def start(self) -> None:
        from sage.manifold.methods import METHODS
        from sage.manifold.spectra import symmetric_matrix

        encoder, dim = self.network.encoder, self.network.outputs
        assert isinstance(encoder, Solved)
        matrix = symmetric_matrix(self.graph.lists(self.view))
        linked = np.flatnonzero(np.diff(matrix.indptr))
        if len(linked) < 3:
            raise DataError(
                f"{encoder.method} needs 3 nodes with edges, and the split leaves {len(linked)}. Add edges."
            )
        options = dict(read_options(encoder.options, self.job.model.options))
        found = METHODS[encoder.method](matrix[linked][:, linked], dim, derive(self.job.seed, "solve"), **options)
        vectors = np.zeros((self.graph.num_nodes, dim), np.float32)
        vectors[linked, : found.shape[1]] = found
        for name, nodes in self.graph.ranges.items():
            table = self.network.tables[f"ids/{name}"]
            table.values.copy_(torch.from_numpy(vectors[nodes.start : nodes.stop]))
            table.squares.fill_(1)  # marks the rows as trained

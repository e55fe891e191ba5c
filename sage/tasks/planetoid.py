"""Task `classify-nodes` for Planetoid: the labels' loss, plus those of predicting each node's context."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sage.core.blocks import Array
from sage.core.errors import JobError
from sage.core.seeds import derive
from sage.nn.inputs import InputBatch
from sage.nn.losses import skip_gram_loss
from sage.nn.options import read_options
from sage.nn.planetoid import Planetoid, PlanetoidOptions
from sage.sampling.corpus import Corpus
from sage.store.graph import has_features
from sage.tasks.classify import ClassifyNodes, LabelledBatch
from sage.tasks.lookups import WalkBatch, corpus_of
from sage.training.workers import Workers

_MOST_COMPARED = 256


@dataclass(frozen=True)
class _Batch:
    """`alike` weighs each pair of the labelled `peers`: above zero if they share a label, and below if not."""

    labelled: LabelledBatch
    walks: WalkBatch
    peers: InputBatch
    alike: Array


class PlanetoidTask(ClassifyNodes):
    @cached_property
    def _options(self) -> PlanetoidOptions:
        return read_options(PlanetoidOptions, self.job.model.options)

    @cached_property
    def _corpus(self) -> Corpus:
        return corpus_of(self.graph, self.graph.lists(self.view), self._options.length)

    def start(self) -> None:
        name = self.job.candidate_type
        if self.network.encoder.inductive and not has_features(self.graph.node_types[name]):
            raise JobError(f"planetoid-inductive embeds features, and {name} has none. Add some, or use planetoid.")

    def length(self) -> tuple[int, int]:
        steps, usual = super().length()
        return steps, max(usual, 20 * len(self._corpus.origins) // self._options.walks)

    def _alike(self, rows: np.ndarray) -> np.ndarray:
        labels = self.labels.targets(rows)
        same = labels @ labels.T if self.labels.several else labels[:, None] == labels
        return np.asarray(same / max(same.sum(), 1) - ~same / max((~same).sum(), 1), np.float32)

    def batch(self, step: int, workers: Workers) -> _Batch:
        options, seed = self._options, derive(self.job.seed, "step", step)
        pairs = self._corpus.pairs(step, options.walks, options.window, self.job.train.negatives or 1, self.job.seed)
        walks = WalkBatch(pairs.part(workers.rank, workers.count), self.feed.inputs(pairs.nodes, seed))
        peers = self.step_rows(step)[:_MOST_COMPARED]
        inputs = self.feed.inputs(peers + self.graph.candidates.start, seed)
        return _Batch(super().batch(step, workers), walks, inputs, self._alike(peers) / workers.count)

    def _as_contexts(self, inputs: InputBatch) -> tuple[Tensor, Tensor]:
        assert isinstance(self.network.encoder, Planetoid)
        return self.network.encoder.parts(self.network.inputs(inputs, self.network.device))[:2]

    def loss(self, batch: Any) -> Tensor:
        pairs, options = batch.walks.pairs, self._options
        by_graph = skip_gram_loss(
            *self._as_contexts(batch.walks.inputs),
            pairs.offsets,
            pairs.contexts,
            pairs.weights,
            self.job.train.negatives or 1,
        )
        embeddings, contexts = self._as_contexts(batch.peers)
        by_label = (functional.softplus(embeddings @ contexts.T * -batch.alike.sign()) * batch.alike.abs()).sum()
        context = options.graph_context * by_graph + options.label_context * by_label
        return torch.as_tensor(super().loss(batch.labelled) + context)

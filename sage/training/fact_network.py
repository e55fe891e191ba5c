"""Everything that a knowledge graph's model learns, and its loss."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sage.core.blocks import Array, Block
from sage.core.seeds import derive
from sage.kernels.host import unit
from sage.nn.answers import cross_entropy
from sage.nn.decoders import Posterior, Relations
from sage.nn.inputs import InputBatch
from sage.nn.ops import take
from sage.nn.paths import Paths, Profiles
from sage.sampling.subgraphs import Subgraphs
from sage.store.graph import StoredGraph
from sage.training.network import Network, Sampled

_DIVERGENCE = 0.1  # its weight; the full bound fits far worse


@dataclass(frozen=True)
class FactBatch:
    """Questions on a table of entities: some facts asked from their heads, and then the same from their tails.

    `askers` are rows of the table. `bias` is the log of how many entities each row stands for. `weights` sum to 1
    over the workers. `degrees` counts each asker's facts. `source` is what the table's vectors are made from.
    """

    askers: Array
    codes: Array
    weights: Array
    degrees: Array
    bias: Array
    source: InputBatch | Sampled | Block
    subgraphs: Subgraphs | None = None


class FactNetwork(Network):
    def __init__(self, graph: StoredGraph, id_types: list[str], outputs: int) -> None:
        super().__init__(graph, id_types, outputs)
        model, self.options = graph.job.model, graph.job.train
        with torch.random.fork_rng([]):
            torch.manual_seed(derive(graph.job.seed, "decoder"))
            self.relations = Relations(str(model.decoder), outputs, graph.num_codes)
            self.posterior = Posterior(outputs) if self.options.autoencoder == "variational" else None
            self.paths = None
            if isinstance(self.encoder, Profiles):
                self.paths = Paths(model.hidden or 0, outputs, graph.num_codes, model.hops or 0)

    def spaces(self, node_type: str, outputs: np.ndarray) -> dict[str, np.ndarray]:
        candidates = self.relations.decoder.candidates(torch.from_numpy(outputs)).numpy()
        return {f"similar/{node_type}": unit(outputs), f"candidate/{node_type}": candidates}

    def _entities(self, source: InputBatch | Sampled | Block) -> Tensor:
        if isinstance(source, InputBatch):
            return self.first_states(source)
        entities: Tensor = self(source) if isinstance(source, Sampled) else self.encoder(None, [source])
        return entities

    def _with_paths(self, queries: Tensor, entities: Tensor, answers: Tensor, batch: FactBatch) -> Tensor:
        """Entities that a question reaches count for themselves, and its other known answers not at all."""
        graphs, each = batch.subgraphs, torch.arange(len(queries), device=self.device)
        assert graphs and self.paths
        shift, direct = batch.bias.repeat(len(queries), 1), slice(graphs.sizes[0][1])
        shift[graphs.questions, graphs.nodes] = 0
        known = graphs.targets[direct][graphs.codes[direct] == batch.codes[graphs.sources[direct]]]
        shift[graphs.questions[known], graphs.nodes[known]] = -torch.inf
        shift[each, answers] = 0
        scores = torch.addmm(shift, queries, self.relations.decoder.candidates(entities).T)
        scores = scores.index_put((graphs.questions, graphs.nodes), self.paths(graphs, batch.codes, entities), True)
        return functional.cross_entropy(scores, answers.long(), reduction="none") @ batch.weights

    def loss(self, batch: FactBatch) -> Tensor:
        options, weights, half = self.options, batch.weights, len(batch.askers) // 2
        entities, answers, loss = self._entities(batch.source), batch.askers.roll(half), weights.new_zeros(())
        if self.posterior:
            entities, divergences = self.posterior(entities)
            # An entity's facts share its divergence, so that an epoch counts it once.
            loss = _DIVERGENCE * take(divergences[:, None], batch.askers)[:, 0] @ (weights / batch.degrees)
        askers = take(entities, batch.askers)
        queries = self.relations(functional.dropout(askers, self.encoder.shape.dropout, self.training), batch.codes)
        if self.paths:
            loss = loss + self._with_paths(queries, entities, answers, batch)
        else:
            loss = loss + cross_entropy(
                queries, self.relations.decoder.candidates(entities), answers, batch.bias, weights
            )
        if options.relation_loss:
            told = self.relations.relation_loss(askers, askers.roll(half, 0), batch.codes, weights)
            loss = loss + options.relation_loss * told
        if options.penalty:
            loss = loss + options.penalty * self.relations.penalty(askers, queries, batch.codes, weights)
        return loss

"""A trained model's score for every answer to some questions."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from sage.core.blocks import to_device
from sage.core.ragged import distinct
from sage.core.seeds import derive
from sage.nn.compute import matmul
from sage.sampling.subgraphs import FactSampler
from sage.store.facts import FactGraph
from sage.training.fact_network import FactNetwork

_QUESTIONS, _WITH_PATHS, _MOST_CELLS = 256, 64, 1 << 24


class FactScores:
    """`exported` gives a node type's `candidate` vectors. Given triples need a model with paths."""

    def __init__(self, graph: FactGraph, network: FactNetwork, exported: Callable[[str], np.ndarray]) -> None:
        self.graph, self.network, self._exported, job = graph, network, exported, graph.graph.job
        self._sampler = FactSampler(graph, (job.model.fanouts or [0])[0], derive(job.seed, "export", 0))
        self.entities = {name: graph.entities(name) for name in (job.query_type, job.candidate_type)}
        most = max(map(len, self.entities.values()))
        self.questions_at_once = max(8, min(_WITH_PATHS if network.paths else _QUESTIONS, _MOST_CELLS // most))
        self._vectors = {name: self._type_vectors(name) for name in self.entities}

    def _profiles(self, nodes: np.ndarray) -> torch.Tensor:
        profiles: torch.Tensor = self.network.encoder(None, [to_device(self._sampler.hop(nodes), self.network.device)])
        return profiles

    @torch.no_grad()
    def _type_vectors(self, name: str) -> torch.Tensor:
        graph, entities, device = self.graph, self.entities[name], self.network.device
        stored = torch.from_numpy(np.asarray(self._exported(name)[: 0 if graph.apart else None])).to(device)
        if not len(graph.given):
            return stored
        rows = np.flatnonzero(np.isin(entities, graph.given.askers))
        vectors = torch.cat([stored, stored.new_empty((len(entities) - len(stored), stored.shape[1]))])
        vectors[rows] = self.network.relations.decoder.candidates(self._profiles(entities[rows]))
        return vectors

    @torch.no_grad()
    def __call__(self, askers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """(questions, entities of the answers' type). The questions all ask for one type."""
        network, own, other = self.network, self.graph.answer_type(codes[0] ^ 1), self.graph.answer_type(codes[0])
        asked = torch.from_numpy(codes).to(network.device)
        vectors = self._vectors[own][np.searchsorted(self.entities[own], askers), : network.outputs]
        scores = matmul(network.relations(vectors, asked), self._vectors[other].T).cpu().numpy()
        if network.paths:
            model, entities = self.graph.graph.job.model, self.entities[other]
            graphs = self._sampler.subgraphs(askers, model.hops or 0, model.reach or 0)
            nodes = distinct(graphs.nodes)
            local = to_device(replace(graphs, nodes=np.searchsorted(nodes, graphs.nodes)), network.device)
            added = network.paths(local, asked, self._profiles(nodes)).cpu().numpy()
            columns = np.searchsorted(entities, graphs.nodes).clip(max=len(entities) - 1)
            fits = entities[columns] == graphs.nodes
            scores[graphs.questions[fits], columns[fits]] += added[fits]
        return scores

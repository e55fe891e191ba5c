"""A link model after training: its vectors, their tuning and their measurement."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from sage.core.seeds import derive
from sage.evaluation.heldout import HeldOut
from sage.evaluation.metrics import K, ranking_metrics
from sage.inference.blend import Amounts, Blend, amounts_from_json, prior_amounts
from sage.inference.blend_fit import fit_amounts
from sage.inference.learned import Layers, edge_gates, node_inputs
from sage.inference.serving import stored_queries
from sage.inference.states import States
from sage.inference.sweep import stored_chunk, sweep
from sage.nn.history import HistoryEncoder
from sage.retrieval.covisits import Covisits
from sage.retrieval.index import FLAT_UP_TO
from sage.retrieval.merged import exact_index
from sage.retrieval.recommender import Queries, Recommender
from sage.retrieval.rerank import Reranker
from sage.store.graph import StoredGraph, has_features
from sage.training.network import Network


def embedder_of(graph: StoredGraph, view: str, network: Network, tuning: dict[str, Any]) -> Blend | Layers:
    network = network.on_cpu() if graph.sharded else network
    gates = edge_gates(network, graph.edge_features())
    if not isinstance(network.encoder, HistoryEncoder):
        return Layers(graph, view, network, gates)
    learned = {name: values.cpu().numpy() for name, values in network.encoder.state_dict().items()}
    amounts = amounts_from_json(tuning["blend"]) if "blend" in tuning else prior_amounts(graph, learned)
    return Blend(graph, view, amounts, network.id_types, partial(node_inputs, graph, network), gates)


class Trial:
    """A network's vectors on one view of the graph, held for a while to be tuned or measured."""

    def __init__(self, graph: StoredGraph, view: str, network: Network, tuning: dict[str, Any]) -> None:
        self.graph, self.view, self.job = graph, view, graph.job
        self.embedder = embedder = embedder_of(graph, view, network, tuning)
        # The last pass runs only for the users who are asked about.
        passes = (
            [*embedder.part_passes(), embedder.candidate_pass()]
            if isinstance(embedder, Blend)
            else embedder.passes(True)
        )
        self.states = sweep(graph, embedder.lists, passes, States(embedder.given_states()))

    @cached_property
    def allowed(self) -> np.ndarray | None:
        """Not the candidates that only held-out edges name: knowing that they will come is a leak."""
        nodes, name = self.graph.candidates, self.job.candidate_type
        exists = self.embedder.lists.degrees_of(nodes) > 0
        if has_features(self.graph.node_types[name]):
            for rows in np.array_split(unlinked := np.flatnonzero(~exists), 1 + len(unlinked) // 10_000):
                exists[rows] = self.graph.features(name).take(rows).present
        return None if exists.all() else exists

    def queries(self, users: np.ndarray) -> Queries:
        name, embedder = f"query/{self.job.query_type}", self.embedder
        positions = np.maximum(users, self.graph.queries.start)
        if isinstance(embedder, Blend):
            chunk = stored_chunk(self.graph, self.job.query_type, positions, embedder.lists.take(positions))
            vectors = embedder.query_pass().compute(chunk, self.states)[name]
        else:
            vectors = self.states.stored[name].at(positions)
        return stored_queries(self.graph, self.view, users, vectors)

    def recommender(self, covisits: Covisits | None = None, fitted: dict[str, Any] | None = None) -> Recommender:
        index = exact_index(self.states.stored[f"candidate/{self.job.candidate_type}"].values)
        reranks = covisits is not None and self.job.task == "recommend"
        return Recommender(index, partial(Reranker, covisits, fitted) if reranks else None, self.job.exclude_seen)  # type: ignore[arg-type]

    def ndcg(self, held: HeldOut) -> np.ndarray:
        top, _ = self.recommender().top(self.queries(held.users), K, self.allowed)
        return ranking_metrics(top, held.truth)["ndcg"]

    def _use(self, blend: Blend, amounts: Amounts) -> None:
        blend.amounts = amounts
        sweep(self.graph, blend.lists, [blend.candidate_pass()], self.states)

    def tune_blend(self, held: HeldOut, judged_on: int) -> dict[str, Any]:
        """The fit minimises a loss, so the ranking metric decides how far to follow it from the prior."""
        blend, count = self.embedder, len(self.graph.candidates)
        usable = np.append(np.ones(count, bool) if self.allowed is None else self.allowed, False)
        known = held.only(usable[np.minimum(held.truth.values, count)])
        if not isinstance(blend, Blend) or not len(known):
            return {}
        prior, fitted = (
            blend.amounts,
            fit_amounts(blend, self.states, known.users, known.truth, known.strengths),
        )
        choices = [
            {name: prior[name] + share * (fitted[name] - prior[name]) for name in prior} for share in (0, 0.5, 1)
        ]
        scores = []
        for amounts in choices:
            self._use(blend, amounts)
            scores.append(self.ndcg(held.first(judged_on)).mean())
        self._use(blend, max(zip(scores, range(3), choices, strict=True))[2])
        return {"blend": {name: values.tolist() for name, values in blend.amounts.items()}}

    def tune_reranker(self, held: HeldOut, covisits: Covisits) -> dict[str, Any]:
        recommender, seed = self.recommender(covisits), derive(self.job.seed, "rerank")
        recommender.fit_reranker(self.queries(held.users), held.truth, held.strengths, self.allowed, seed)
        return {"rerank": recommender.reranker.to_json()}


def affordable_users(candidates: int, wanted: int) -> int:
    """Exact search costs users times candidates, so a large catalogue is measured on fewer users."""
    return max(wanted // 10, min(wanted, wanted * 2 * FLAT_UP_TO // candidates))

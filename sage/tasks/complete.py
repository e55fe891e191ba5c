"""Task `complete`: rank the missing end of a fact above all other entities."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from sage.core.decoders import DECODERS, Maths
from sage.core.job import Job
from sage.core.progress import Reporter
from sage.core.ragged import Ragged
from sage.evaluation.facts import HeldFacts, held_facts
from sage.inference.export import export_states
from sage.inference.fact_scores import FactScores
from sage.inference.indexing import index_spaces
from sage.inference.learned import Layers, edge_gates
from sage.inference.states import States
from sage.inference.sweep import sweep
from sage.nn.decoders import DecoderAlone
from sage.retrieval.index import TUNING_QUERIES
from sage.store.facts import FactGraph
from sage.store.graph import StoredGraph
from sage.store.segments import Segment
from sage.tasks.base import Task
from sage.tasks.fact_batches import FactBatches
from sage.tasks.fact_settings import DEFAULTS, settled
from sage.tasks.ranking import affordable_users
from sage.training.fact_network import FactBatch, FactNetwork
from sage.training.workers import Workers

# Facts to validate and to report on. A question with paths costs about a hundred times as much.
_MOST_FACTS = {False: (5_000, 50_000), True: (1_000, 25_000)}
_OFTEN_LINKED = 0.02


class Complete(Task):
    defaults: ClassVar[dict[str, dict[str, Any]]] = DEFAULTS
    metric = "MRR"
    network: FactNetwork

    @classmethod
    def settled(cls, job: Job) -> Job:
        return settled(job)

    @classmethod
    def network_for(cls, graph: StoredGraph, id_types: list[str], outputs: int) -> FactNetwork:
        return FactNetwork(graph, id_types, outputs)

    @classmethod
    def outputs(cls, graph: StoredGraph) -> int:
        return graph.job.model.dim or 0

    def _held(self, part: str, reporting: bool) -> HeldFacts | None:
        most = _MOST_FACTS[bool(self.network.paths)][reporting]
        return held_facts(self.graph, part, affordable_users(len(self.graph.candidates), most))

    @cached_property
    def _valid(self) -> HeldFacts | None:
        return self._held("valid", reporting=False)

    def _ends_are_often_linked(self) -> bool:
        """If the facts to be found often join entities that another fact joins, training must show such facts too."""
        if self._valid is None or not (known := self._valid.questions.known).any():
            return False
        asked = self._valid.questions.take(known)
        facts = self._valid.graph.stored_facts(asked.askers)
        linked = Ragged.from_pairs(facts.askers, facts.answers, self.graph.num_nodes)
        return bool(linked.contains(asked.askers, asked.answers).mean() > _OFTEN_LINKED)

    @cached_property
    def _batches(self) -> FactBatches:
        hides_pairs = not (self.network.paths and self._ends_are_often_linked())
        return FactBatches(FactGraph(self.graph, self.view), self.network, self.feed, hides_pairs)

    def length(self) -> tuple[int, int]:
        per_epoch, facts = self._batches.steps_per_epoch, self._batches.count
        if self.network.paths:  # it learns only about relations, so more facts need few more steps
            return per_epoch, min(3 * per_epoch, 4000) + 100
        epochs = 24 if isinstance(self.network.encoder, DecoderAlone) else 4  # an encoder soon overfits
        return per_epoch, max(math.ceil(max(1, epochs * min(1, (3e5 / facts) ** 0.5)) * per_epoch), 400)

    def batch(self, step: int, workers: Workers) -> FactBatch:
        return self._batches.batch(step, workers)

    def loss(self, batch: FactBatch) -> Tensor:
        return self.network.loss(batch)

    @property
    def can_validate(self) -> bool:
        return self._valid is not None

    def _layers(self, view: str) -> Layers:
        network = self.network.on_cpu() if self.graph.sharded else self.network
        return Layers(self.graph, view, network, edge_gates(network, self.graph.edge_features()))

    def _ranks(self, held: HeldFacts, model: Segment | None = None) -> np.ndarray:
        exported: Callable[[str], np.ndarray]
        if model:
            exported = lambda name: model.array(f"states/candidate/{name}")  # noqa: E731
        else:
            layers = self._layers(held.graph.view)
            states = sweep(self.graph, layers.lists, layers.passes(True), States(layers.given_states()))
            exported = lambda name: states.stored[f"candidate/{name}"].values  # noqa: E731
        scores = FactScores(held.graph, self.network, exported)
        return held.ranks(scores, scores.questions_at_once)

    def validate(self) -> np.ndarray:
        assert self._valid
        return 1 / self._ranks(self._valid)

    def measure(self, part: str, tuning: dict[str, Any], model: Segment | None = None) -> dict[str, Any] | None:
        held = self._held(part, reporting=True)
        return held.figures(self._ranks(held, model)) if held else None

    def export(self, tuning: dict[str, Any], model: Segment, reporter: Reporter) -> None:
        export_states(self._layers(self.view), model, reporter)
        model.put_array("relations", weights := self.network.relations.weight.detach().cpu().numpy())
        typical = {} if self.network.paths else self._typical_queries(model, weights)
        model.about["asked"] = list(typical)
        for name, queries in typical.items():
            model.put_array(f"typical/{name}", queries[:: 1 + len(queries) // TUNING_QUERIES])
        index_spaces(self.graph, model, reporter)

    def _typical_queries(self, model: Segment, weights: np.ndarray) -> dict[str, np.ndarray]:
        """By the space that they search: an index is tuned on them."""
        job, facts, queries = self.job, self._batches.facts(0)[0], dict[str, list[np.ndarray]]()
        decoder = DECODERS[str(job.model.decoder)](self.network.outputs, Maths())
        for nodes, codes, own, other in (
            (facts.askers, facts.codes, job.query_type, job.candidate_type),
            (facts.answers, facts.codes ^ 1, job.candidate_type, job.query_type),
        ):
            askers = model.array(f"states/candidate/{own}")[nodes - self.graph.ranges[own].start][:, : decoder.dim]
            queries.setdefault(f"candidate/{other}", []).append(decoder.queries(askers, weights, codes))
        return {name: np.concatenate(parts, dtype=np.float32) for name, parts in queries.items()}

"""Tasks `recommend` and `embed`: rank a node's neighbours in the predicted relation above other nodes."""

import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from sage.core.adjacency import Adjacency
from sage.core.errors import DataError
from sage.core.progress import Reporter
from sage.evaluation.heldout import HeldOut, held_out
from sage.evaluation.metrics import K
from sage.evaluation.ranking import measure_ranking
from sage.inference.blend import Blend
from sage.inference.export import export_states
from sage.inference.indexing import index_spaces
from sage.inference.serving import covisits_of, open_recommender, save_covisits, stored_queries
from sage.nn.history import HistoryEncoder
from sage.nn.losses import ranking_loss
from sage.nn.ops import take, unit
from sage.sampling.registry import sampler_class
from sage.sampling.traverse import Interactions, Traverse
from sage.store.graph import StoredGraph
from sage.store.live import LiveGraph
from sage.store.segments import Segment
from sage.tasks.base import Task
from sage.tasks.link_batches import Histories, LinkBatch, LinkBatches
from sage.tasks.ranking import Trial, affordable_users, embedder_of
from sage.training.workers import Workers

_USERS_TO_VALIDATE, _USERS_TO_TUNE, _USERS_TO_REPORT = 3_000, 20_000, 10_000


def usual_steps(per_epoch: int, edges: int, two_towers: bool) -> int:
    # A larger graph repeats its patterns within an epoch, and so needs fewer.
    epochs = (80 if two_towers else 3) * min(1, (1e6 / edges) ** 0.5)
    return max(math.ceil(max(epochs, 1) * per_epoch), min(600, 100 + edges // 100))


class LinkTask(Task):
    defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "model": {"fanouts": [10, 5]},
        "train": {
            "batch_size": 1024,
            "learning_rate": 0.001,
            "table_learning_rate": 0.3,
            "patience": 3,
            "loss": "softmax",
            "negatives": 1024,
            "temperature": 0.1,
        },
    }
    metric = f"NDCG@{K}"

    @classmethod
    def outputs(cls, graph: StoredGraph) -> int:
        return graph.job.model.dim or 0

    @property
    def _two_towers(self) -> bool:
        return isinstance(self.network.encoder, HistoryEncoder)

    @property
    def adjacency(self) -> Adjacency:
        # A history is a node's own edges, whichever way they point.
        return self.graph.lists(self.view) if self._two_towers else self.graph.adjacency(self.view)

    @cached_property
    def _interactions(self) -> Interactions:
        graph = self.graph
        found = Interactions(
            graph.targets(self.view), graph.sources(self.view), graph.queries, graph.candidates, graph.keys
        )
        if not len(found.edges):
            raise DataError("The split leaves no edge to train on. Lower split.valid and split.test.")
        return found

    @cached_property
    def traverse(self) -> Traverse:
        options = (self.job.train.batch_size, self.job.seed, self.job.samplers.temporal)
        return sampler_class(self.job, "traverse")(self._interactions, *options)

    @cached_property
    def _batches(self) -> LinkBatches:
        return LinkBatches(self.job, self._interactions, self.traverse, self.feed, self._two_towers)

    def length(self) -> tuple[int, int]:
        steps = self.traverse.steps_per_epoch
        return steps, usual_steps(steps, len(self._interactions.edges), self._two_towers)

    def batch(self, step: int, workers: Workers) -> LinkBatch:
        return self._batches.batch(step, workers)

    def loss(self, batch: LinkBatch) -> Tensor:
        network, source = self.network, batch.source
        if isinstance(source, Histories):
            assert isinstance(network.encoder, HistoryEncoder)
            table = unit(network.inputs(source.inputs, network.device))
            queries = network.encoder.queries(table, network.gated(source.block, source.gates), batch.queries)
        else:
            table = unit(network(source))
            queries = take(table, batch.queries)  # type: ignore[arg-type]
        return ranking_loss(queries, table, batch.contrast, self.job.train)

    @cached_property
    def _valid(self) -> HeldOut | None:
        return held_out(self.graph, "valid", affordable_users(len(self.graph.candidates), _USERS_TO_TUNE))

    @property
    def can_validate(self) -> bool:
        return self._valid is not None

    def validate(self) -> np.ndarray:
        assert self._valid
        return Trial(self.graph, self.view, self.network, {}).ndcg(
            self._valid.first(affordable_users(len(self.graph.candidates), _USERS_TO_VALIDATE))
        )

    def tune(self) -> dict[str, Any]:
        if self._valid is None:
            return {}
        trial = Trial(self.graph, self.view, self.network, {})
        tuning = trial.tune_blend(self._valid, affordable_users(len(self.graph.candidates), _USERS_TO_REPORT))
        if self.job.task == "recommend":
            tuning |= trial.tune_reranker(self._valid, covisits_of(self.graph, self.view))
        return tuning

    def measure(self, part: str, tuning: dict[str, Any], model: Segment | None = None) -> dict[str, Any] | None:
        graph = self.graph
        held = held_out(self.graph, part, affordable_users(len(self.graph.candidates), _USERS_TO_REPORT))
        if held is None:
            return None
        if model is None:
            trial, covisits = Trial(graph, held.view, self.network, tuning), covisits_of(graph, held.view)
            recommender = trial.recommender(covisits, tuning.get("rerank"))
            return measure_ranking(graph, held, recommender, trial.queries(held.users), covisits, trial.allowed)
        recommender = open_recommender(LiveGraph(graph), model)
        covisits = recommender.reranker.graph if self.job.task == "recommend" else covisits_of(graph, held.view)
        vectors = model.array(f"states/query/{self.job.query_type}")[np.maximum(held.users - graph.queries.start, 0)]
        return measure_ranking(
            graph, held, recommender, stored_queries(graph, held.view, held.users, vectors), covisits, None
        )

    def export(self, tuning: dict[str, Any], model: Segment, reporter: Reporter) -> None:
        embedder = embedder_of(self.graph, self.view, self.network, tuning)
        export_states(embedder, model, reporter)
        model.about["tuning"] = tuning
        if isinstance(embedder, Blend):
            described = {"amounts": embedder.amounts, "context": embedder.context}
            model.about["blend"] = {
                key: {name: it.tolist() for name, it in arrays.items()} for key, arrays in described.items()
            }
        index_spaces(self.graph, model, reporter)
        if self.job.task == "recommend":
            with reporter.stage("co-visits") as stage:
                save_covisits(model, covisits_of(self.graph, self.view))
                stage.count, stage.unit = len(self.graph.candidates), "items"

"""Tasks `recommend` and `embed`: rank a node's neighbours in the predicted relation above other nodes."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from sage.core.adjacency import Adjacency
from sage.core.blocks import Array, Block
from sage.core.errors import DataError
from sage.core.progress import Reporter
from sage.core.ragged import Ragged, distinct, offsets_of, owners_of
from sage.core.seeds import derive
from sage.evaluation.heldout import HeldOut, held_out
from sage.evaluation.metrics import K
from sage.evaluation.ranking import measure_ranking
from sage.inference.blend import Blend
from sage.inference.export import export_states, index_spaces
from sage.inference.serving import covisits_of, open_recommender, save_covisits, stored_queries
from sage.nn.history import HistoryEncoder
from sage.nn.inputs import InputBatch
from sage.nn.losses import Contrast, ranking_loss
from sage.nn.ops import take, unit
from sage.sampling.batches import relabel
from sage.sampling.hidden import Hidden
from sage.sampling.negatives import HardNegatives, Negatives
from sage.sampling.neighbours import Neighbours
from sage.sampling.registry import sampler_class
from sage.sampling.traverse import Examples, Interactions, Traverse
from sage.store.graph import StoredGraph
from sage.store.segments import Segment
from sage.tasks.base import Task
from sage.tasks.ranking import Trial, affordable_users, embedder_of
from sage.training.network import Sampled
from sage.training.workers import Workers

_USERS_TO_VALIDATE, _USERS_TO_TUNE, _USERS_TO_REPORT = 3_000, 20_000, 10_000
_WEAK_EDGES = 4


@dataclass(frozen=True)
class _Histories:
    """What the default model reads: inputs for a table of nodes, and the queries' neighbours among them."""

    inputs: InputBatch
    block: Block
    gates: InputBatch | None


@dataclass(frozen=True)
class LinkBatch:
    """`nodes` is the table that `contrast` and `queries` name rows of."""

    nodes: Array
    queries: Array | None
    contrast: Contrast
    source: Sampled | _Histories


class LinkTask(Task):
    defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "model": {"fanouts": [10, 5]},
        "train": {
            "batch_size": 1024,
            "learning_rate": 0.003,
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
    def _negatives(self) -> Negatives:
        return sampler_class(self.job, "negatives")(self._interactions)

    @cached_property
    def _hard_negatives(self) -> HardNegatives:
        return HardNegatives(self._interactions, self.job.train.hard_ranks)

    @cached_property
    def _popularity(self) -> np.ndarray:
        return self._interactions.popularity()

    def length(self) -> tuple[int, int]:
        steps, edges = self.traverse.steps_per_epoch, len(self._interactions.edges)
        # A larger graph repeats its patterns within an epoch, and so needs fewer.
        epochs = (80 if self._two_towers else 5) * min(1, (1e6 / edges) ** 0.5)
        return steps, max(math.ceil(max(epochs, 1) * steps), min(600, 100 + edges // 100))

    def _weaker(self, examples: Examples, seed: int) -> Ragged:
        """For each target, some of its query's lighter edges."""
        queries = examples.queries[examples.targets.owners].astype(self.adjacency.indices.dtype)
        others = Neighbours(self._interactions.targets, self.graph.keys).hop(queries, _WEAK_EDGES, seed)
        assert examples.weights is not None
        return Ragged(others.offsets, others.indices).filter(
            others.weights < examples.weights[owners_of(others.offsets)]
        )

    def batch(self, step: int, workers: Workers) -> LinkBatch:
        options, seed = self.job.train, derive(self.job.seed, "step", step)
        whole = self.traverse.examples(step)
        strengths = np.ones(len(whole.targets.values)) if whole.weights is None else np.sqrt(whole.weights)
        total = (strengths / whole.targets.lengths[whole.targets.owners]).sum()
        drawn, chances = self._negatives.sample(whole, options.negatives or 0, derive(seed, "negatives"))
        first, second = whole.hidden_pairs()
        mine, rivals = whole.part(workers.rank, workers.count), {}
        if options.weak_margin:
            weaker = self._weaker(whole, derive(seed, "weaker"))
            first = np.append(first, whole.queries[whole.targets.owners][weaker.owners])
            second = np.append(second, weaker.values)
            rivals["weaker"] = self._weaker(mine, derive(seed, "weaker"))
        hidden, kind = Hidden(first, second), self.adjacency.indices.dtype
        if hard := min(options.hard_negatives or 0, step // self.traverse.steps_per_epoch):
            owners = mine.queries[mine.targets.owners].astype(kind)
            rivals["hard"] = self._hard_negatives.sample(owners, hard, derive(seed, "hard"), hidden)
        if not len(drawn):  # in-batch negatives of a step with no examples
            drawn, chances = np.array([self.graph.candidates.start]), np.ones(1)
        negatives, firsts, counts = np.unique(drawn, return_index=True, return_counts=True)
        lists = {"targets": mine.targets.values, **{name: it.values for name, it in rivals.items()}}
        block = None
        if self._two_towers:
            block = self.feed.sampler.hop(
                mine.queries.astype(kind), (self.job.model.fanouts or [0])[0], seed, hidden, mine.times
            )
            lists["history"] = block.indices
        if not self._two_towers or self.feed.has_inputs(self.job.query_type):
            lists["queries"] = mine.queries
        nodes, local = relabel(negatives, np.concatenate(list(lists.values()), dtype=kind), self.graph.num_nodes)
        rows = dict(
            zip(
                lists,
                np.split(local, offsets_of(np.array([len(it) for it in lists.values()]))[1:-1]),
                strict=True,
            )
        )
        known = [(mine.targets.owners, rows["targets"])]
        if block is not None:
            known += [(owners_of(block.offsets), rows["history"])] * self.job.exclude_seen
            source: Sampled | _Histories = _Histories(
                self.feed.inputs(nodes, seed), replace(block, indices=rows["history"]), self.feed.gates(block)
            )  # type: ignore[arg-type]
        else:
            nodes, before = self._with_times(nodes, rows, mine, whole)
            source = self.feed.sample(nodes, self.job.model.fanouts or [], seed, hidden, before)
        masked = distinct(np.concatenate([(owners * len(negatives) + at)[at < len(negatives)] for owners, at in known]))
        weights = np.ones(len(rows["targets"])) if mine.weights is None else np.sqrt(mine.weights)
        contrast = Contrast(
            offsets=mine.targets.offsets,
            targets=rows["targets"],
            weights=(weights / mine.targets.lengths[mine.targets.owners] / total).astype(np.float32),
            target_bias=self._bias(mine.targets.values, hidden=1),
            negative_bias=self._bias(negatives, hidden=0),
            log_counts=np.log(counts / (len(drawn) * chances[firsts])).astype(np.float32),
            masked=list(np.divmod(masked, len(negatives))),
            **{name: [it.offsets, rows[name]] for name, it in rivals.items()},
        )
        return LinkBatch(nodes, rows.get("queries"), contrast, source)

    def _with_times(
        self, nodes: np.ndarray, rows: dict[str, np.ndarray], mine: Examples, whole: Examples
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Give each query and target a row of its own, seen at its edge's time; negatives, at the step's earliest."""
        if mine.times is None or whole.times is None:
            return nodes, None
        before = [
            np.full(len(nodes), whole.times.min(initial=np.inf)),
            mine.times,
            mine.times[mine.targets.owners],
        ]
        own = np.arange(len(nodes), len(nodes) + len(mine.queries) + len(mine.targets.values), dtype=nodes.dtype)
        rows["queries"], rows["targets"] = np.split(own, [len(mine.queries)])
        return np.concatenate([nodes, mine.queries, mine.targets.values], dtype=nodes.dtype), np.concatenate(before)

    def _bias(self, candidates: np.ndarray, hidden: int) -> np.ndarray:
        """A target's degree does not count the edge that is being predicted."""
        degrees = self._popularity[candidates - self.graph.candidates.start] - hidden
        return (self._two_towers * HistoryEncoder.POPULARITY * np.log1p(np.maximum(degrees, 0))).astype(np.float32)

    def loss(self, batch: LinkBatch) -> Tensor:
        network, source = self.network, batch.source
        if isinstance(source, _Histories):
            assert isinstance(network.encoder, HistoryEncoder)
            table = unit(network.inputs(source.inputs, network.device))
            queries = network.encoder.queries(table, network.gated(source.block, source.gates), batch.queries)
        else:
            table = unit(network(source))
            queries = take(table, batch.queries)  # type: ignore[arg-type]
        return ranking_loss(queries, table, batch.contrast, self.job.train)

    @cached_property
    def _valid(self) -> HeldOut | None:
        return held_out(self.graph, "valid", affordable_users(self.graph, _USERS_TO_TUNE))

    @property
    def can_validate(self) -> bool:
        return self._valid is not None

    def validate(self) -> np.ndarray:
        assert self._valid
        return Trial(self.graph, self.view, self.network, {}).ndcg(
            self._valid.first(affordable_users(self.graph, _USERS_TO_VALIDATE))
        )

    def tune(self) -> dict[str, Any]:
        if self._valid is None:
            return {}
        trial = Trial(self.graph, self.view, self.network, {})
        tuning = trial.tune_blend(self._valid, affordable_users(self.graph, _USERS_TO_REPORT))
        if self.job.task == "recommend":
            tuning |= trial.tune_reranker(self._valid, covisits_of(self.graph, self.view))
        return tuning

    def measure(self, part: str, tuning: dict[str, Any], model: Segment | None = None) -> dict[str, Any] | None:
        graph, held = self.graph, held_out(self.graph, part, affordable_users(self.graph, _USERS_TO_REPORT))
        if held is None:
            return None
        if model is None:
            trial, covisits = Trial(graph, held.view, self.network, tuning), covisits_of(graph, held.view)
            recommender = trial.recommender(covisits, tuning.get("rerank"))
            return measure_ranking(graph, held, recommender, trial.queries(held.users), covisits, trial.allowed)
        recommender = open_recommender(graph, model)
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

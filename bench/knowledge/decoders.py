"""ComplEx on FB15k-237 in Sage and in PyKEEN: the same loss over all entities, and ranks from the same weights."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from bench.knowledge.clock import in_turns, task_of
from sage.core.blocks import to_device
from sage.core.progress import Reporter
from sage.evaluation.facts import held_facts
from sage.nn.compute import matmul
from sage.store.facts import FactGraph, Facts, read_triples
from sage.tables.sources import Source
from sage.training.loop import Loop, Plan

DIM, FACTS, RANKED = 512, 512, 2000
_SETTINGS = {"model.dim": DIM, "train.batch_size": FACTS, "train.negatives": 1 << 20}
_SETTINGS |= {"train.penalty": 0, "train.relation_loss": 0}


def _sage_step(precision: str) -> tuple[Any, Callable[[], Any]]:
    task = task_of(_SETTINGS | {"train.precision": precision})
    loop = Loop(task.job, task, Plan("train", 100, 100), None, Reporter(quiet=True))
    return task, lambda: loop._take_step(to_device(task.batch(0, loop.workers), task.network.device))


def _products(rows: int, entities: int, kind: torch.dtype, training: bool) -> Callable[[], Any]:
    queries, table = torch.randn(rows, DIM).to(kind), torch.randn(entities, DIM).to(kind)

    def multiply() -> None:
        for part in queries.split(512):
            scores = matmul(part, table.T)
            if training:
                matmul(scores, table), matmul(part.T, scores)

    return multiply


def _as_triples(facts: Facts) -> torch.Tensor:
    return torch.from_numpy(np.column_stack([facts.askers, facts.codes // 2, facts.answers]))


def timings() -> dict[str, Any]:
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import ComplEx
    from pykeen.triples import CoreTriplesFactory

    (task, step), (_, fast_step) = _sage_step("fp32"), _sage_step("auto")
    graph, count = task.graph, task.graph.num_nodes
    train = _as_triples(Facts.joined(Facts.listed(graph.facts(), np.arange(count))))
    factory = CoreTriplesFactory.create(train, count, graph.num_codes // 2, create_inverse_triples=True)
    peer = ComplEx(triples_factory=factory, embedding_dim=DIM // 2, regularizer=None, random_seed=0)
    optimiser, asked = torch.optim.Adagrad(peer.parameters(), 0.1), task._batches.facts(0)[0].both_ways()
    pairs, answers = torch.from_numpy(np.column_stack([asked.askers, asked.codes ^ 1])), torch.from_numpy(asked.answers)

    def peer_step() -> None:
        torch.nn.functional.cross_entropy(peer.score_t(pairs), answers).backward()
        optimiser.step()
        optimiser.zero_grad()

    steps = {"Sage": step, "Sage, bf16": fast_step, "PyKEEN": peer_step}
    training = in_turns(steps | {"products": _products(len(asked), count, torch.float32, True)})

    network, mrr = task.network.eval(), dict[str, float]()
    with torch.no_grad():  # PyKEEN numbers a relation's inverse after it, and Sage before
        next(peer.entity_representations[0].parameters()).copy_(network.tables["ids/entity"].values)
        next(peer.relation_representations[0].parameters()).copy_(
            network.relations.weight[np.arange(graph.num_codes) ^ 1]
        )
    held = [
        FactGraph(graph, "all").locate(read_triples(graph, Source(it)))
        for it in (graph.job.holdout.valid, graph.job.holdout.test)
    ]
    known = [train, *(_as_triples(it.take(it.known)) for it in held)]
    ranked = held_facts(graph, "test", RANKED).questions.take(slice(RANKED))

    def sage_ranks() -> None:
        ranks = task._ranks(held_facts(graph, "test", RANKED))
        mrr["Sage"] = float(np.mean(1 / ranks[np.isfinite(ranks)]))

    def peer_ranks() -> None:
        options = {"batch_size": 256, "additional_filter_triples": known, "use_tqdm": False}
        results = RankBasedEvaluator().evaluate(peer, _as_triples(ranked.take(ranked.known)), **options)
        mrr["PyKEEN"] = float(results.get_metric("both.realistic.inverse_harmonic_mean_rank"))

    rankers = {"Sage": sage_ranks, "PyKEEN": peer_ranks, "products": _products(2 * RANKED, count, torch.float32, False)}
    seconds = {"training": training, "evaluation": in_turns(rankers, 2)}
    assert abs(mrr["Sage"] - mrr["PyKEEN"]) < 0.01 * mrr["PyKEEN"], mrr
    return {"seconds": seconds, "mrr": mrr, "peer": version("pykeen")}

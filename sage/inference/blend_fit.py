"""Fitting the blend's few dozen numbers to validation edges, by gradient descent on their softmax loss."""

import numpy as np
import torch
from torch import Tensor

from sage.core.ragged import Ragged, distinct
from sage.core.seeds import derive
from sage.inference.blend import (
    Amounts,
    Blend,
    Maths,
    candidate_vectors,
    edge_weights,
    history_states,
    query_vectors,
)
from sage.inference.states import States
from sage.inference.sweep import stored_chunk
from sage.nn.adam import Adam
from sage.nn.ops import gather_sum, scores, unit

_STEPS, _RATE = 60, 0.06
_QUERIES, _HISTORY, _TARGETS, _NEGATIVES = 256, 128, 32, 2048
_PRIOR_STRENGTH = 1.0
_TORCH = Maths(torch.exp, unit)


def _tensors(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(values) for name, values in arrays.items()}


class _Fit:
    def __init__(self, blend: Blend, states: States, users: np.ndarray, truth: Ragged, strengths: np.ndarray) -> None:
        self.blend, self.states, self.users, self.truth, self.strengths = (
            blend,
            states,
            users,
            truth,
            strengths,
        )
        self.graph, self.lists = blend.graph, blend.lists
        self.random = np.random.default_rng(derive(self.graph.job.seed, "blend"))
        signals = self.lists.map_rows(lambda lists, _: blend.popularity_signals(lists), self.graph.candidates)
        self.signals = np.concatenate(signals)
        chances = np.sqrt(np.exp(self.signals[:, 0], dtype=float) + 1)
        self.chances = chances / chances.sum()
        self.cumulative = np.cumsum(self.chances)

    def _parts(self, node_type: str, positions: np.ndarray, role: str) -> tuple[dict[str, Tensor], Tensor]:
        degrees = self.lists.indptr[positions + 1] - self.lists.indptr[positions]
        chunk = stored_chunk(self.graph, node_type, positions, self.lists.rows(0, 0))
        return _tensors(self.blend.parts(chunk, self.states, role)), torch.from_numpy(self.blend.level(degrees))

    def _queries(self, amounts: Amounts, users: np.ndarray) -> Tensor:
        lists = self.lists.take(np.maximum(users, 0), _HISTORY)
        lists = lists.filter((users >= 0)[lists.owners])
        nodes = distinct(lists.indices)
        pieces = []
        for name, span in self.graph.ranges.items():
            mine = nodes[(nodes >= span.start) & (nodes < span.stop)]
            parts, level = self._parts(name, mine, "history")
            pieces.append(history_states(amounts, parts, level, _TORCH))
        relations = None if lists.relations is None else torch.from_numpy(lists.relations).long()
        weights = edge_weights(amounts, torch.from_numpy(self.blend.edge_signals(lists)), relations, _TORCH)
        rows = torch.from_numpy(np.searchsorted(nodes, lists.indices).astype(np.int32))
        pooled = gather_sum(torch.cat(pieces), torch.from_numpy(lists.indptr), rows, weights)
        own = self._parts(self.graph.job.query_type, np.maximum(users, self.graph.queries.start), "query")
        return query_vectors(amounts, *own, pooled, _TORCH) * torch.from_numpy(users >= 0)[:, None]

    def loss(self, amounts: Amounts) -> Tensor:
        graph, first = self.graph, self.graph.candidates.start
        rows = np.sort(self.random.choice(len(self.users), min(_QUERIES, len(self.users)), replace=False))
        entries = Ragged(self.truth.offsets, np.arange(len(self.truth.values))).take(rows)
        entries = entries.filter(self.random.random(len(entries.values)) * entries.lengths[entries.owners] < _TARGETS)
        drawn = np.searchsorted(self.cumulative[:-1], self.random.random(_NEGATIVES))
        negatives, counts = np.unique(drawn, return_counts=True)
        items = np.concatenate([negatives, self.truth.values[entries.values]])
        parts, level = self._parts(graph.job.candidate_type, items + first, "candidate")
        candidates = candidate_vectors(amounts, parts, level, _TORCH)
        bias = torch.from_numpy(self.signals[items]) @ amounts["bias"]
        queries = self._queries(amounts, self.users[rows])
        targets = torch.arange(len(negatives), len(items), dtype=torch.int32)
        positive, shared = scores(queries, candidates, torch.from_numpy(entries.offsets), targets, len(negatives))
        correction = np.log(counts / (_NEGATIVES * self.chances[negatives])).astype(np.float32)
        shift = np.tile(correction, (len(rows), 1))
        if graph.job.exclude_seen:
            seen = graph.targets(self.blend.view).take(np.maximum(self.users[rows], 0), 4 * _HISTORY)
            at = np.minimum(np.searchsorted(negatives, seen.indices - first), len(negatives) - 1)
            hit = (negatives[at] == seen.indices - first) & (self.users[rows] >= 0)[seen.owners]
            shift[seen.owners[hit], at[hit]] = -1e4
        partition = torch.logsumexp(torch.addmm(torch.from_numpy(shift), queries, shared.T) + bias[: len(negatives)], 1)
        losses = torch.nn.functional.softplus(partition[entries.owners] - positive - bias[len(negatives) :])
        # One user's many targets are neither one observation nor independent ones.
        weights = torch.from_numpy(self.strengths[entries.values] / np.sqrt(entries.lengths[entries.owners])).float()
        return losses @ weights / weights.sum().clamp_min(1e-9)


def fit_amounts(blend: Blend, states: States, users: np.ndarray, truth: Ragged, strengths: np.ndarray) -> Amounts:
    """`users` are positions, or -1 for strangers; `truth` lists candidate rows, with a strength for each."""
    fit, prior = _Fit(blend, states, users, truth, strengths), _tensors(blend.amounts)
    amounts = {name: values.clone().requires_grad_() for name, values in prior.items()}
    optimiser = Adam(amounts.values(), betas=(0.8, 0.99))
    for step in range(_STEPS):
        drift = sum((amounts[name] - prior[name]).square().sum() for name in prior)
        (fit.loss(amounts) + _PRIOR_STRENGTH / len(users) * drift).backward()
        for role in ("candidate", "history"):
            amounts[role].grad[0] = 0  # type: ignore[index]  # the other parts are relative to `own`
        optimiser.step(_RATE * min(1, 2 * (1 - step / _STEPS)))
        amounts["bias"].data[1].clamp_(min=0)  # validation may lack new items, but that must not bury them
    return {name: values.detach().numpy() for name, values in amounts.items()}

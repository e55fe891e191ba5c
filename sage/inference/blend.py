"""The default model's vectors: its trained inputs, spread over the graph and blended.

Each node has up to five parts:

    own      its unit input, from its id and features
    content  its unit input from features alone
    near     unit(sum of its neighbours' own)
    far      mean of its neighbours' near, over the predicted relation
    side     the same over the other relations

A role is a sum of the parts, each times (a + b * level), where level is the node's centred log degree:

    candidate[v] = [unit(role) * exp(length * level) | bias . popularity signals]
    history[v]   = role * exp(-rarity * level)
    query[v]     = [scale * unit(role + sum(exp(edges . edge signals) * history[u])) | 1]

The formulas take NumPy or torch, so that the fit differentiates the very code that export runs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.blocks import Array
from sage.core.recency import HALF_LIVES, Clock
from sage.inference.states import MOST_NEIGHBOURS, Chunk, Pass, Rows, States
from sage.store.graph import StoredGraph, has_features

PARTS = ("own", "content", "near", "far", "side")
Amounts = dict[str, Array]


def prior_amounts(graph: StoredGraph, learned: dict[str, np.ndarray]) -> Amounts:
    """What the blend is without validation data, and what scarce data shrinks it to."""
    job = graph.job
    timed = bool(job.edges[job.predicted].time)
    amounts = {
        "candidate": [[1, 0], [0.6, -0.3], [0.3, 0], [0.7, -0.2], [0.3, 0]],
        "history": [[1, 0], [0.2, 0], [0.3, 0], [0, 0], [0.3, 0]],
        "query": [[np.exp(learned["log_own"]), 0], [0, 0], [0, 0], [0, 0], [0, 0]],
        "edges": [0.5, -0.3 * timed, 0, *learned["log_relations"][:, 0]],
        "bias": [0.15, 0, 0, 0.4, 0.2, 0.1] if timed else [0.75, 0, 0, 0, 0, 0],
        "rarity": 0,
        "length": 0,
        "log_scale": -np.log(job.train.temperature or 1) - 0.3 * timed,
    }
    return {name: np.array(values, np.float32) for name, values in amounts.items()}


@dataclass(frozen=True)
class Maths:
    exp: Callable[[Array], Array]
    unit: Callable[[Array], Array]


def _unit(values: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", values, values))
    return values / np.where(lengths > 0, lengths, np.float32(1))[:, None]


NUMPY = Maths(np.exp, _unit)


def _role(amounts: Array, parts: dict[str, Array], level: Array) -> Array:
    terms = [
        part * (amounts[PARTS.index(name), 0] + amounts[PARTS.index(name), 1] * level)[:, None]
        for name, part in parts.items()
    ]
    return sum(terms[1:], terms[0])


def history_states(amounts: Amounts, parts: dict[str, Array], level: Array, maths: Maths) -> Array:
    return _role(amounts["history"], parts, level) * maths.exp(-amounts["rarity"] * level)[:, None]


def candidate_vectors(amounts: Amounts, parts: dict[str, Array], level: Array, maths: Maths) -> Array:
    return maths.unit(_role(amounts["candidate"], parts, level)) * maths.exp(0.4 * amounts["length"] * level)[:, None]


def query_vectors(amounts: Amounts, parts: dict[str, Array], level: Array, pooled: Array, maths: Maths) -> Array:
    total = pooled + _role(amounts["query"], parts, level) if parts else pooled
    return maths.unit(total) * maths.exp(amounts["log_scale"])


def edge_weights(amounts: Amounts, signals: Array, relations: Array, maths: Maths) -> Array:
    logs = signals @ amounts["edges"][:3]
    return maths.exp(logs if relations is None else logs + amounts["edges"][3:][relations])


class Blend:
    """The passes of the default model. `inputs(chunk, with_ids)` is called only for types that have any."""

    def __init__(
        self,
        graph: StoredGraph,
        view: str,
        amounts: Amounts,
        id_types: list[str],
        inputs: Callable[[Chunk, bool], np.ndarray],
        gates: np.ndarray,
        context: dict[str, np.ndarray] | None = None,
    ) -> None:
        self.graph, self.view, self.amounts, self.inputs, self.gates = graph, view, amounts, inputs, gates
        self.job, self._context = graph.job, context
        self.described = [name for name, it in graph.node_types.items() if has_features(it)]
        self.id_types = id_types
        self.with_inputs = [name for name in graph.node_types if name in id_types or name in self.described]

    @property
    def lists(self) -> Adjacency:
        return self.graph.lists(self.view)

    @cached_property
    def context(self) -> dict[str, np.ndarray]:
        """What the blend needs to know of the whole graph; it is stored with the model."""
        if self._context is not None:
            return self._context
        nodes, sources = self.graph.candidates, self.graph.sources(self.view)
        degrees = sources.degrees_of(nodes)
        typical = 1.0 if sources.weights is None else np.exp(np.log(sources.spaced("weights", nodes, 10**6)).mean())
        return {
            "knots": Clock.of(sources, nodes).knots,
            "scales": np.array([np.log(degrees[degrees > 0]).mean(), typical]),
        }

    def given_states(self) -> dict[str, Rows]:
        return {}

    def _touching(self, types: list[str], predicted: bool | None = None) -> list[str]:
        """The types that have neighbours of these types: in the predicted relation, the others, or any."""
        found = set()
        for name, about in self.graph.relations.items():
            if predicted in (None, name == self.job.predicted):
                found |= {
                    about[near] for near, far in (("source", "target"), ("target", "source")) if about[far] in types
                }
        return [name for name in self.graph.node_types if name in found]

    @cached_property
    def part_types(self) -> dict[str, list[str]]:
        near = self._touching(self.with_inputs)
        types = {
            "own": self.with_inputs,
            "content": [name for name in self.described if name in self.id_types],
        }
        types |= {"near": near, "far": self._touching(near, True), "side": self._touching(near, False)}
        return {name: found for name, found in types.items() if found}

    def parts(self, chunk: Chunk, states: States, role: str) -> dict[str, np.ndarray]:
        names = [name for name, types in self.part_types.items() if chunk.node_type in types]
        if role == "query":  # its history says the rest
            names = [name for name in names if name in ("own", "side")]
        elif len(self.graph.relations) == 1 and self.job.query_type != self.job.candidate_type:
            names = [name for name in names if name != "near" or "own" not in names]
        parts = {name: states.own(name, chunk) for name in names}
        if role == "query":
            return parts
        if not parts:
            return {"own": np.zeros((len(chunk), self.job.model.dim or 0), np.float32)}
        if "own" in parts and (blank := ~parts["own"].any(axis=1)).any():
            # A node with no input of its own stands where its neighbours put it.
            spread = [part[blank] for name, part in parts.items() if name in ("near", "far", "side")]
            parts["own"][blank] = _unit(sum(spread, parts["own"][blank]))
        if role == "history" and "own" in parts:  # spreading both towers blurs them
            return {name: part for name, part in parts.items() if name in ("own", "content")}
        return parts

    def level(self, degrees: np.ndarray) -> np.ndarray:
        logs = np.log(np.maximum(degrees, 1)) - self.context["scales"][0]
        return (logs / 2).clip(-1.5, 2).astype(np.float32)

    def popularity_signals(self, lists: Adjacency) -> np.ndarray:
        lists = lists.of_relations(self.graph.predicted_codes(at_source=False))
        degrees, clock = lists.degrees, Clock(self.context["knots"])
        recent = np.log(clock.recent_counts(lists) + 0.3) if clock.runs else np.zeros((len(lists), len(HALF_LIVES)))
        signals = [np.log(np.maximum(degrees, 1)), degrees == 0, 1 / np.maximum(degrees, 1), recent]
        return np.column_stack(signals).astype(np.float32)

    def edge_signals(self, lists: Adjacency) -> np.ndarray:
        """Log weight; log of how many edges came later; log of the time until the last of them."""
        signals, clock = np.zeros((len(lists.indices), 3), np.float32), Clock(self.context["knots"])
        if (weights := lists.gated_weights(self.gates)) is not None:
            signals[:, 0] = np.log(weights / self.context["scales"][1] + 1e-12)
        if clock.runs and lists.times is not None and len(signals):
            last = np.repeat(lists.indptr[1:] - 1, lists.degrees)
            edges = np.arange(len(last))
            ends = np.flatnonzero(np.append(lists.times[1:] != lists.times[:-1], True) | (edges == last))
            ages, timed = clock.ages(lists.times), lists.times > -np.inf
            signals[:, 1] = np.log1p(last - np.repeat(ends, np.diff(ends, prepend=-1))) * timed
            signals[:, 2] = np.log1p(30 * (ages - ages[last])) * timed
        return signals

    def part_passes(self) -> list[Pass]:
        types = self.part_types
        spread = list(dict.fromkeys([*types.get("far", []), *types.get("side", [])]))
        return [
            Pass(types["own"], self._own, local=True),
            Pass(types.get("near", []), self._near),
            Pass(spread, self._far),
        ]

    def passes(self, whole_graph: bool = True) -> list[Pass]:
        return [*self.part_passes(), self.candidate_pass(), self.query_pass()]

    def candidate_pass(self) -> Pass:
        job = self.job
        users_meet = any(it["source"] == it["target"] == job.query_type for it in self.graph.relations.values())
        return Pass([name for name in self.graph.node_types if name != job.query_type or users_meet], self._candidates)

    def query_pass(self) -> Pass:
        return Pass([self.job.query_type], self._queries)

    def _own(self, chunk: Chunk, states: States) -> dict[str, np.ndarray]:
        outputs = {"own": _unit(self.inputs(chunk, True))}
        if chunk.node_type in self.part_types.get("content", []):
            outputs["content"] = _unit(self.inputs(chunk, False))
        return outputs

    def _near(self, chunk: Chunk, states: States) -> dict[str, np.ndarray]:
        return {"near": _unit(states.pool("own", chunk.lists.latest(MOST_NEIGHBOURS)))}

    def _far(self, chunk: Chunk, states: States) -> dict[str, np.ndarray]:
        predicted, outputs = self.graph.codes[self.job.predicted], {}
        for name in ("far", "side"):
            if chunk.node_type in self.part_types.get(name, []):
                codes = [code for code in range(self.graph.num_codes) if (code in predicted) == (name == "far")]
                outputs[name] = states.pool("near", chunk.lists.of_relations(codes).latest(MOST_NEIGHBOURS))
        return outputs

    def _candidates(self, chunk: Chunk, states: States) -> dict[str, np.ndarray]:
        own, level = chunk.node_type, self.level(chunk.lists.degrees)
        vectors = candidate_vectors(self.amounts, self.parts(chunk, states, "candidate"), level, NUMPY)
        outputs = {"history": history_states(self.amounts, self.parts(chunk, states, "history"), level, NUMPY)}
        if own != self.job.query_type:
            outputs[f"similar/{own}"] = _unit(vectors)
        if own == self.job.candidate_type:
            bias = self.popularity_signals(chunk.lists) @ self.amounts["bias"]
            outputs[f"candidate/{own}"] = np.column_stack([vectors, bias])
        return outputs

    def _queries(self, chunk: Chunk, states: States) -> dict[str, np.ndarray]:
        own, lists = chunk.node_type, chunk.lists.latest(MOST_NEIGHBOURS)
        pooled = states.pool(
            "history", lists, edge_weights(self.amounts, self.edge_signals(lists), lists.relations, NUMPY)
        )
        vectors = query_vectors(
            self.amounts, self.parts(chunk, states, "query"), self.level(chunk.lists.degrees), pooled, NUMPY
        )
        similar = _unit(vectors)
        if own == self.job.candidate_type:
            similar = _unit(similar + states.own(f"candidate/{own}", chunk)[:, :-1])
        return {
            f"query/{own}": np.column_stack([vectors, np.ones(len(chunk), np.float32)]),
            f"similar/{own}": similar,
        }


def amounts_from_json(stored: dict[str, Any]) -> Amounts:
    return {name: np.array(values, np.float32) for name, values in stored.items()}

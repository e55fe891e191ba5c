"""One published version, opened lazily: a query on a known id loads neither weights nor torch."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sage.core.errors import QueryError, StoreError
from sage.core.files import Folder
from sage.core.hosts import Host, Hosts
from sage.core.job import Job
from sage.core.spread import Piece, Spread, lend
from sage.inference.states import Chunk, Rows, States
from sage.query.results import Catalogue
from sage.store import versions
from sage.store.graph import StoredGraph
from sage.store.segments import Segment

if TYPE_CHECKING:
    from sage.query.additions import Request
    from sage.training.network import Network


def open_graph(output: Folder, version: dict[str, Any]) -> StoredGraph:
    try:
        job = Job.model_validate(version["job"])
    except ValueError:
        raise StoreError(f"{output} was made with job settings that this Sage lacks. Upgrade Sage.") from None
    return StoredGraph(Segment(output, version["graph"]), job)


def _lend_state(host: Host, graph: StoredGraph, segment: Segment, name: str, first: int) -> list[Piece]:
    spans = [graph.owned(node_type, host) for node_type in graph.ranges]
    spans = [range(span.start - first, span.stop - first) for span in spans if span.start >= first]
    held = [(segment.array(f"states/{name}", span), span.start) for span in spans]
    return [lend(host, f"states/{name}/{start}", values, start) for values, start in held if len(values)]


class Published:
    def __init__(self, location: str | os.PathLike[str], hosts: Hosts | None = None) -> None:
        """With `hosts`, the graph and the states lie with them."""
        self.output = Folder(location)
        try:
            live = versions.live_version(self.output)
        except OSError as error:
            raise StoreError(f"{self.output} cannot be read ({error}). Check the location and your access.") from None
        if live is None:
            raise StoreError(f"{self.output} has no published model. Name the output of a finished `sage run`.")
        self.version, self.graph = live, open_graph(self.output, live)
        if hosts and hosts.count > 1:
            from sage.store.sharded import ShardedGraph

            self.graph = ShardedGraph(self.graph.segment, self.graph.job, hosts)
        self.job, self.segment = self.graph.job, Segment(self.output, live["model"])
        self._states: dict[str, Rows] = {}
        self._catalogues: dict[str, Catalogue] = {}

    def catalogue(self, node_type: str) -> Catalogue:
        if node_type not in self._catalogues:
            self._catalogues[node_type] = Catalogue(self.graph, node_type)
        return self._catalogues[node_type]

    def vectors(self, space: str, node_type: str) -> np.ndarray:
        """By the catalogue's rows."""
        return self.state(f"{space}/{node_type}").values

    def state(self, name: str) -> Rows:
        if name not in self._states:
            first, graph = self.segment.manifest["states"][name], self.graph
            values: Any = self.segment.array(f"states/{name}") if not graph.sharded else None
            if graph.sharded:
                lent = graph.hosts.each(_lend_state, graph, self.segment, name, first)
                values = Spread(graph.hosts, [piece for pieces in lent for piece in pieces])
            self._states[name] = Rows(first, values)
        return self._states[name]

    @cached_property
    def network(self) -> "Network":
        from sage.tasks.registry import task_class
        from sage.training.checkpoints import load_network

        return load_network(self.graph, Segment(self.output, self.version["weights"]), task_class(self.job).network_for)

    @cached_property
    def _id_types(self) -> list[str]:
        return list(Segment(self.output, self.version["weights"]).manifest["id_types"])

    @cached_property
    def _gates(self) -> np.ndarray:
        return self.segment.array("gates")

    def _inputs(self, chunk: Chunk, with_ids: bool) -> np.ndarray:
        described = self.graph.node_types[chunk.node_type]
        blank = not (described["dense_width"] or described["token_count"]) or not chunk.features().present.any()
        if blank and chunk.positions.min() >= self.graph.num_nodes:
            return np.zeros((len(chunk), self.job.model.dim or 0), np.float32)
        from sage.inference.learned import node_inputs

        return node_inputs(self.graph, self.network, chunk, with_ids)

    def compute(self, request: "Request") -> States:
        """The states of a request's nodes, at one hop a pass."""
        from sage.inference.blend import Blend, amounts_from_json
        from sage.inference.export import Embedder
        from sage.inference.sweep import sweep_chunks

        gates, blend = self._gates, self.segment.manifest.get("blend")
        if request.edge_features:
            from sage.inference.learned import edge_gates

            gates = np.concatenate([gates[:-1], edge_gates(self.network, request.edge_features)])
        embedder: Embedder
        if blend:
            context = {name: np.array(values) for name, values in blend["context"].items()}
            embedder = Blend(
                self.graph,
                "all",
                amounts_from_json(blend["amounts"]),
                self._id_types,
                self._inputs,
                gates,
                context,
            )
        else:
            from sage.inference.learned import Layers

            embedder = Layers(self.graph, "all", self.network, gates)
        stored = {name: self.state(name) for name in self.segment.manifest["states"]} | embedder.given_states()
        return sweep_chunks(request.chunks, request.shared, embedder.passes(False), stored)

    def embed(
        self, space: str, types: list[str], edges: Any, nodes: Mapping[str, Any], all_new: bool = False
    ) -> dict[str, tuple[pa.Array, np.ndarray]]:
        """Ids and vectors of the nodes of these types that the user's tables name."""
        from sage.query.additions import embedding_request, read_edge_tables, read_node_tables

        request = embedding_request(
            self.graph, read_edge_tables(self.graph, edges), read_node_tables(self.graph, nodes), all_new
        )
        if not request.chunks:
            return {}
        if not request.named.keys() & set(types):
            raise QueryError(f"These tables name no {' or '.join(types)}, and only those have {space} vectors.")
        states = self.compute(request)
        return {
            name: (named.ids, states.fresh[f"{space}/{name}"][np.searchsorted(states.positions, named.positions)])
            for name, named in request.named.items()
            if name in types
        }

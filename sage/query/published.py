"""One published version, opened lazily: a query on a known id loads neither weights nor torch."""

import os
import shutil
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sage.core.errors import QueryError, StoreError
from sage.core.files import Folder
from sage.core.hosts import Host, Hosts
from sage.core.job import Job
from sage.core.recency import Clock
from sage.core.spread import Piece, Spread, lend
from sage.inference.states import ByRow, Chunk, Rows, States, patched
from sage.query.results import Catalogue
from sage.store import versions
from sage.store.corpus import Corpus
from sage.store.deltas import Delta, tables_named
from sage.store.graph import StoredGraph, has_features
from sage.store.live import LiveGraph
from sage.store.segments import Segment
from sage.store.versions import Version

if TYPE_CHECKING:
    from sage.inference.blend import Blend
    from sage.query.additions import Request
    from sage.training.network import Network


def open_graph(output: Folder, version: Version, segment: Segment | None = None) -> StoredGraph:
    try:
        job = Job.model_validate(version["job"])
    except ValueError:
        raise StoreError(f"{output} was made with job settings that this Sage lacks. Upgrade Sage.") from None
    return (Corpus if job.text else StoredGraph)(segment or Segment(output, version["graph"]), job)


def live_version(output: Folder) -> Version:
    try:
        live = versions.live_version(output)
    except OSError as error:
        raise StoreError(f"{output} cannot be read ({error}). Check the location and your access.") from None
    if live is None:
        raise StoreError(f"{output} has no published model. Name the output of a finished `sage run`.")
    _follow_erasure(output, live["erased"])
    return live


def _follow_erasure(output: Folder, stamp: str | None) -> None:
    """Another machine's erasure cannot reach this one's cache, so the first reader here empties it."""
    marker = output.mirror / f".erased-{stamp}"
    if stamp and (output.remote or output.mirror.exists()) and not marker.exists():
        output.mirror.mkdir(parents=True, exist_ok=True)
        for folder in filter(os.path.isdir, output.mirror.iterdir()):
            shutil.rmtree(folder, ignore_errors=True)
        marker.touch()


def _lend_state(host: Host, graph: StoredGraph, segment: Segment, name: str, first: int) -> list[Piece]:
    spans = [graph.owned(node_type, host) for node_type in graph.ranges]
    spans = [range(span.start - first, span.stop - first) for span in spans if span.start >= first]
    held = [(segment.array(f"states/{name}", span), span.start) for span in spans]
    return [lend(host, f"states/{name}/{start}", values, start) for values, start in held if len(values)]


class Published:
    """`graph` and `segment` are the last export's, and `live` is that graph with the updates since."""

    def __init__(
        self,
        location: str | os.PathLike[str],
        hosts: Hosts | None = None,
        version: Version | None = None,
        beside: Published | None = None,
    ) -> None:
        """With `hosts`, the graph and the states lie with them. The version is the live one, unless it is given.

        What it has in common with the version `beside` it is not opened again.
        """
        self.output = Folder(location)
        self.version = version = version or live_version(self.output)
        versions.hold(self.output, version["version"], self)
        opened = beside._segments if beside and beside.version["erased"] == version["erased"] else {}
        self._segments: dict[str, Segment] = {
            it: opened.get(it) or Segment(self.output, it) for it in versions.segments_of(version)
        }
        self.graph = open_graph(self.output, version, self._segments[version["graph"]])
        self.job = self.graph.job
        self.segment, self._weights = self._segments[version["model"]], self._segments[version["weights"]]
        if hosts and hosts.count > 1:
            from sage.store.sharded import ShardedGraph

            self.graph = ShardedGraph(self.graph.segment, self.job, hosts)
        self.live = LiveGraph(self.graph, [Delta({}, self._segments[name]) for name in version["deltas"]])
        self._states: dict[str, Rows] = {}
        self._catalogues: dict[str, Catalogue] = {}

    def as_of(self, version: Version | None = None) -> Published:
        return Published(self.output.url, self.graph.hosts, version, self)

    def counts(self, kind: str) -> dict[str, int]:
        """Of `nodes` by type, or of `edges` by relation."""
        stored = self.graph.node_types if kind == "nodes" else self.graph.relations
        added, removed = (self.version["since_export"].get(f"{kind} {how}", {}) for how in ("added", "removed"))
        return {name: about["count"] + added.get(name, 0) - removed.get(name, 0) for name, about in stored.items()}

    def catalogue(self, node_type: str) -> Catalogue:
        if node_type not in self._catalogues:
            self._catalogues[node_type] = Catalogue(self.live, node_type)
        return self._catalogues[node_type]

    def state(self, name: str) -> Rows:
        if name not in self._states:
            first, graph = self.segment.manifest["states"][name], self.graph
            values: Any = self.segment.array(f"states/{name}") if not graph.sharded else None
            if graph.sharded:
                lent = graph.hosts.each(_lend_state, graph, self.segment, name, first)
                values = Spread(graph.hosts, [piece for pieces in lent for piece in pieces])
            self._states[name] = patched(Rows(first, values), self.live, name)
        return self._states[name]

    def vectors(self, space: str, node_type: str, rows: np.ndarray | None = None) -> Any:
        """As an array of the catalogue's rows, or of these."""
        state = self.state(f"{space}/{node_type}")
        return ByRow(self.live, node_type, state, rows) if state.patch or rows is not None else state.values

    @cached_property
    def network(self) -> "Network":
        from sage.tasks.registry import task_class
        from sage.training.checkpoints import load_network

        return load_network(self.graph, self._weights, task_class(self.job).network_for, mapped=True)

    @property
    def is_local(self) -> bool:
        """Whether its weights can be applied to another graph, so that nodes can come and go."""
        return "blend" in self.segment.manifest or self.network.encoder.reads != "everyone"

    @cached_property
    def _gates(self) -> np.ndarray:
        stored, tables = self.segment.array("gates"), tables_named(self.live.deltas, "gates")
        added = [np.asarray(it["gate"].chunk(0).flatten()).reshape(-1, *stored.shape[1:]) for it in tables]
        return np.concatenate([stored[:-1], *added, stored[-1:]]) if added else stored

    def new_gates(self, request: "Request") -> np.ndarray:
        from sage.inference.learned import edge_gates

        return edge_gates(self.network, request.edge_features)

    @cached_property
    def clock(self) -> Clock:
        """The export's. It stands still until the next."""
        blend = self.blend()
        return Clock(blend.context["knots"]) if blend else Clock.of(self.graph.sources(), self.graph.candidates)

    def _inputs(self, chunk: Chunk, with_ids: bool) -> np.ndarray:
        blank = not has_features(self.graph.node_types[chunk.node_type]) or not chunk.features().present.any()
        if blank and chunk.positions.min() >= self.graph.num_nodes:
            return np.zeros((len(chunk), self.job.model.dim or 0), np.float32)
        from sage.inference.learned import node_inputs

        return node_inputs(self.graph, self.network, chunk, with_ids)

    def blend(self, gates: np.ndarray | None = None) -> "Blend | None":
        """The default model's passes."""
        from sage.inference.blend import Blend, amounts_from_json

        if (stored := self.segment.manifest.get("blend")) is None:
            return None
        amounts, id_types = amounts_from_json(stored["amounts"]), self._weights.manifest["id_types"]
        gates = self._gates if gates is None else gates
        return Blend(self.graph, "all", amounts, id_types, self._inputs, gates, self._context)

    @cached_property
    def _context(self) -> dict[str, np.ndarray]:
        return {name: np.array(values) for name, values in self.segment.manifest["blend"]["context"].items()}

    def compute(self, request: "Request") -> States:
        """The states of a request's nodes, at one hop a pass."""
        from sage.inference.sweep import sweep_chunks

        gates = np.concatenate([self._gates[:-1], self.new_gates(request)]) if request.edge_features else self._gates
        embedder: Any = self.blend(gates)
        if embedder is None:
            from sage.inference.learned import Layers

            embedder = Layers(self.graph, "all", self.network, gates)
        stored = {name: self.state(name) for name in self.segment.manifest["states"]}
        stored |= {name: patched(rows, self.live, name) for name, rows in embedder.given_states().items()}
        return sweep_chunks(request.chunks, request.described, request.shared, embedder.passes(False), stored)

    def embed(
        self,
        space: str,
        types: list[str],
        edges: Any,
        nodes: Mapping[str, Any] | None,
        all_new: bool = False,
    ) -> dict[str, tuple[pa.Array, np.ndarray]]:
        """Ids and vectors of the nodes of these types that the user's tables name."""
        from sage.query.additions import embedding_request
        from sage.query.given import read_edge_tables, read_node_tables

        request = embedding_request(
            self.live, read_edge_tables(self.graph, edges), read_node_tables(self.graph, nodes), all_new=all_new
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

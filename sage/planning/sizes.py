"""How large a job's graph is: exactly, from its store, or roughly, from its files' metadata."""

from dataclasses import dataclass, field

from sage.core.job import Job
from sage.store.graph import StoredGraph
from sage.store.ingest import bytes_an_edge, listed_edges


@dataclass(frozen=True)
class Sizes:
    """Counts by node type and by relation. `feature_bytes` and `id_bytes` are for one node of a type."""

    nodes: dict[str, int]
    edges: dict[str, int]
    feature_bytes: dict[str, float] = field(default_factory=dict)
    id_bytes: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of_graph(cls, graph: StoredGraph) -> Sizes:
        nodes = {name: about["count"] for name, about in graph.node_types.items()}
        features = {name: 4.0 * about["dense_width"] for name, about in graph.node_types.items()}
        return cls(nodes, {name: about["count"] for name, about in graph.relations.items()}, features)

    @property
    def node_count(self) -> int:
        return sum(self.nodes.values())

    @property
    def edge_count(self) -> int:
        return sum(self.edges.values())

    def listed(self, job: Job) -> int:
        """Entries of the neighbour lists: most edges have two."""
        return sum(listed_edges(job, self.edges, name) for name in self.nodes)

    def list_bytes(self, job: Job) -> float:
        return self.listed(job) * bytes_an_edge(job, self.node_count)

    @property
    def all_feature_bytes(self) -> float:
        return sum(self.nodes[name] * size for name, size in self.feature_bytes.items())

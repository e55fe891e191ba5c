"""The samplers that a job can name."""

from typing import Any

from sage.core.adjacency import Adjacency
from sage.core.job import Job
from sage.core.plugins import load_class
from sage.sampling.negatives import Negatives
from sage.sampling.neighbours import Neighbours
from sage.sampling.traverse import Traverse
from sage.sampling.walks import WalkNeighbours
from sage.store.graph import StoredGraph

SAMPLERS = {
    "traverse": {
        "edges": "sage.sampling.traverse:Traverse",
        "histories": "sage.sampling.traverse:Histories",
        "item-pairs": "sage.sampling.traverse:ItemPairs",
    },
    "neighbours": {
        "uniform": "sage.sampling.neighbours:Neighbours",
        "weighted": "sage.sampling.neighbours:WeightedNeighbours",
        "walks": "sage.sampling.walks:WalkNeighbours",
    },
    "negatives": {
        "uniform": "sage.sampling.negatives:Negatives",
        "degree": "sage.sampling.negatives:DegreeNegatives",
        "in-batch": "sage.sampling.negatives:InBatchNegatives",
    },
}
_BASES = {"traverse": Traverse, "neighbours": Neighbours, "negatives": Negatives}


def sampler_class(job: Job, role: str) -> Any:
    return load_class(getattr(job.samplers, role), SAMPLERS[role], f"samplers.{role}", _BASES[role])


def neighbour_sampler(graph: StoredGraph, adjacency: Adjacency) -> Neighbours:
    kind = sampler_class(graph.job, "neighbours")
    walks = (graph.job.samplers.walks, graph.candidates) if issubclass(kind, WalkNeighbours) else ()
    sampler: Neighbours = kind(adjacency, graph.keys, *walks)
    return sampler

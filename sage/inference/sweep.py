"""Layer-wise inference: each pass computes every node once, from the states of the pass before."""

import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.threads import parallel_map
from sage.inference.states import Chunk, Pass, Rows, States
from sage.store.graph import StoredGraph

# Gives an array, and a function that stores rows in it from a given row on.
Allocate = Callable[[str, tuple[int, int]], tuple[np.ndarray, Callable[[int, np.ndarray], None]]]
_EDGES_A_CHUNK = 1 << 17
_NODES_A_CHUNK = 1 << 12


def in_memory(name: str, shape: tuple[int, int]) -> tuple[np.ndarray, Callable[[int, np.ndarray], None]]:
    values = np.zeros(shape, np.float32)
    return values, lambda start, rows: np.copyto(values[start : start + len(rows)], rows)


def stored_chunk(graph: StoredGraph, node_type: str, positions: np.ndarray, lists: Adjacency) -> Chunk:
    rows = positions - graph.ranges[node_type].start
    return Chunk(node_type, positions, graph.keys[positions], lists, lambda: graph.features(node_type).take(rows))


def sweep(
    graph: StoredGraph, lists: Adjacency, passes: list[Pass], states: States, allocate: Allocate = in_memory
) -> States:
    """Run the passes over the whole graph, adding their outputs to `states`."""
    lock, writers = threading.Lock(), dict[str, Callable[[int, np.ndarray], None]]()

    def compute(step: Pass, piece: tuple[str, int, int]) -> None:
        node_type, start, stop = piece
        positions = np.arange(start, stop, dtype=lists.indices.dtype)
        outputs = step.compute(stored_chunk(graph, node_type, positions, lists.rows(start, stop)), states)
        for name, values in outputs.items():
            with lock:
                if name not in writers:
                    spans = [graph.ranges[it] for it in ([node_type] if "/" in name else step.node_types)]
                    first, last = min(span.start for span in spans), max(span.stop for span in spans)
                    array, writers[name] = allocate(name, (last - first, values.shape[1]))
                    states.stored[name] = Rows(first, array)
            writers[name](start - states.stored[name].first, values)

    for step in passes:
        pieces = [
            (name, start, min(start + _NODES_A_CHUNK, last))
            for name in step.node_types
            for first, last in lists.row_ranges(_EDGES_A_CHUNK, graph.ranges[name].start, graph.ranges[name].stop)
            for start in range(first, last, _NODES_A_CHUNK)
        ]
        parallel_map(partial(compute, step), pieces)
    return states


def sweep_chunks(chunks: list[Chunk], shared: np.ndarray, passes: list[Pass], stored: dict[str, Rows]) -> States:
    """Run the passes over a few nodes only, at one hop each. `shared` follows the chunks' order."""
    positions = np.concatenate([chunk.positions for chunk in chunks])
    order = np.argsort(positions)
    states = States(stored, positions[order], shared[order])
    for step in passes:
        results = [(chunk, step.compute(chunk, states)) for chunk in chunks if chunk.node_type in step.node_types]
        for chunk, outputs in results:
            for name, values in outputs.items():
                if name not in states.fresh:
                    states.fresh[name] = np.zeros((len(positions), values.shape[1]), np.float32)
                states.fresh[name][np.searchsorted(states.positions, chunk.positions)] = values
    return states

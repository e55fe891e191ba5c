"""Layer-wise inference: each pass computes every node once, from the states of the pass before.

In a sharded graph a node's owner computes it and keeps its state, and fetches its neighbours' from theirs.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.hosts import Host
from sage.core.memory import large, prefer_huge_pages
from sage.core.ragged import is_in
from sage.core.spread import Spread, lend
from sage.core.threads import parallel_map, ranges, thread_count
from sage.inference.states import Chunk, Pass, Rows, States
from sage.store.graph import StoredGraph

Write = Callable[[np.ndarray], None]
_EDGES_A_CHUNK = 1 << 17
_NODES_A_CHUNK = 1 << 12
_MOST_WAITING, _PIECES_A_THREAD = 4, 24


class Sink:
    """Where states go: here, into temporary arrays. Each host gets a copy, and `merge` takes what it `noted`."""

    @contextmanager
    def rows(self, name: str, rows: range, width: int, whole: bool) -> Iterator[tuple[np.ndarray, Write]]:
        """An array for these rows of a state, and a function that adds its next rows."""
        values, filled = large((len(rows), width), np.float32), 0

        def write(part: np.ndarray) -> None:
            nonlocal filled
            values[filled : (filled := filled + len(part))] = part

        yield values, write

    def noted(self) -> Any:
        return None

    def merge(self, noted: Any) -> None:
        pass


def stored_chunk(graph: StoredGraph, node_type: str, positions: np.ndarray, lists: Adjacency) -> Chunk:
    rows = positions - graph.ranges[node_type].start
    return Chunk(node_type, positions, graph.keys[positions], lists, lambda: graph.features(node_type).take(rows))


def _extent(graph: StoredGraph, step: Pass, name: str) -> range:
    """The positions that a state has rows for."""
    spans = [graph.ranges[it] for it in ([name.partition("/")[2]] if "/" in name else step.node_types)]
    return range(min(span.start for span in spans), max(span.stop for span in spans))


class _Output:
    """A state's rows for a span of positions, written in order as their pieces are `done`. Other rows are zero.

    A thread that finds another one writing leaves its piece to that one: two writers would spin on the file's lock.
    """

    def __init__(self, span: range, done: set[int], values: np.ndarray, write: Write) -> None:
        self.span, self.values, self._done, self._write = span, values, done, write
        self._lock, self._parts, self._piece, self._next = threading.Lock(), dict[int, Any](), 0, span.start

    def add(self, piece: int, start: int, part: np.ndarray) -> None:
        self._parts[piece] = start, part

    def catch_up(self) -> None:
        if not self._lock.acquire(blocking=len(self._parts) > _MOST_WAITING):
            return
        try:
            while self._piece in self._done:
                if self._piece in self._parts:
                    self._put(*self._parts.pop(self._piece))
                self._piece += 1
        finally:
            self._lock.release()

    def _put(self, start: int, part: np.ndarray) -> None:
        for first, stop in ranges(start - self._next, _NODES_A_CHUNK):
            self._write(np.zeros((stop - first, part.shape[1]), np.float32))
        self._write(part)
        self._next = start + len(part)

    def finish(self) -> None:
        self.catch_up()
        self._put(self.span.stop, self.values[:0])


def _sweep_share(
    host: Host, graph: StoredGraph, lists: Adjacency, step: Pass, states: States, sink: Sink
) -> tuple[list[tuple[str, Any]], Any]:
    owned = {name: graph.owned(name, host) for name in graph.ranges if name in step.node_types}
    pieces = [
        (name, start, min(start + _NODES_A_CHUNK, last))
        for name, nodes in owned.items()
        for first, last in lists.row_ranges(_EDGES_A_CHUNK, nodes.start, nodes.stop)
        for start in range(first, last, _NODES_A_CHUNK)
    ]

    lock, opened, done = threading.Lock(), dict[tuple[str, range], _Output](), set[int]()

    def output_of(name: str, node_type: str, width: int) -> _Output:
        extent = _extent(graph, step, name)
        span = owned[node_type] if graph.sharded else extent
        with lock:
            if (name, span) not in opened:
                rows = range(span.start - extent.start, span.stop - extent.start)
                place = (Sink() if name in step.passing else sink).rows(name, rows, width, span == extent)
                opened[name, span] = _Output(span, done, *files.enter_context(place))
        return opened[name, span]

    def compute(number: int) -> None:
        node_type, start, stop = pieces[number]
        positions = np.arange(start, stop, dtype=lists.indices.dtype)
        parts = step.compute(stored_chunk(graph, node_type, positions, lists.rows(start, stop)), states)
        outputs = {output_of(name, node_type, part.shape[1]): part for name, part in parts.items()}
        for output, part in outputs.items():
            output.add(number, start, part)
        done.add(number)
        for output in outputs:
            output.catch_up()

    with ExitStack() as files:
        for first, stop in ranges(len(pieces), _PIECES_A_THREAD * thread_count()):  # so few can wait for a slow one
            parallel_map(compute, range(first, stop))
        for output in opened.values():
            output.finish()
    made: list[tuple[str, Any]] = []
    for (name, span), output in opened.items():
        start, values = span.start - _extent(graph, step, name).start, output.values
        made.append((name, lend(host, f"states/{name}/{start}", values, start) if graph.sharded else values))
    return made, sink.noted()


def sweep(graph: StoredGraph, lists: Adjacency, passes: list[Pass], states: States, sink: Sink | None = None) -> States:
    """Run the passes over the whole graph, adding their outputs to `states`."""
    sink = sink or Sink()
    for step in passes:
        parts: dict[str, list[Any]] = {}
        prefer_huge_pages(*(it.values for it in states.stored.values() if not graph.sharded))
        for made, noted in graph.hosts.each(_sweep_share, graph, lists, step, states, sink):
            sink.merge(noted)
            for name, part in made:
                parts.setdefault(name, []).append(part)
        for name in sorted(parts):
            values: Any = Spread(graph.hosts, parts[name]) if graph.sharded else parts[name][0]
            states.stored[name] = Rows(_extent(graph, step, name).start, values)
    return states.without(passes)


def sweep_chunks(
    chunks: list[Chunk], described: list[Chunk], shared: np.ndarray, passes: list[Pass], stored: dict[str, Rows]
) -> States:
    """Run the passes over a few nodes only, at one hop each.

    `described` has those of them whose own inputs are new, and `shared` the positions that neighbours see afresh.
    """
    positions = np.sort(np.concatenate([chunk.positions for chunk in chunks]))
    states = States(stored, positions, is_in(positions, shared))
    for step in passes:
        mine = [chunk for chunk in (described if step.local else chunks) if chunk.node_type in step.node_types]
        for chunk, outputs in [(chunk, step.compute(chunk, states)) for chunk in mine]:
            at = positions.searchsorted(chunk.positions)
            for name, values in outputs.items():
                if name not in states.fresh:
                    blank = np.zeros((len(positions), values.shape[1]), np.float32)
                    states.fresh[name] = stored[name].at(positions) if step.local else blank
                    states.computed[name] = np.zeros(len(positions), bool)
                states.fresh[name][at], states.computed[name][at] = values, True
    return states.without(passes)

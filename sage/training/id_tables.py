"""Id tables by partition: in files, and on the hosts that own them."""

import math
import re
import threading
from collections.abc import Callable
from copy import copy
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from sage.core.hosts import Host
from sage.core.spread import Piece, Spread
from sage.nn.compute import array
from sage.nn.tables import RowTable, summed_by_row
from sage.store.graph import StoredGraph
from sage.store.layout import WHOLE, Run, overlap, partition_runs
from sage.store.segments import Segment
from sage.training.workers import Workers

_BYTES_A_FILE = 64 << 20
MakeRows = Callable[[StoredGraph, str, Run], RowTable]


def random_rows(width: int, length: float, seed: int, graph: StoredGraph, node_type: str, share: Run) -> RowTable:
    nodes = graph.layout.span(node_type, *share)
    return RowTable.random(graph.keys[nodes.start : nodes.stop], width, length, seed)


def _files(segment: Segment, node_type: str) -> dict[Run, str]:
    found = (re.fullmatch(rf"ids/{re.escape(node_type)}/part-(\d+)-(\d+)\.safetensors", it) for it in segment.files)
    return {(int(match[1]), int(match[2])): match[0] for match in found if match}


def stored_rows(segment: Segment, width: int, graph: StoredGraph, node_type: str, share: Run) -> RowTable:
    """However the files divide the partitions."""
    nodes = graph.layout.span(node_type, *share)
    table = RowTable.zeros(len(nodes), width)
    for run, file in _files(segment, node_type).items():
        if common := overlap(run, share):
            rows, first = graph.layout.span(node_type, *common), graph.layout.span(node_type, *run).start
            for name, values in load_file(segment.fetch(file)).items():
                own = getattr(table, name.rpartition("/")[2])
                own[rows.start - nodes.start : rows.stop - nodes.start] = values[rows.start - first : rows.stop - first]
    return table


class MappedTable(RowTable):
    """A stored table, read where it lies, so that a few rows cost only their own reading."""

    def __init__(self, segment: Segment, graph: StoredGraph, node_type: str) -> None:
        files, first = sorted(_files(segment, node_type).items()), graph.ranges[node_type].start
        self._starts = torch.tensor([graph.layout.span(node_type, *run).start - first for run, _ in files])
        self._name, self._part = f"ids/{node_type}", cache(lambda number: load_file(segment.fetch(files[number][1])))
        self.pulled, self.width = [], self._part(0)[f"{self._name}/values"].shape[1]

    def _rows(self, name: str, rows: Tensor) -> Tensor:
        name, parts = f"{self._name}/{name}", torch.searchsorted(self._starts, rows.long(), right=True) - 1
        found = torch.empty((len(rows), *self._part(0)[name].shape[1:]))
        for part in parts.unique().tolist():
            found[parts == part] = self._part(part)[name][rows[parts == part] - self._starts[part]]
        return found

    def read(self, rows: Tensor) -> Tensor:
        return self._rows("values", rows)

    def read_squares(self, rows: Tensor) -> Tensor:
        return self._rows("squares", rows)


def _save_rows(segment: Segment, graph: StoredGraph, node_type: str, share: Run, table: RowTable) -> dict[str, str]:
    first = graph.layout.span(node_type, *share).start
    files = math.ceil(len(graph.ranges[node_type]) * 4 * table.values.shape[1] / _BYTES_A_FILE)
    for run in filter(None, (overlap(run, share) for run in partition_runs(files))):
        span = graph.layout.span(node_type, *run)
        rows = slice(span.start - first, span.stop - first)
        content = {f"ids/{node_type}/{name}": getattr(table, name)[rows].cpu() for name in ("values", "squares")}
        with segment.writing(f"ids/{node_type}/part-{run[0]:04d}-{run[1]:04d}.safetensors", mirrored=False) as path:
            save_file(content, path)
    return segment.written


class _Shard:
    """A host's rows of a table. A step's gradients are applied together, once every worker's have come."""

    def __init__(self, table: RowTable) -> None:
        self.table, self._arrived, self._lock = table, dict[int, tuple[Tensor, Tensor]](), threading.Lock()

    def push(self, workers: Workers, rows: np.ndarray, gradient: np.ndarray, *rates: float) -> None:
        with self._lock:
            self._arrived[workers.rank] = torch.from_numpy(rows), torch.from_numpy(gradient)
            if len(self._arrived) == workers.count:
                parts = [self._arrived.pop(rank) for rank in range(workers.count)]
                self.table.push(*summed_by_row(parts, 1 / workers.count), *rates)


def _make_here(host: Host, graph: StoredGraph, node_type: str, make: MakeRows) -> None:
    host.kept.pop(key := f"ids/{node_type}", None)
    table = make(graph, node_type, graph.share_of(host))
    host.kept |= {key: _Shard(table), f"{key}/values": table.values.numpy(), f"{key}/squares": table.squares.numpy()}


def _save_here(host: Host, segment: Segment, graph: StoredGraph, node_type: str) -> dict[str, str]:
    return _save_rows(segment, graph, node_type, graph.share_of(host), host.kept[f"ids/{node_type}"].table)


def _push_here(host: Host, key: str, *arguments: Any) -> None:
    host.kept[key].push(*arguments)


class ShardedTable(RowTable):
    """Its rows and their optimiser state stay with the hosts, which hold one table of a type at a time."""

    def __init__(self, graph: StoredGraph, node_type: str, width: int) -> None:
        super().__init__(torch.empty((0, width)), torch.empty(0))
        self._key, self._hosts, first = f"ids/{node_type}", graph.hosts, graph.ranges[node_type].start
        spans = [graph.owned(node_type, Host(number, graph.hosts.count)) for number in range(graph.hosts.count)]
        self._spans = [range(span.start - first, span.stop - first) for span in spans]
        self._values, self._squares = self._spread("values", width), self._spread("squares")

    def __deepcopy__(self, memo: dict[int, Any]) -> ShardedTable:
        return copy(self)

    def _spread(self, name: str, *width: int) -> Spread:
        piece = partial(Piece, key=f"{self._key}/{name}", dtype=np.dtype(np.float32))
        spans = enumerate(self._spans)
        return Spread(self._hosts, [piece(host, start=span.start, shape=(len(span), *width)) for host, span in spans])

    def read(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(self._values.take(array(rows.cpu()))).to(rows.device)

    def read_squares(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(self._squares.take(array(rows.cpu()))).to(rows.device)

    def send(self, workers: Workers, rows: Tensor, gradient: Tensor, *rates: float) -> None:
        changed, steps = array(rows.cpu()), array(gradient.cpu())
        places = [np.flatnonzero((changed >= span.start) & (changed < span.stop)) for span in self._spans]
        calls = {
            host: (self._key, workers, changed[at] - span.start, steps.take(at, axis=0), *rates)
            for host, (span, at) in enumerate(zip(self._spans, places, strict=True))
        }
        self._hosts.ask(_push_here, calls)


def make_table(graph: StoredGraph, node_type: str, width: int, make: MakeRows) -> RowTable:
    """Every worker must call this."""
    if not graph.sharded:
        return make(graph, node_type, WHOLE)
    Workers.current().by_first(lambda: graph.hosts.each(_make_here, graph, node_type, make))
    return ShardedTable(graph, node_type, width)


def save_table(segment: Segment, graph: StoredGraph, node_type: str, table: RowTable) -> None:
    if not graph.sharded:
        _save_rows(segment, graph, node_type, WHOLE, table)
        return
    for written in graph.hosts.each(_save_here, segment, graph, node_type):
        segment.written |= written


def push_gradients(table: RowTable, workers: Workers, learning_rate: float, weight_decay: float = 0.0) -> None:
    """Apply every worker's row gradients: where the rows lie, or else to each worker's copy."""
    rows, gradient = table.take_gradients()
    if isinstance(table, ShardedTable):
        table.send(workers, rows, gradient, learning_rate, weight_decay)
    else:
        parts = workers.gathered(rows, gradient)
        table.push(*summed_by_row(parts, 1 / workers.count), learning_rate, weight_decay)

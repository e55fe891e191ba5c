"""An array whose rows lie on several hosts. Indexing fetches them, with one request to each host."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from sage.core.buffers import scratch
from sage.core.hosts import Host, Hosts
from sage.core.ragged import distinct


@dataclass(frozen=True)
class Piece:
    """Rows from `start` on, which a host keeps under `key`."""

    host: int
    key: str
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def stop(self) -> int:
        return self.start + self.shape[0]


def lend(host: Host, key: str, values: np.ndarray, start: int = 0) -> Piece:
    """Keep rows for the other hosts to read, in place of any that had this key."""
    host.kept[key] = values
    return Piece(host.number, key, start, values.shape, values.dtype)


def _read(host: Host, wanted: list[tuple[str, np.ndarray | slice]]) -> list[np.ndarray]:
    return [host.kept[key][rows] if isinstance(rows, slice) else _take(host.kept[key], rows) for key, rows in wanted]


def _take(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return values.take(rows, 0, scratch((len(rows), *values.shape[1:]), values.dtype), "clip")


def _apply(host: Host, function: Callable[..., Any], calls: list[tuple[Piece, tuple[Any, ...]]]) -> list[Any]:
    return [function(host, piece, *arguments) for piece, arguments in calls]


class Spread:
    """Rows that no piece has are zeros."""

    def __init__(self, hosts: Hosts, pieces: Iterable[Piece]) -> None:
        pieces = sorted(pieces, key=lambda piece: (piece.start, piece.stop))
        self.hosts, self.pieces = hosts, [piece for piece in pieces if piece.shape[0]]
        self.shape, self.dtype = (pieces[-1].stop, *pieces[0].shape[1:]), pieces[0].dtype
        self._gaps = sum(piece.shape[0] for piece in pieces) < len(self)
        self._cache: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def end_to_end(cls, hosts: Hosts, pieces: list[Piece]) -> Spread:
        starts = accumulate((piece.shape[0] for piece in pieces), initial=0)
        return cls(hosts, [replace(piece, start=start) for piece, start in zip(pieces, starts, strict=False)])

    def __len__(self) -> int:
        return self.shape[0]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": None}

    def cache(self, rows: np.ndarray) -> None:
        """Hold a copy of these rows here. They must never change."""
        slots = np.full(len(self), -1, np.int32)
        slots[rows] = np.arange(len(rows))
        self._cache = slots, self.take(rows).copy()

    def _fetch(self, wanted: list[tuple[Piece, np.ndarray | slice]]) -> list[np.ndarray]:
        calls: dict[int, tuple[list[Any]]] = {}
        for piece, rows in wanted:
            calls.setdefault(piece.host, ([],))[0].append((piece.key, rows))
        answers = {host: iter(arrays) for host, arrays in self.hosts.ask(_read, calls, borrowed=True).items()}
        return [next(answers[piece.host]) for piece, _ in wanted]

    def _blank(self, count: int) -> np.ndarray:
        return (np.zeros if self._gaps else scratch)((count, *self.shape[1:]), self.dtype)

    def take(self, rows: np.ndarray, axis: int = 0) -> np.ndarray:
        flat = rows.ravel()
        out, absent = self._blank(len(flat)), np.True_
        if self._cache:
            slots = self._cache[0][flat]
            absent, hits = slots < 0, np.flatnonzero(slots >= 0)
            _put(out, hits, _take(self._cache[1], slots[hits]))
        places = [
            (piece, np.flatnonzero((flat >= piece.start) & (flat < piece.stop) & absent)) for piece in self.pieces
        ]
        places = [(piece, at) for piece, at in places if len(at)]
        fetched = self._fetch([(piece, flat[at] - piece.start) for piece, at in places])
        for (_, at), values in zip(places, fetched, strict=True):
            _put(out, at, values)
        return out.reshape(*rows.shape, *self.shape[1:])

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        if not isinstance(rows, slice):
            return self.take(rows)
        start, stop, step = rows.indices(len(self))
        if step != 1:
            return self.take(np.arange(start, stop, step))
        met = [
            (it, max(start, it.start), min(stop, it.stop)) for it in self.pieces if it.start < stop and start < it.stop
        ]
        fetched = self._fetch([(it, slice(first - it.start, last - it.start)) for it, first, last in met])
        if len(fetched) == 1 and len(fetched[0]) == stop - start and fetched[0].flags.writeable:
            return fetched[0]  # this host's own rows
        out = self._blank(max(stop - start, 0))
        for (_, first, last), values in zip(met, fetched, strict=True):
            out[first - start : last - start] = values
        return out

    def at_owners(self, function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """function(host, piece, *its arguments) for each piece, where it lies."""
        calls: dict[int, tuple[Any, list[Any]]] = {}
        for piece, given in zip(self.pieces, arguments, strict=True):
            calls.setdefault(piece.host, (function, []))[1].append((piece, given))
        answers = {host: iter(results) for host, results in self.hosts.ask(_apply, calls).items()}
        return [next(answers[piece.host]) for piece in self.pieces]


def _put(out: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """out[rows] = values, with each row moved as one item, which is several times as fast."""
    if out.ndim == 2 and out.size:
        out, values = (it.view(f"V{out[0].nbytes}")[:, 0] for it in (out, values))
    out[rows] = values


def at_hand(values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An array in this process that has these rows, and where they are in it."""
    if isinstance(values, np.ndarray):
        return values, rows
    wanted = distinct(rows)
    return values.take(wanted), np.searchsorted(wanted, rows).astype(rows.dtype)

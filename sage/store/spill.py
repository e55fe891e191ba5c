"""Columns parked on disk between the passes of an ingest."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from sage.core.buffers import scratch
from sage.core.ragged import offsets_of

_VECTORS = pa.large_list(pa.float32())


@dataclass(frozen=True)
class Spill:
    path: Path
    rows: int
    columns: dict[str, tuple[np.dtype, int]]

    @classmethod
    def write(cls, path: Path, columns: dict[str, np.ndarray]) -> Spill:
        places = {}
        with path.open("wb") as file:
            for name, values in columns.items():
                places[name] = (values.dtype, file.tell())
                file.write(np.ascontiguousarray(values).data)
        return cls(path, len(values), places)

    def read_into(self, out: dict[str, np.ndarray], start: int = 0) -> dict[str, np.ndarray]:
        with self.path.open("rb") as file:
            for name, values in out.items():
                dtype, offset = self.columns[name]
                file.seek(offset + start * dtype.itemsize)
                file.readinto(values.data)
        return out

    @staticmethod
    def take(spills: list[Spill]) -> dict[str, np.ndarray]:
        """Read everything, end to end, and free the disk."""
        parts = []
        for spill in spills:
            parts.append(spill.read_into({name: np.empty(spill.rows, it) for name, (it, _) in spill.columns.items()}))
            spill.path.unlink()
        return parts[0] if len(parts) == 1 else {name: np.concatenate([it[name] for it in parts]) for name in parts[0]}


def take_chunked(column: pa.ChunkedArray, rows: np.ndarray) -> pa.Array:
    """column.take(rows), without the copy of the whole column that Arrow makes first."""
    starts = offsets_of(np.array([len(chunk) for chunk in column.chunks], np.int64))
    numbers = (starts.searchsorted(rows, "right") - 1).astype(np.min_scalar_type(len(starts)))
    order = np.argsort(numbers, kind="stable")  # a radix sort, for such small integers
    groups = np.split(order, offsets_of(np.bincount(numbers, minlength=column.num_chunks))[1:-1])
    pieces = [
        (chunk, at, rows[at] - start)
        for chunk, at, start in zip(column.chunks, groups, starts, strict=False)
        if len(at)
    ]
    if column.type == _VECTORS and not any(chunk.null_count or chunk.values.null_count for chunk, _, _ in pieces):
        return _take_vectors(pieces, len(rows))
    joined, back = (
        pa.chunked_array([chunk.take(taken) for chunk, _, taken in pieces], column.type),
        np.empty_like(order),
    )
    back[order] = np.arange(len(order))
    return joined.combine_chunks().take(back)


def _take_vectors(pieces: list[tuple[pa.Array, np.ndarray, np.ndarray]], count: int) -> pa.Array:
    """Arrow would take them value by value."""
    from sage.kernels.ids import copy_runs

    starts, lengths = [], np.empty(count, np.int64)
    for chunk, places, taken in pieces:
        bounds = np.asarray(chunk.offsets)
        starts.append(bounds[taken])
        lengths[places] = bounds[taken + 1] - starts[-1]
    offsets = offsets_of(lengths)
    values = scratch((offsets[-1],))
    for (chunk, places, _), firsts in zip(pieces, starts, strict=True):
        copy_runs(np.asarray(chunk.values), firsts, places, offsets, values)
    return pa.LargeListArray.from_arrays(offsets, values)

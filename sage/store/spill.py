"""Columns parked on disk between the passes of an ingest."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from sage.core.ragged import offsets_of


@dataclass(frozen=True)
class Spill:
    path: Path
    rows: int
    columns: dict[str, tuple[np.dtype, int]]

    @classmethod
    def write(cls, path: Path, columns: dict[str, np.ndarray]) -> "Spill":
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
    def take(spills: list["Spill"]) -> dict[str, np.ndarray]:
        """Read everything, end to end, and free the disk."""
        parts = []
        for spill in spills:
            parts.append(spill.read_into({name: np.empty(spill.rows, it) for name, (it, _) in spill.columns.items()}))
            spill.path.unlink()
        return parts[0] if len(parts) == 1 else {name: np.concatenate([it[name] for it in parts]) for name in parts[0]}


def take_chunked(column: pa.ChunkedArray, rows: np.ndarray) -> pa.Array:
    """column.take(rows), without the copy of the whole column that Arrow makes first."""
    order, starts = np.argsort(rows), offsets_of(np.array([len(chunk) for chunk in column.chunks], np.int64))
    cuts = np.searchsorted(rows[order], starts)
    pieces = [(chunk, order[cuts[n] : cuts[n + 1]], starts[n]) for n, chunk in enumerate(column.chunks)]
    pieces = [(chunk, places, rows[places] - start) for chunk, places, start in pieces if len(places)]
    if pieces and column.type == pa.large_list(pa.float32()) and not column.null_count:
        width = len(pieces[0][0][0])
        if all((np.diff(chunk.offsets) == width).all() for chunk, _, _ in pieces):  # Arrow would take value by value
            vectors = np.empty((len(rows), width), np.float32)
            for chunk, places, taken in pieces:
                vectors[places] = np.asarray(chunk.flatten()).reshape(len(chunk), width)[taken]
            return pa.LargeListArray.from_arrays(np.arange(len(rows) + 1) * width, vectors.ravel())
    joined = pa.chunked_array([chunk.take(taken) for chunk, _, taken in pieces], column.type)
    return joined.combine_chunks().take(np.argsort(order))

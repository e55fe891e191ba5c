"""Columns parked on disk between the passes of an ingest."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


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

    def take(self) -> dict[str, np.ndarray]:
        """Read everything and free the disk."""
        columns = self.read_into({name: np.empty(self.rows, dtype) for name, (dtype, _) in self.columns.items()})
        self.path.unlink()
        return columns

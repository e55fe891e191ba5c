"""Power-law purchases with planted communities, written a file at a time so that any size fits in memory."""

import json
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sage.core.threads import parallel_ranges

_ITEMS_A_COMMUNITY, _OWN_COMMUNITY = 2000, 0.8
_EDGES_A_FILE, _EDGES_A_GROUP, _HELD_OUT = 1 << 24, 1 << 20, 50_000


@lru_cache(2)
def _ids(name: str, count: int, as_text: bool) -> pa.Array:
    numbers = np.random.default_rng(count).permutation(count).astype(np.int32)  # ids say nothing of rank
    return pa.array(np.char.add(f"{name}-", numbers.astype("U10")) if as_text else numbers)


@dataclass(frozen=True)
class Shop:
    """Rank r is drawn as r^-0.5 at both ends. With `hub`, one item has that share of all edges."""

    users: int
    items: int
    edges: int
    text_ids: bool = False
    hub: float = 0.0

    def scaled(self, scale: float) -> "Shop":
        return replace(self, **{name: int(scale * getattr(self, name)) for name in ("users", "items", "edges")})

    def _draw(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        user, item = ((random.random(count) ** 2 * size).astype(np.int32) for size in (self.users, self.items))
        communities, choice = max(2, self.items // _ITEMS_A_COMMUNITY), random.random(count, np.float32)
        item += (choice < _OWN_COMMUNITY) * (user % communities - item % communities)
        item[choice > 1 - self.hub] = 0
        return user, np.minimum(item, self.items - 1)

    def table(self, count: int, seed: int) -> pa.Table:
        user, item = self._draw(count, np.random.default_rng(seed))
        return pa.table(
            {
                "user": _ids("user", self.users, self.text_ids).take(user),
                "item": _ids("item", self.items, self.text_ids).take(item),
            }
        )

    def write(self, folder: Path) -> None:
        """`edges/`, and `valid.parquet` and `test.parquet` with further draws."""
        (folder / "edges").mkdir(parents=True)

        def write(start: int, stop: int) -> None:
            path = folder / f"edges/part-{start // _EDGES_A_FILE:04d}.parquet"
            with pq.ParquetWriter(path, self.table(0, 0).schema, use_dictionary=False, compression="lz4") as writer:
                for first in range(start, stop, _EDGES_A_GROUP):
                    writer.write_table(self.table(min(_EDGES_A_GROUP, stop - first), first))

        parallel_ranges(write, self.edges, _EDGES_A_FILE)
        for seed, part in enumerate(("valid", "test"), 1):
            pq.write_table(self.table(_HELD_OUT, seed), folder / f"{part}.parquet")


def shop_job(data: str, output: str, **sections: Any) -> dict[str, Any]:
    """The default model at width 64, measured on the held-out files."""
    ends = {"source": {"type": "user", "column": "user"}, "target": {"type": "item", "column": "item"}}
    return {
        "output": output,
        "edges": {"bought": {"path": f"{data}/edges", **ends}},
        "split": {part: f"{data}/{part}.parquet" for part in ("valid", "test")},
        "model": {"dim": 64},
        **sections,
    }


@dataclass(frozen=True)
class Case:
    shop: Shop
    sections: dict[str, Any]

    def write(self, folder: Path, scale: float) -> Path:
        """The tables in `data`, and a job whose output is `out`."""
        self.shop.scaled(scale).write(folder / "data")
        job = folder / "job.yaml"
        job.write_text(json.dumps(shop_job(str(folder / "data"), str(folder / "out"), **self.sections)))
        return job


_ONE_EPOCH = {"train": {"epochs": 1}}
CASES = {
    "billion": Case(Shop(10_000_000, 2_000_000, 10**9), _ONE_EPOCH),
    # With the default split, so that views are built and the model is refitted.
    "small-memory": Case(
        Shop(2_000_000, 400_000, 2 * 10**8, text_ids=True, hub=0.1),
        {"graph": {"memory": "2GiB"}, "split": None, **_ONE_EPOCH},
    ),
    "hosts": Case(Shop(200_000, 40_000, 2 * 10**7), {"graph": {"memory": "128MiB"}, **_ONE_EPOCH}),
}

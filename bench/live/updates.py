"""Updates of 1,000 edges: their time beside a full export's, and their answers beside a fresh export's."""

import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import sage
from bench.live.model import SHOP, linked_copy
from bench.scale.one_machine import SAGE
from sage.core.progress import Reporter
from sage.query.updates.compaction import compacted
from sage.store import versions

UPDATES, EDGES, NEW, USERS = 100, 1000, 10, 10_000


def new_edges(number: int, scale: float) -> pa.Table:
    """Further draws from the shop. A tenth name one of ten new users, and a tenth one of ten new items."""
    shop = SHOP.scaled(scale)
    columns = {name: np.array(values) for name, values in shop.table(EDGES, 10**9 + number).to_pydict().items()}
    for at, (name, count) in enumerate((("user", shop.users), ("item", shop.items))):
        columns[name][at * EDGES // 10 : (at + 1) * EDGES // 10] = count + number * NEW + np.arange(EDGES // 10) % NEW
    return pa.table(columns)


def _recall(model: sage.Model, test: pa.Table) -> float:
    users = test["user"].unique()
    users = users.filter(model.published.catalogue("user").find(users.cast(pa.int64())) >= 0)[:USERS]
    found = model.recommend(users, 20).select(["query", "id"]).rename_columns(["user", "item"]).cast(test.schema)
    wanted = test.join(pa.table({"user": users}), "user", join_type="left semi")
    return len(wanted.join(found, ["user", "item"], join_type="left semi")) / len(wanted)


def _new_nodes_are_found(model: sage.Model, embedded: pa.Table, first_new: int) -> bool:
    """Each new item has the vector that `embed` gave it, and a search with that vector ranks it as it should."""
    new = embedded.filter(np.asarray(embedded["id"]) >= first_new)
    vectors = np.stack(new["embedding"].to_numpy(zero_copy_only=False))
    stored = model.published.vectors("similar", "item")[model.published.catalogue("item").rows(new["id"].to_pylist())]
    nearest = model.similar(new["id"], 1)
    back = [
        model.similar(near, 1, only=[item])["id"].to_pylist()
        for item, near in zip(*nearest.select(["query", "id"]).to_pydict().values(), strict=True)
    ]
    return (
        len(new) == NEW and np.allclose(stored, vectors, atol=1e-6) and back == [[it] for it in new["id"].to_pylist()]
    )


def updates(trained: Path, folder: Path, scale: float) -> dict[str, Any]:
    model, seconds = sage.load(linked_copy(trained, folder / "updated")), {"python": [], "command": []}
    first = new_edges(0, scale)
    embedded = model.embed(first)["item"]
    for number in range(UPDATES):
        pq.write_table(new_edges(number, scale), file := folder / "edges.parquet")
        started, how = time.perf_counter(), "command" if number % 9 == 4 else "python"
        if how == "command":
            subprocess.run([*SAGE, "update", folder / "updated", "--edges", file], check=True, capture_output=True)
        else:
            model.update(file)
        seconds[how].append(time.perf_counter() - started)
        if number == 0:
            found = _new_nodes_are_found(model, embedded, SHOP.scaled(scale).items)
    spread = {how: {"median": statistics.median(it), "most": max(it), "count": len(it)} for how, it in seconds.items()}
    return {"seconds": spread, "new_nodes_found": found, "deltas": len(model.published.version["deltas"])}


def full_export(trained: Path, folder: Path, scale: float) -> dict[str, Any]:
    """The stages of compacting those updates."""
    published, reporter = sage.load(linked_copy(folder / "updated", folder / "fresh")).published, Reporter(quiet=True)
    versions.publish(
        published.output, published.version, compacted(published, published.version["version"] + 1, reporter)
    )
    return {stage.name: stage.seconds for stage in reporter.stages}


def drift(trained: Path, folder: Path, scale: float) -> dict[str, Any]:
    """Recall@20 of held-out edges, for the users whom the updates touched most and for users at large."""
    test = pq.read_table(folder / "data/test.parquet")
    touched = (
        pa.concat_tables(new_edges(number, scale) for number in range(UPDATES))
        .select(["user"])
        .cast(test.select(["user"]).schema)
    )
    tests = {"everyone": test, "touched": test.join(touched, "user", join_type="left semi").sort_by("user")}
    models = {name: sage.load(folder / name) for name in ("updated", "fresh")}
    return {name: {users: _recall(model, it) for users, it in tests.items()} for name, model in models.items()}

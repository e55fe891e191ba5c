"""Recall@10 of the indexes against exact search in NumPy, under filters."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import sage
from bench.live.model import SHELVES

SHARES, QUERIES, K = (1, 0.5, 0.01, 0.0001), 400, 10


def filters(trained: Path, folder: Path, scale: float) -> dict[str, Any]:
    model, random, figures = sage.load(trained), np.random.default_rng(1), {}
    published, items = model.published, model.published.catalogue("item")
    shelves = np.asarray(pq.read_table(folder / "data/items.parquet")["shelf"])[np.asarray(items.ids)]
    kinds = {
        "similar": ("similar", "item", "similar", model.similar),
        "recommend": (
            "query",
            "user",
            "candidate",
            lambda *ids, **rule: model.recommend(*ids, **rule, rerank=False, exclude_seen=False),
        ),
    }
    for kind, (space, asker, searched, ask) in kinds.items():
        askers = published.catalogue(asker)
        rows = random.choice(len(askers), QUERIES, replace=False)
        ids = askers.ids.take(rows).to_pylist()
        scores = published.vectors(space, asker)[rows] @ published.vectors(searched, "item").T
        if asker == "item":
            scores[np.arange(QUERIES), rows] = -np.inf
        for share in SHARES:
            passing, where = shelves < share * SHELVES, None if share == 1 else f"shelf < {round(share * SHELVES)}"
            k = min(K, int(passing.sum()) - 1)
            needed = [np.partition(own[passing], -k)[-k] - 1e-5 for own in scores]  # a tie is as good
            ask(ids[:1], k, where=where)
            started = time.perf_counter()
            found = [ask([it], k, where=where)["id"] for it in ids]
            milliseconds = 1000 * (time.perf_counter() - started) / QUERIES
            results = [items.rows(it.combine_chunks()) for it in found]
            right = [
                ((own[it] >= least) & passing[it]).sum() for own, it, least in zip(scores, results, needed, strict=True)
            ]
            figures[f"{kind} {share}"] = {"recall": float(np.mean(right) / k), "milliseconds": milliseconds}
    return {
        "indexes": {name: f"{it['kind']}, {it['effort']}" for name, it in model.info()["indexes"].items()},
        "rows": figures,
    }

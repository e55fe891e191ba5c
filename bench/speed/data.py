"""The inputs, generated once: Parquet and CSV for Sage, and the same graphs as ready CSC arrays for its peers."""

import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq
from scipy import sparse

from bench.speed.workspace import CLASSES, FEATURES, ROOT, WIDE_FEATURES, Workspace, node_ids

_SAME_CLASS = 0.7
_SIGNAL = 0.3
_QUICK_USERS = 1500


def _vectors(values: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(values.reshape(-1), values.shape[1])


def _power_law_pairs(sources: int, targets: int, count: int, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Distinct pairs in random order. Rank r is drawn as r^-0.5, and most pairs agree modulo `groups`."""
    random, pairs, drawn = np.random.default_rng(0), np.empty(0, np.int64), count + count // 10
    while len(pairs) < count:
        source, target = ((random.random(drawn) ** 2 * size).astype(np.int64) for size in (sources, targets))
        source += (random.random(drawn) < _SAME_CLASS) * (target % groups - source % groups)
        pairs = np.sort(np.append(pairs, (source * targets + target)[(source < sources) & (source != target)]))
        pairs = pairs[np.append(True, pairs[1:] != pairs[:-1])]
    random.shuffle(pairs)
    return np.divmod(pairs[:count], targets)


def _adjacency(source: np.ndarray, target: np.ndarray, nodes: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(source), np.float32), (target, source)), shape=(nodes, nodes))


def _write_labelled(folder: Path, source: np.ndarray, target: np.ndarray, labels: np.ndarray, wide: bool) -> None:
    """Features say little about a node's class, so a low loss needs the neighbours too."""
    random, count = np.random.default_rng(1), len(labels)

    def features(width: int) -> np.ndarray:
        centres = _SIGNAL * random.standard_normal((CLASSES, width), np.float32)
        return random.standard_normal((count, width), np.float32) + centres[labels]

    lists, split = _adjacency(source, target, count), random.choice(3, count, p=[0.9, 0.05, 0.05])
    arrays = {
        "indptr": lists.indptr.astype(np.int64),
        "indices": lists.indices.astype(np.int64),
        "features": features(FEATURES),
        "labels": labels,
        "train": np.flatnonzero(split == 0),
        "test": np.flatnonzero(split == 2),
    }
    for name, values in arrays.items():
        np.save(folder / f"{name}.npy", values)
    nodes = {
        "id": node_ids(np.arange(count)),
        "label": labels,
        "split": pa.array(["train", "valid", "test"]).take(split),
        "features": _vectors(arrays["features"]),
        **({"wide": _vectors(features(WIDE_FEATURES))} if wide else {}),
    }
    pq.write_table(pa.table(nodes), folder / "nodes.parquet", row_group_size=1 << 17)
    pq.write_table(pa.table({"source": node_ids(source), "target": node_ids(target)}), folder / "edges.parquet")


def power_law(folder: Path, quick: bool) -> None:
    nodes = 10_000 if quick else 2_000_000
    source, target = _power_law_pairs(nodes, nodes, 25 * nodes, CLASSES)
    place = np.random.default_rng(2).permutation(nodes)  # or hubs would share cache lines
    _write_labelled(folder, place[source], place[target], np.argsort(place) % CLASSES, wide=False)


def gowalla(folder: Path, quick: bool) -> None:
    """The check-ins as they are, and as a one-type graph whose classes are smooth over its edges."""
    tables = {part: pq.read_table(ROOT / "data" / "gowalla" / f"{part}.parquet") for part in ("test", "train")}
    for part, table in tables.items():
        tables[part] = table.filter(table["user"].to_numpy() < _QUICK_USERS) if quick else table
        pq.write_table(tables[part], folder / f"{part}.parquet")
    (users, user), (items, item) = (np.unique(tables["train"][it], return_inverse=True) for it in ("user", "item"))
    random, count = np.random.default_rng(3), len(users) + len(items)
    wide = random.standard_normal((len(items), WIDE_FEATURES), np.float32)
    pq.write_table(pa.table({"id": items, "wide": _vectors(wide)}), folder / "items.parquet")
    source, target = np.append(user, item + len(users)), np.append(item + len(users), user)
    lists, scores = _adjacency(source, target, count), random.standard_normal((count, CLASSES))
    for _ in range(3):
        scores += 2 * (lists @ scores) / lists.sum(axis=1)[:, None]
    _write_labelled(folder, source, target, scores.argmax(axis=1), wide=True)


def shop(folder: Path, quick: bool, scale: int) -> None:
    """A million weighted, timed purchases for each unit of `scale`, with users and items in proportion."""
    count, random = scale * (20_000 if quick else 1_000_000), np.random.default_rng(4)
    held = count // 50
    user, item = _power_law_pairs(count // 20, count // 50, count + 2 * held, CLASSES)
    table = pa.table({"user": node_ids(user), "item": node_ids(item)})
    pq.write_table(table[count : count + held], folder / "valid.parquet")
    pq.write_table(table[count + held :], folder / "test.parquet")
    train = table[:count]
    timed = train.append_column("time", [random.random(len(train))])
    pq.write_table(timed.append_column("weight", [random.integers(1, 6, len(train))]), folder / "train.parquet")
    named = pa.table(
        {name: np.char.add(f"{name}-", train[name].to_numpy().astype("U9")) for name in train.column_names}
    )
    for ids, table in {"integer": train, "string": named}.items():
        pq.write_table(table, folder / f"{ids}.parquet")
        csv.write_csv(table, folder / f"{ids}.csv")


MAKERS = {
    "power-law": power_law,
    "gowalla": gowalla,
    "shop-20k": lambda folder, _: shop(folder, quick=True, scale=1),
    "shop-1m": partial(shop, scale=1),
    "shop-10m": partial(shop, scale=10),
}


def generate(work: Workspace, name: str) -> None:
    unfinished = work.data(f"{name}.partial")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    MAKERS[name](unfinished, work.quick)
    unfinished.rename(work.data(name))


if __name__ == "__main__":
    generate(Workspace(quick=sys.argv[2] == "True"), sys.argv[1])

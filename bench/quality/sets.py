"""The data sets, each as train and test edges with the columns `user`, `item` and maybe `time` and `weight`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "data"
HELD_SHARE = 0.1


@dataclass(frozen=True)
class Data:
    """`items` has the column `item` and those that `features` names, as a job file would."""

    train: pd.DataFrame
    test: pd.DataFrame
    items: pd.DataFrame | None = None
    features: dict[str, Any] = field(default_factory=dict)

    def has(self, part: str) -> bool:
        return bool(self.features) if part == "features" else part in self.train

    def without(self, part: str) -> "Data":
        """Without its `features`, `time` or `weight`."""
        if part == "features":
            return replace(self, items=None, features={})
        return replace(self, train=self.train.drop(columns=part))


def split(edges: pd.DataFrame, seed: int = 0) -> Data:
    """The last tenth by one global cutoff is the test, or a random tenth if there are no times."""
    if "time" in edges:
        held = edges.time > edges.time.quantile(1 - HELD_SHARE, interpolation="lower")
    else:
        held = np.random.default_rng(seed).random(len(edges)) < HELD_SHARE
    return Data(edges[~held], edges[held])


def _described(data: Data, items: pd.DataFrame, features: dict[str, Any]) -> Data:
    """Items that only the test names are left out: listing them would tell Sage that they will come."""
    return replace(data, items=items[items.item.isin(data.train.item)], features=features)


def _gowalla() -> Data:
    return Data(*(pd.read_parquet(DATA / f"gowalla/{part}.parquet") for part in ("train", "test")))


def _movielens() -> Data:
    names = {"userId": "user", "movieId": "item", "timestamp": "time", "rating": "weight"}
    edges, items = (
        pd.read_csv(DATA / f"movielens-small/{name}.csv").rename(columns=names) for name in ("ratings", "movies")
    )
    return _described(split(edges), items, {"title": "text", "genres": {"kind": "tags", "separator": "|"}})


def _retail() -> Data:
    names = {"CustomerID": "user", "StockCode": "item", "InvoiceDate": "time", "Quantity": "weight"}
    rows = pd.read_parquet(DATA / "online-retail/transactions.parquet").rename(columns=names)
    rows = rows[rows.user.notna() & (rows.weight > 0)].astype({"user": "int64"})
    data = split(rows[list(names.values())])
    items = rows.loc[data.train.index].groupby("item").agg(title=("Description", "last"), price=("UnitPrice", "median"))
    return _described(data, items.reset_index(), {"title": "text", "price": "number"})


def cold_papers() -> Data:
    """All of CiteULike's train pairs and papers. No paper of the test has a train pair."""
    train, test, items = (
        pd.read_parquet(DATA / f"citeulike/{name}.parquet") for name in ("train", "test_cold", "items")
    )
    return Data(train, test, items, {"title": "text", "tags": "tags"})


def _citeulike() -> Data:
    whole = cold_papers()
    return _described(split(whole.train), whole.items, whole.features)


def _random() -> Data:
    """Every pair is as likely as any other, so there is nothing to learn."""
    users, items = np.nonzero(np.random.default_rng(1).random((3000, 1000)) < 0.02)
    return split(pd.DataFrame({"user": users, "item": items}))


_LOADERS: dict[str, Callable[[], Data]] = {
    "gowalla": _gowalla,
    "movielens-small": _movielens,
    "online-retail": _retail,
    "citeulike": _citeulike,
    "random": _random,
}
REAL_SETS = tuple(name for name in _LOADERS if name != "random")


@cache
def load(name: str) -> Data:
    return _LOADERS[name]()


def tenth_of_users(data: Data) -> np.ndarray:
    users = np.unique(data.train.user)
    return np.random.default_rng(2).choice(users, len(users) // 10, replace=False)

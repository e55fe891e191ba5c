"""All that re-ranking reads of the graph, built with bounded work for each item."""

from dataclasses import dataclass

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.recency import Clock
from sage.core.threads import parallel_map, parallel_ranges, thread_count

NEIGHBOURS = 64  # table entries an item
MAX_USERS = 256  # users read an item
MAX_HISTORY = 512  # latest edges read a user or a query
TRENDING = 200
_RIDGE_PENALTY, _RIDGE_DROPOUT = 10.0, 0.5


@dataclass(frozen=True)
class Covisits:
    """Items are candidate rows. Users keep their hashed order, so the first few of an item are a fair sample."""

    neighbours: np.ndarray  # (items, NEIGHBOURS), nearest first, padded with -1
    similarity: np.ndarray
    ridge: np.ndarray
    user_indptr: np.ndarray
    user_items: np.ndarray
    item_indptr: np.ndarray
    item_users: np.ndarray
    user_scale: np.ndarray  # degree^-0.5
    item_features: np.ndarray  # (6, items): log degree, three recent popularities, age, crowding
    trending: np.ndarray  # empty without times

    @property
    def timed(self) -> bool:
        return len(self.trending) > 0


def _item_signals(lists: Adjacency, clock: Clock) -> np.ndarray:
    signals = np.zeros((6, len(lists)), np.float32)
    signals[0] = np.log1p(lists.degrees)
    if clock.runs and lists.times is not None:
        signals[1:4] = np.log(clock.recent_counts(lists).T + 0.3)
        known = lists.degrees > 0
        signals[4, known] = clock.ages(lists.times[lists.indptr[:-1][known]])
        signals[4] = np.log(signals[4] + 0.01)
    return signals


def build_covisits(targets: Adjacency, sources: Adjacency, first_item: int) -> Covisits:
    """`targets` has a row for each user, naming items from `first_item` on; `sources` a row for each item."""
    import scipy.sparse

    from sage.kernels import covisits as kernels

    users, items = len(targets), len(sources)
    user_indptr = np.zeros(users + 1, np.int64)
    user_items = np.empty(np.minimum(targets.degrees, MAX_HISTORY).sum(), np.int32)
    last_row = np.full(items, -1, np.int64)
    kernels.latest_items(targets.indptr, targets.indices, first_item, MAX_HISTORY, last_row, user_indptr, user_items)
    user_items = user_items[: user_indptr[-1]]
    by_item = scipy.sparse.csr_array((np.ones(len(user_items), bool), user_items, user_indptr), (users, items)).tocsc()
    of_users, of_items = (
        (user_indptr, user_items),
        (by_item.indptr.astype(np.int64), by_item.indices.astype(np.int32)),
    )
    del by_item
    neighbours = np.full((items, NEIGHBOURS), -1, np.int32)
    similarity, ridge = np.zeros(neighbours.shape, np.float32), np.zeros(neighbours.shape, np.float32)

    def fill(start: int, stop: int) -> None:
        part = slice(start, stop)
        kernels.nearest_items(*of_users, *of_items, MAX_USERS, start, neighbours[part], similarity[part])
        kernels.ridge_weights(
            *of_items, users, MAX_USERS, _RIDGE_PENALTY, _RIDGE_DROPOUT, start, neighbours[part], ridge[part]
        )

    parallel_ranges(fill, items, 1 + items // (8 * thread_count()))
    clock = Clock.of(sources)
    signals = np.hstack(
        parallel_map(lambda rows: _item_signals(sources.rows(*rows), clock), sources.row_ranges(1 << 20))
    )
    signals[5] = np.log(similarity.sum(axis=1) + 0.1)
    user_scale = np.maximum(np.diff(user_indptr), 1).astype(np.float32) ** -0.5
    trending = np.argsort(-signals[2], kind="stable")[: TRENDING * clock.runs].astype(np.int32)
    return Covisits(neighbours, similarity, ridge, *of_users, *of_items, user_scale, signals, trending)

"""All that re-ranking reads of the graph, built with bounded work for each item."""

from dataclasses import dataclass

import numpy as np

from sage.core.adjacency import SLAB, Adjacency
from sage.core.memory import large
from sage.core.ragged import offsets_of
from sage.core.recency import Clock
from sage.core.threads import parallel_ranges, thread_count

NEIGHBOURS = 64  # table entries an item
MAX_USERS = 256  # users read an item
MAX_HISTORY = 512  # latest edges read a user or a query
TRENDING = 200
_LEAST_CROWDING = np.float32(0.1)
NO_CROWDING = np.log(_LEAST_CROWDING)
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
    item_features: np.ndarray  # (6, items): log degree, three recent popularities, age, crowding; updates may add items
    trending: np.ndarray  # empty without times

    @property
    def timed(self) -> bool:
        return len(self.trending) > 0


def item_signals(lists: Adjacency, clock: Clock) -> np.ndarray:
    signals = np.zeros((6, len(lists)), np.float32)
    signals[0] = np.log1p(lists.degrees)
    if clock.runs and lists.times is not None:
        signals[1:4] = np.log(clock.recent_counts(lists).T + 0.3)
        known = lists.degrees > 0
        signals[4, known] = clock.ages(lists.times[lists.indptr[:-1][known]])
        signals[4] = np.log(signals[4] + 0.01)
    return signals


def _sampled_users(targets: Adjacency, users: range, items: range, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct latest items of the first users, who are a fair sample, up to so many edges in all."""
    from sage.kernels import covisits as kernels

    ends = offsets_of(
        np.minimum(targets.degrees_of(range(users.start, min(users.stop, users.start + most))), MAX_HISTORY)
    )
    count = max(1, int(np.searchsorted(ends, most, "right")) - 1)
    indptr, found = np.zeros(count + 1, np.int64), large(ends[count], np.int32)
    last_row = np.full(len(items), -1, np.int64)
    for start, stop in targets.row_ranges(SLAB, users.start, users.start + count):
        has_hub = len(targets.edges_of(range(start, stop))) > 2 * SLAB
        lists = targets.take(np.arange(start, stop), MAX_HISTORY) if has_hub else targets.rows(start, stop)
        rule = (start - users.start, items.start, MAX_HISTORY)
        kernels.latest_items(lists.indptr, lists.indices, *rule, last_row, indptr, found)
    return indptr, found[: indptr[-1]]


def build_covisits(targets: Adjacency, sources: Adjacency, users: range, items: range, most_edges: int) -> Covisits:
    """`targets` lists each user's items, and `sources` each item's users."""
    from sage.kernels import covisits as kernels

    of_users = _sampled_users(targets, users, items, most_edges)
    bounds, item_users = np.zeros(len(items) + 2, np.int64), large(len(of_users[1]), np.int32)
    kernels.transpose(*of_users, bounds, item_users)
    of_items, sampled = (bounds[:-1], item_users), len(of_users[0]) - 1
    neighbours, similarity, ridge = (large((len(items), NEIGHBOURS), it) for it in (np.int32, np.float32, np.float32))
    neighbours.fill(-1)

    def fill(start: int, stop: int) -> None:
        part = slice(start, stop)
        kernels.nearest_items(*of_users, *of_items, MAX_USERS, start, neighbours[part], similarity[part])
        kernels.ridge_weights(
            *of_items, sampled, MAX_USERS, _RIDGE_PENALTY, _RIDGE_DROPOUT, start, neighbours[part], ridge[part]
        )

    parallel_ranges(fill, len(items), 1 + len(items) // (8 * thread_count()))
    clock = Clock.of(sources, items)
    signals = np.hstack(sources.map_rows(lambda lists, _: item_signals(lists, clock), items))
    signals[5] = np.log(similarity.sum(axis=1) + _LEAST_CROWDING)
    user_scale = np.maximum(np.diff(of_users[0]), 1).astype(np.float32) ** -0.5
    trending = np.argsort(-signals[2], kind="stable")[: TRENDING * clock.runs].astype(np.int32)
    return Covisits(neighbours, similarity, ridge, *of_users, *of_items, user_scale, signals, trending)

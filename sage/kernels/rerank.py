"""What the re-ranker reads from the graph for each query."""

import numpy as np

from sage.kernels.covisits import insert_top
from sage.kernels.jit import inline, kernel, prefetch, prefetch_row

# The channels of `history_features`.
RIDGE, RIDGE_RECENT, RIDGE_WEIGHTED, NEAREST, PEERS, PEERS_RECENT, SEEN, SEEN_RECENT = range(8)
CHANNELS = 8
HALF_RECENT = 10  # An edge with this many after it in a history counts half.


@inline
def _home(keys: np.ndarray, key: int) -> int:
    return (key * 2654435761 >> 15) & (len(keys) - 1)


@inline
def _slot(keys: np.ndarray, key: int) -> int:
    """Where key is, or would go, in a hash table whose size is a power of two."""
    slot = _home(keys, key)
    while keys[slot] >= 0 and keys[slot] != key:
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@inline
def _maybe_in(keys: np.ndarray, ids: np.ndarray, places: np.ndarray) -> int:
    """List and count the places of the ids whose first slot is taken: few are, and a branch would mispredict."""
    count = np.uint64(0)
    for place in range(np.uint64(len(ids))):
        places[count] = place
        count += np.uint64((keys[np.uint64(_home(keys, ids[place]))] >= 0) & (ids[place] >= 0))
    return np.int64(count)


@inline
def _first_edges(indptr: np.ndarray, row: int, most: int) -> range:
    """Unsigned, which spares each index a check for negatives."""
    return range(np.uint64(indptr[row]), np.uint64(min(indptr[row + 1], indptr[row] + most)))


@inline
def _mark(values: np.ndarray, ids: np.ndarray, value: float) -> None:
    for key in ids:
        if key >= 0:
            values[key] = value


@kernel
def history_features(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    candidates: np.ndarray,
    neighbours: np.ndarray,
    similarity: np.ndarray,
    ridge: np.ndarray,
    item_indptr: np.ndarray,
    item_users: np.ndarray,
    user_scale: np.ndarray,
    max_history: int,
    max_users: int,
    overlap: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill out, (CHANNELS, queries, candidates) zeros, skipping candidates of -1.

        RIDGE[j] = Σ_{i in history} ridge(j, i)
        PEERS[j] = Σ_{u has j} (Σ_{i in history and u} (degree(i) degree(u))^-½)²

    A query reads at most (max_history + candidates) · max_users edges, and one table row
    a candidate. overlap is scratch, (users, 2) zeros, and is left as zeros.
    """
    slots = 8
    while slots < 8 * max_history:  # Mostly empty, so a miss takes one probe.
        slots *= 2
    keys, entry_at = np.empty(slots, np.int32), np.empty(slots, np.int32)
    past = np.empty((max_history, 4), np.float32)  # Latest recency; summed weight, recency; that weight's log.
    touched, ranks = np.empty(max_history * max_users + 1, np.uint32), np.empty(neighbours.shape[1], np.uint32)
    for query in range(len(candidates)):
        end = indptr[query + 1]
        length = min(end - indptr[query], max_history)
        unit = 0.0
        if len(weights):
            for weight in weights[end - length : end]:
                unit += weight / length
        keys[:] = -1
        count = 0
        for age in range(length):
            item = indices[end - 1 - age]
            recency = HALF_RECENT / (HALF_RECENT + age)
            slot = _slot(keys, item)
            if keys[slot] < 0:
                keys[slot], entry_at[slot] = item, age
                past[age, 0], past[age, 1], past[age, 2] = recency, 0, 0
                rarity = np.float32(1 / np.sqrt(item_indptr[item + 1] - item_indptr[item]))
                for edge in _first_edges(item_indptr, item, max_users):
                    touched[np.uint64(count)] = user = np.uint32(item_users[edge])
                    count += overlap[user, 0] == 0
                    overlap[user, 0] += rarity * user_scale[user]
                    overlap[user, 1] += rarity * user_scale[user] * np.float32(recency)
            weight = 1.0
            if len(weights):
                weight = np.log2(1 + weights[end - 1 - age] / unit) if unit > 0 else 1.0
            past[entry_at[slot], 1] += weight
            past[entry_at[slot], 2] += recency
            past[entry_at[slot], 3] = np.log2(1 + past[entry_at[slot], 1])

        for column, item in enumerate(candidates[query]):
            following = candidates[query, min(column + 1, candidates.shape[1] - 1)]
            if following >= 0:
                prefetch_row(neighbours, following)
                prefetch_row(ridge, following)
                prefetch_row(similarity, following)
                prefetch(item_users, item_indptr[following])
            if item < 0:
                continue
            plain = recent = weighted = nearest = np.float32(0)
            for rank in ranks[: _maybe_in(keys, neighbours[item], ranks)]:
                slot = _slot(keys, neighbours[item, rank])
                if keys[slot] >= 0:
                    plain += ridge[item, rank]
                    recent += ridge[item, rank] * past[entry_at[slot], 0]
                    weighted += ridge[item, rank] * past[entry_at[slot], 3]
                    nearest = max(nearest, similarity[item, rank])
            cell = out[:, query, column]
            cell[RIDGE], cell[RIDGE_RECENT], cell[RIDGE_WEIGHTED], cell[NEAREST] = plain, recent, weighted, nearest
            slot = _slot(keys, item)
            if keys[slot] >= 0:
                # No peers' votes for a seen item: a known user would vote for their own.
                cell[SEEN], cell[SEEN_RECENT] = past[entry_at[slot], 1], past[entry_at[slot], 2]
                continue
            peers = recent = np.float32(0)
            for edge in _first_edges(item_indptr, item, max_users):
                peers += overlap[np.uint32(item_users[edge]), 0] ** 2
                recent += overlap[np.uint32(item_users[edge]), 1] ** 2
            scale = max(1.0, (item_indptr[item + 1] - item_indptr[item]) / max_users)
            cell[PEERS], cell[PEERS_RECENT] = peers * scale, recent * scale
        for user in touched[:count]:
            overlap[user, 0] = overlap[user, 1] = 0


@kernel
def spread(
    candidates: np.ndarray,
    strength: np.ndarray,
    neighbours: np.ndarray,
    similarity: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each candidate with strength adds strength · similarity to its neighbours among them."""
    slots = 8
    while slots < 8 * candidates.shape[1]:
        slots *= 2
    keys, column_at = np.empty(slots, np.int32), np.empty(slots, np.int32)
    ranks = np.empty(neighbours.shape[1], np.uint32)
    for query in range(len(candidates)):
        keys[:] = -1
        for column, item in enumerate(candidates[query]):
            if item >= 0:
                slot = _slot(keys, item)
                keys[slot], column_at[slot] = item, column
        for column, item in enumerate(candidates[query]):
            if item < 0 or strength[query, column] == 0:
                continue
            for rank in ranks[: _maybe_in(keys, neighbours[item], ranks)]:
                slot = _slot(keys, neighbours[item, rank])
                if keys[slot] >= 0:
                    out[query, column_at[slot]] += strength[query, column] * similarity[item, rank]


@kernel
def extra_candidates(
    indptr: np.ndarray,
    indices: np.ndarray,
    candidates: np.ndarray,
    trending: np.ndarray,
    exclude_seen: bool,
    user_indptr: np.ndarray,
    user_items: np.ndarray,
    item_indptr: np.ndarray,
    item_users: np.ndarray,
    user_scale: np.ndarray,
    max_history: int,
    max_users: int,
    max_peers: int,
    overlap: np.ndarray,
    votes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill out, which starts as -1: the trending items, then those of the closest users.

    No item repeats a candidate. overlap (users,) and votes (items,) are scratch zeros, and
    are left as zeros. Only exclude_seen reads more than max_history edges of a history.
    """
    touched = np.empty(max(max_users, max_peers) * max_history + 1, np.uint32)
    peers, closeness = np.empty(max_peers, np.int32), np.empty(max_peers, np.float32)
    best = np.empty(out.shape[1] - len(trending), np.float32)
    for query in range(len(candidates)):
        history = indices[indptr[query] : indptr[query + 1]]
        latest = history[max(0, len(history) - max_history) :]
        count = 0
        for item in latest:
            if votes[item] < 0:  # A repeat.
                continue
            votes[item] = -1
            rarity = np.float32(1 / np.sqrt(item_indptr[item + 1] - item_indptr[item]))
            for edge in _first_edges(item_indptr, item, max_users):
                touched[np.uint64(count)] = user = np.uint32(item_users[edge])
                count += overlap[user] == 0
                overlap[user] += rarity * user_scale[user]
        peers[:], closeness[:] = -1, 0
        for user in touched[:count]:
            if overlap[user] > closeness[-1]:
                insert_top(peers, closeness, user, overlap[user])
            overlap[user] = 0

        # A negative vote bars an item. The latest are barred even if repeats are allowed:
        # otherwise a known user would vote for their own.
        barred = history if exclude_seen else latest
        _mark(votes, barred, -1.0)
        _mark(votes, candidates[query], -1.0)
        for column, item in enumerate(trending):
            if votes[item] == 0:
                out[query, column] = item
        _mark(votes, trending, -1.0)
        count = 0
        for rank, user in enumerate(peers):
            if user < 0:
                break
            for item in user_items[user_indptr[user] : user_indptr[user + 1]]:
                if votes[item] >= 0:
                    touched[count] = item
                    count += votes[item] == 0
                    votes[item] += closeness[rank] ** 2
        best[:] = 0
        for item in touched[:count]:
            if votes[item] > best[-1]:
                insert_top(out[query, len(trending) :], best, item, votes[item])
            votes[item] = 0
        _mark(votes, barred, 0.0)
        _mark(votes, candidates[query], 0.0)
        _mark(votes, trending, 0.0)


@kernel
def repeat_candidates(
    indptr: np.ndarray,
    indices: np.ndarray,
    candidates: np.ndarray,
    max_history: int,
    barred: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill out, which starts as -1, with the latest history items that are not candidates.

    barred is scratch, (items,) zeros, and is left as zeros.
    """
    for query in range(len(candidates)):
        _mark(barred, candidates[query], 1.0)
        end, count = indptr[query + 1], 0
        for age in range(min(end - indptr[query], max_history)):
            item = indices[end - 1 - age]
            if barred[item] == 0 and count < out.shape[1]:
                barred[item], out[query, count] = 1, item
                count += 1
        _mark(barred, candidates[query], 0.0)
        _mark(barred, out[query], 0.0)

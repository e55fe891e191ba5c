"""Random walks with restarts, and their most visited nodes (PinSage's neighbourhoods)."""

from typing import Any

import numpy as np

from sage.kernels.jit import GOLDEN, first_above, inline, kernel, mix, prefetch, unit
from sage.kernels.neighbours import is_hidden, pick_edge, weight_at

_MOST_SCANNED = 256


@inline
def _visible_edge(
    indices: np.ndarray,
    cumulative: np.ndarray,
    hidden: np.ndarray,
    node: int,
    start: int,
    stop: int,
    stream: Any,
    counter: int,
) -> int:
    """Redraw past hidden edges and, if nearly all the weight is hidden, scan a bounded run of the rest."""
    for attempt in range(8):
        edge = pick_edge(cumulative, start, stop, unit(stream, counter + attempt))
        if not is_hidden(hidden, node, np.int64(indices[edge])):
            return edge
    stream = mix(stream + np.uint64(counter))
    first, chosen, total = np.int64(unit(stream, 0) * (stop - start)), -1, 0.0
    for offset in range(min(stop - start, _MOST_SCANNED)):
        edge = start + (first + offset) % (stop - start)
        if not is_hidden(hidden, node, np.int64(indices[edge])):
            total += weight_at(cumulative, start, edge)
            chosen = edge if unit(stream, offset + 1) * total <= weight_at(cumulative, start, edge) else chosen
    return chosen


@inline
def _edges_before(indptr: np.ndarray, times: np.ndarray, before: np.ndarray, node: int, origin: int) -> tuple[int, int]:
    start, stop = indptr[np.uint64(node)], indptr[np.uint64(node + 1)]
    return start, first_above(times, start, stop, before[origin]) if len(before) else stop


# The rows of the walkers' state: where each is, the edge it takes, its next slot of the visits, its random
# stream, its origin, the visits that it has left, and room for a draw.
AT, EDGE, SLOT, STREAM, ORIGIN, LEFT, DRAW = range(7)


def walker_state(walkers: int) -> np.ndarray:
    return np.empty((DRAW + 1, walkers), np.int64)


@kernel
def _draws(state: np.ndarray, counter: int, alive: int) -> np.ndarray:
    """In a loop of their own, so that they are made a vector at a time."""
    draws = state[DRAW].view(np.float64)
    for walker in range(alive):
        draws[walker] = unit(np.uint64(state[STREAM, walker]), counter)
    return draws


@kernel
def start_walks(
    first_rows: np.ndarray,
    keys: np.ndarray,
    first: int,
    stop: int,
    walks: int,
    length: int,
    seed: int,
    state: np.ndarray,
) -> int:
    """Put the walkers of the origins from `first` to `stop` in the state. Returns how many there are."""
    for row in range(first, stop):
        base, start = mix(keys[row] ^ np.uint64(seed)), (row - first) * walks
        for number in range(walks):
            walker = np.uint64(start + number)
            state[AT, walker], state[SLOT, walker] = first_rows[row], (row * walks + number) * length
            state[STREAM, walker], state[ORIGIN, walker] = np.int64(base + np.uint64(number)), row
    alive = (stop - first) * walks
    for each in range(alive):
        state[STREAM, each], state[LEFT, each] = np.int64(mix(np.uint64(state[STREAM, each]))), length
    return alive


@kernel
def choose_edges(
    graph: tuple[np.ndarray, np.ndarray, np.ndarray],
    times: np.ndarray,
    hidden: np.ndarray,
    before: np.ndarray,
    step: int,
    alive: int,
    state: np.ndarray,
) -> None:
    """Each walker's next edge, or -1. `before` has a time for each origin."""
    (indptr, indices, cumulative), draws = graph, _draws(state, 16 * step, alive)
    for walker in range(alive if len(cumulative) else 0):  # the weights that `pick_edge` reads first
        start, stop = indptr[state[AT, walker]], indptr[state[AT, walker] + 1]
        prefetch(cumulative, stop - 1)
        prefetch(cumulative, start + np.int64(draws[walker] * (stop - start)))
    for walker in range(alive):
        start, stop = _edges_before(indptr, times, before, state[AT, walker], state[ORIGIN, walker])
        chosen = pick_edge(cumulative, start, stop, draws[walker]) if stop > start else -1
        state[EDGE, walker] = chosen
        prefetch(indices, chosen)
    for walker in range(alive if len(hidden) else 0):  # apart, so that the prefetches have landed
        node, chosen = state[AT, walker], state[EDGE, walker]
        if chosen >= 0 and is_hidden(hidden, node, np.int64(indices[chosen])):
            start, stop = _edges_before(indptr, times, before, node, state[ORIGIN, walker])
            own = np.uint64(state[STREAM, walker])
            state[EDGE, walker] = _visible_edge(indices, cumulative, hidden, node, start, stop, own, 16 * step)


@kernel
def follow_edges(
    indices: np.ndarray,
    indptr: np.ndarray,
    counted: tuple[int, int],
    restart: float,
    step: int,
    alive: int,
    visits: np.ndarray,
    state: np.ndarray,
) -> int:
    """Move the walkers, note their visits and drop those that end. Returns how many go on."""
    flat, kept, draws = visits.reshape(-1), np.uint64(0), _draws(state, 16 * step + 9, alive)
    at, edge, slot, stream, origin, left = (
        state[AT],
        state[EDGE],
        state[SLOT],
        state[STREAM],
        state[ORIGIN],
        state[LEFT],
    )
    for walker in range(alive):
        if edge[walker] < 0:
            continue
        node, place, more = np.int64(indices[np.uint64(edge[walker])]), slot[walker], left[walker]
        goes_on = node < len(indptr) - 1
        if counted[0] <= node < counted[1]:
            flat[np.uint64(place)], place, more = node, place + 1, more - 1
            goes_on &= (draws[walker] >= restart) & (more > 0)
        prefetch(indptr, node if goes_on else 0)
        at[kept], slot[kept], stream[kept], origin[kept], left[kept] = node, place, stream[walker], origin[walker], more
        kept += np.uint64(goes_on)
    return np.int64(kept)


@kernel
def walk(
    graph: tuple[np.ndarray, np.ndarray, np.ndarray],
    first_step: tuple[np.ndarray, np.ndarray, np.ndarray],
    first_rows: np.ndarray,
    times: np.ndarray,
    hidden: np.ndarray,
    keys: np.ndarray,
    before: np.ndarray,
    counted: tuple[int, int],
    restart: float,
    seed: int,
    visits: np.ndarray,
    state: np.ndarray,
) -> None:
    """Fill visits (origins, walks, length), with the counted nodes that walks reach, and else -1.

    `graph` is (indptr, indices, cumulative weights). Walks leave their origins along `first_rows` of
    `first_step`, so an origin need not be in the graph. A walk takes at most two steps a visit, and ends
    after each visit with probability `restart`. Walkers move in lock step, so that their cache misses
    overlap. `state` is scratch from `walker_state`.
    """
    _, walks, length = visits.shape
    visits.reshape(-1)[:] = -1
    group = max(1, state.shape[1] // walks)
    for first in range(0, len(keys), group):
        alive = start_walks(first_rows, keys, first, min(first + group, len(keys)), walks, length, seed, state)
        for step in range(2 * length):
            lists = graph if step else first_step
            choose_edges(lists, times, hidden, before, step, alive, state)
            alive = follow_edges(lists[1], graph[0], counted, restart, step, alive, visits, state)


@kernel
def most_visited(
    visits: np.ndarray, origins: np.ndarray, top: np.ndarray, counts: np.ndarray, sizes: np.ndarray
) -> None:
    """Each row's most visited nodes other than its origin, most first, ties by first visit, and how many there are."""
    most, slots = visits.shape[1], 1024
    while slots < 8 * most:  # so sparse that a probe seldom goes on
        slots *= 2
    table, mask = np.zeros(slots, np.uint32), np.uint64(slots - 1)
    reached, found = np.empty(most, np.int64), np.empty(most + 2, np.int64)
    tally, places, starts = np.zeros(most + 2, np.uint32), np.empty(most + 2, np.uint64), np.zeros(most + 1, np.uint32)
    for row in range(len(visits)):
        count, origin = 0, origins[row]
        for visit in range(most):
            reached[np.uint64(count)] = node = visits[row, visit]
            count += (node >= 0) & (node != origin)
        distinct, highest = 0, 0  # entries count from 1
        for visit in range(count):
            found[0] = node = reached[visit]  # so an empty slot ends the probe, as a match does
            slot = (np.uint64(node) * GOLDEN >> np.uint64(32)) & mask
            while found[table[slot]] != node:
                slot = (slot + np.uint64(1)) & mask
            new = table[slot] == 0
            distinct += new
            table[slot] = entry = np.uint32(table[slot] + distinct * new)
            found[entry], places[entry] = node, slot
            tally[entry] += 1
            highest = max(highest, tally[entry])
        for number in range(np.uint64(1), np.uint64(distinct + 1)):
            starts[np.uint64(tally[number] - 1)] += 1
            table[places[number]] = 0
        for times in range(highest - 1, -1, -1):  # starts[c] becomes how many were visited more than c times
            starts[np.uint64(times)] += starts[np.uint64(times + 1)]
        sizes[row] = kept = min(distinct, top.shape[1])
        for number in range(np.uint64(1), np.uint64(distinct + 1)):
            reached[starts[tally[number]]] = number
            starts[tally[number]] += 1
        for rank in range(kept):
            top[row, rank], counts[row, rank] = found[np.uint64(reached[rank])], tally[np.uint64(reached[rank])]
        for cleared in range(count + 1):
            tally[cleared] = starts[cleared] = 0


@kernel
def packed(top: np.ndarray, counts: np.ndarray, offsets: np.ndarray) -> None:
    """Close the gaps after short rows, in place. `offsets` starts as each row's size, after a zero."""
    nodes, visits = top.reshape(-1), counts.reshape(-1)
    for row in range(len(top)):
        first = offsets[row]
        for rank in range(offsets[row + 1] if first < row * top.shape[1] else 0):
            nodes[np.uint64(first + rank)], visits[np.uint64(first + rank)] = top[row, rank], counts[row, rank]
        offsets[row + 1] += first

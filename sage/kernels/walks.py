"""Random walks with restarts, and their most visited nodes (PinSage's neighbourhoods)."""

from typing import Any

import numpy as np

from sage.kernels.jit import first_above, inline, kernel, mix, prefetch, unit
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
# stream and its origin.
AT, EDGE, SLOT, STREAM, ORIGIN = range(5)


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
    alive = 0
    for row in range(first, stop):
        base = mix(keys[row] ^ np.uint64(seed))
        for number in range(walks):
            state[AT, alive], state[SLOT, alive] = first_rows[row], (row * walks + number) * length
            state[STREAM, alive], state[ORIGIN, alive] = np.int64(mix(base + np.uint64(number))), row
            alive += 1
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
    indptr, indices, cumulative = graph
    for walker in range(alive if len(cumulative) else 0):  # the weights that `pick_edge` reads first
        start, stop = indptr[state[AT, walker]], indptr[state[AT, walker] + 1]
        prefetch(cumulative, stop - 1)
        prefetch(cumulative, start + np.int64(unit(np.uint64(state[STREAM, walker]), 16 * step) * (stop - start)))
    for walker in range(alive):
        start, stop = _edges_before(indptr, times, before, state[AT, walker], state[ORIGIN, walker])
        own = np.uint64(state[STREAM, walker])
        chosen = pick_edge(cumulative, start, stop, unit(own, 16 * step)) if stop > start else -1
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
    flat, length, kept = visits.reshape(-1), visits.shape[2], 0
    at, edge, slot, stream, origin = state[AT], state[EDGE], state[SLOT], state[STREAM], state[ORIGIN]
    for walker in range(alive):
        if edge[walker] < 0:
            continue
        node, place = np.int64(indices[edge[walker]]), slot[walker]
        goes_on = node < len(indptr) - 1
        if counted[0] <= node < counted[1]:
            flat[place] = node
            place += 1
            survives = unit(np.uint64(stream[walker]), 16 * step + 9) >= restart
            goes_on &= survives & (np.uint32(place) % np.uint32(length) != 0)
        prefetch(indptr, node)
        at[kept], slot[kept], stream[kept], origin[kept] = node, place, stream[walker], origin[walker]
        kept += goes_on
    return kept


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
    """Fill visits (origins, walks, length), which starts as -1, with the counted nodes that walks reach.

    `graph` is (indptr, indices, cumulative weights). Walks leave their origins along `first_rows` of
    `first_step`, so an origin need not be in the graph. A walk takes at most two steps a visit, and ends
    after each visit with probability `restart`. Walkers move in lock step, so that their cache misses
    overlap. `state` is (5, walkers) scratch.
    """
    _, walks, length = visits.shape
    group = max(1, state.shape[1] // walks)
    for first in range(0, len(keys), group):
        alive = start_walks(first_rows, keys, first, min(first + group, len(keys)), walks, length, seed, state)
        for step in range(2 * length):
            lists = graph if step else first_step
            choose_edges(lists, times, hidden, before, step, alive, state)
            alive = follow_edges(lists[1], graph[0], counted, restart, step, alive, visits, state)


@kernel
def most_visited(
    visits: np.ndarray, origins: np.ndarray, top: np.ndarray, counts: np.ndarray, scratch: np.ndarray
) -> None:
    """Each row's most visited nodes other than its origin, most first, ties by first visit; -1 pads.

    `scratch` is zero, (5, a power of two above twice the visits of a row).
    """
    table, found, tally, places, starts = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    mask = len(table) - 1
    for row in range(len(visits)):
        reached = 0
        for node in visits[row]:
            starts[reached] = node
            reached += (node >= 0) & (node != origins[row])
        distinct, most = 0, 0
        for visit in range(reached):
            node = starts[visit]
            slot = ((node * 0x9E3779B1) >> 15) & mask
            while table[slot] and found[table[slot] - 1] != node:
                slot = (slot + 1) & mask
            if not table[slot]:
                found[distinct], tally[distinct], places[distinct] = node, 0, slot
                distinct += 1
                table[slot] = distinct
            tally[table[slot] - 1] += 1
            most = max(most, tally[table[slot] - 1])
        for count in range(most + 1):
            starts[count] = 0
        for entry in range(distinct):
            starts[tally[entry] - 1] += 1
            table[places[entry]] = 0
        for count in range(most - 1, -1, -1):  # starts[c] becomes how many were visited more than c times
            starts[count] += starts[count + 1]
        for rank in range(distinct, top.shape[1]):
            top[row, rank] = -1
        for entry in range(distinct):
            rank = starts[tally[entry]]
            starts[tally[entry]] += 1
            if rank < top.shape[1]:
                top[row, rank], counts[row, rank] = found[entry], tally[entry]

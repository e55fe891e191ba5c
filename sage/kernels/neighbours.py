"""One hop of neighbour sampling. An empty array stands for a column that the graph lacks."""

from typing import Any

import numpy as np

from sage.kernels.jit import first_above, inline, kernel, mix, prefetch, unit

ANY_NEIGHBOUR = -1
_LANES = 64


@inline
def _pair_slot(table: np.ndarray, node: int, neighbour: int) -> int:
    mask = len(table) - 1
    slot = np.int64(mix((np.uint64(node) << np.uint64(32)) + np.uint64(neighbour))) & mask
    while table[slot, 0] >= 0 and (table[slot, 0] != node or table[slot, 1] != neighbour):
        slot = (slot + 1) & mask
    return slot


@inline
def is_hidden(table: np.ndarray, node: int, neighbour: int) -> bool:
    return len(table) > 0 and table[_pair_slot(table, node, neighbour), 0] >= 0


@kernel
def hide_pairs(nodes: np.ndarray, neighbours: np.ndarray, table: np.ndarray) -> None:
    """Enter pairs in a hash set that starts as -1, and mark each node as having some."""
    for row in range(2 * len(nodes)):
        node = np.int64(nodes[row >> 1])
        neighbour = np.int64(neighbours[row >> 1]) if row & 1 else np.int64(ANY_NEIGHBOUR)
        slot = _pair_slot(table, node, neighbour)
        table[slot, 0], table[slot, 1] = node, neighbour


@kernel
def running_weights(indptr: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Cumulative weights, restarting with each list."""
    for row in range(len(indptr) - 1):
        total = 0.0
        for edge in range(indptr[row], indptr[row + 1]):
            total += weights[edge]
            out[edge] = total


@inline
def weight_at(cumulative: np.ndarray, start: int, edge: int) -> float:
    return cumulative[edge] - (cumulative[edge - 1] if edge > start else 0.0) if len(cumulative) else 1.0


@inline
def pick_edge(cumulative: np.ndarray, start: int, stop: int, draw: float) -> int:
    edge: Any = start + np.int64(draw * (stop - start))
    last = stop - 1
    if not len(cumulative):
        return edge
    # The uniform pick, corrected once, is nearly always close, and spares a long list's cache misses.
    limit = draw * cumulative[last]
    edge += np.int64((limit - cumulative[edge]) * (stop - start) / cumulative[last])
    low, high = max(start, min(edge - 4, last)), min(last, max(edge + 4, start))
    if (low > start and cumulative[low - 1] > limit) or (high < last and cumulative[high] <= limit):
        low, high = start, last
    return first_above(cumulative, low, high, limit)


@kernel
def locate(
    indptr: np.ndarray,
    times: np.ndarray,
    nodes: np.ndarray,
    before: np.ndarray,
    fanout: int,
    spans: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Find each node's visible edges, and the size of its sample."""
    for row in range(len(nodes)):
        prefetch(indptr, nodes[np.uint64(min(row + 32, len(nodes) - 1))])
        start, stop = indptr[np.uint64(nodes[row])], indptr[np.uint64(nodes[row] + 1)]
        if len(before):
            stop = first_above(times, start, stop, before[row])
        spans[row, 0], spans[row, 1] = start, stop
        sizes[row] = min(stop - start, fanout)


@inline
def _holds(edges: np.ndarray, first: int, count: int, edge: int) -> bool:
    found = False
    for slot in range(np.uint64(first), np.uint64(first + count)):
        found |= edges[slot] == edge
    return found


@inline
def _draw_visible(
    indices: np.ndarray,
    cumulative: np.ndarray,
    hidden: np.ndarray,
    node: int,
    start: int,
    stop: int,
    stream: Any,
    edges: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """Successive draws, by weight if any, that skip hidden pairs. Slots left over get -1."""
    wanted, taken = len(edges), 0
    if stop - start > 4 * wanted:  # rejection costs the same at a hub as anywhere
        for attempt in range(8 * wanted + 16):
            edge = pick_edge(cumulative, start, stop, unit(stream, attempt))
            if not _holds(edges, 0, taken, edge) and not is_hidden(hidden, node, np.int64(indices[edge])):
                edges[taken], ranks[taken] = edge, -1.0
                taken += 1
                if taken == wanted:
                    return
    # The smallest exponential clocks finish the sample (Efraimidis and Spirakis 2006).
    settled, worst = taken, taken
    for edge in range(start, stop):
        if is_hidden(hidden, node, np.int64(indices[edge])) or _holds(edges, 0, settled, edge):
            continue
        clock = unit(~stream, edge - start)
        if len(cumulative) and stop - start > wanted:
            clock = -np.log(1.0 - clock) / weight_at(cumulative, start, edge)
        if taken < wanted:
            edges[taken], ranks[taken] = edge, clock
            if clock > ranks[worst]:
                worst = taken
            taken += 1
        elif clock < ranks[worst]:
            edges[worst], ranks[worst] = edge, clock
            for slot in range(settled, wanted):
                if ranks[slot] > ranks[worst]:
                    worst = slot
    for slot in range(taken, wanted):
        edges[slot] = -1


@inline
def _floyd(streams: np.ndarray, spare: np.ndarray, picks: np.ndarray, repeated: np.ndarray) -> None:
    """Floyd's sampling for a node in each lane, which has `spare` more edges than picks. No step has a branch."""
    for slot in range(len(picks)):
        for lane in range(_LANES):
            picks[slot, lane] = np.int32(unit(streams[lane], slot) * np.int32(spare[lane] + slot + 1))
            repeated[lane] = 0
        for earlier in range(slot):
            for lane in range(_LANES):
                repeated[lane] |= picks[earlier, lane] == picks[slot, lane]
        for lane in range(_LANES):
            pick = spare[lane] + slot if repeated[lane] else picks[slot, lane]
            picks[slot, lane] = pick if spare[lane] > 0 else slot


@kernel
def draw_few(
    indices: np.ndarray,
    keys: np.ndarray,
    seed: int,
    fanout: int,
    nodes: np.ndarray,
    spans: np.ndarray,
    offsets: np.ndarray,
    edges: np.ndarray,
    neighbours: np.ndarray,
) -> None:
    """Sample uniformly, without replacement, into each row's slots, at a cost of the fanout squared.

    Draws depend on the node's stable key and not its row, so dividing a batch changes none. A list's length must
    fit in 32 bits, the widest integers that AVX2 converts in vectors.
    """
    spare, repeated = np.zeros(_LANES, np.int32), np.zeros(_LANES, np.int32)
    streams, picks = np.zeros(_LANES, np.uint64), np.empty((fanout, _LANES), np.int32)
    done, end = offsets[0], offsets[len(nodes)]
    for first in range(0, len(nodes), _LANES):
        lanes = min(_LANES, len(nodes) - first)
        for lane in range(lanes):
            prefetch(keys, nodes[np.uint64(min(first + lane + _LANES, len(nodes) - 1))])
            row = np.uint64(first + lane)
            spare[lane] = spans[row, 1] - spans[row, 0] - fanout
            streams[lane] = mix(keys[np.uint64(nodes[row])] ^ np.uint64(seed))
        _floyd(streams, spare, picks, repeated)
        for lane in range(lanes):
            at, start = offsets[np.uint64(first + lane)], spans[np.uint64(first + lane), 0]
            for slot in range(min(fanout, end - at)):  # the next rows overwrite what a short one spills
                edges[np.uint64(at + slot)] = edge = start + picks[slot, lane]
                prefetch(indices, edge)
        # Neighbours are read a round later, once their prefetches have landed.
        ready = offsets[first] if first + lanes < len(nodes) else end
        for place in range(np.uint64(done), np.uint64(ready)):
            neighbours[place] = indices[np.uint64(edges[place])]
        done = ready


@kernel
def draw_many(
    indices: np.ndarray,
    keys: np.ndarray,
    seed: int,
    fanout: int,
    nodes: np.ndarray,
    spans: np.ndarray,
    offsets: np.ndarray,
    edges: np.ndarray,
    neighbours: np.ndarray,
) -> None:
    """The same sample as `draw_few`, a node at a time: for fanouts that most lists are shorter than."""
    for row in range(len(nodes)):
        prefetch(indices, spans[min(row + 8, len(nodes) - 1), 0])
        start, spare, first = spans[row, 0], spans[row, 1] - spans[row, 0] - fanout, offsets[row]
        stream = mix(keys[nodes[row]] ^ np.uint64(seed)) if spare > 0 else np.uint64(0)
        for slot in range(offsets[row + 1] - first):
            edge = start + slot
            if spare > 0:
                pick = start + np.int64(unit(stream, slot) * (spare + slot + 1))
                edge = edge + spare if _holds(edges, first, slot, pick) else pick
            edges[np.uint64(first + slot)], neighbours[np.uint64(first + slot)] = edge, indices[np.uint64(edge)]


@kernel
def redraw(
    indices: np.ndarray,
    keys: np.ndarray,
    seed: int,
    cumulative: np.ndarray,
    hidden: np.ndarray,
    nodes: np.ndarray,
    spans: np.ndarray,
    offsets: np.ndarray,
    edges: np.ndarray,
    neighbours: np.ndarray,
) -> None:
    """After a uniform draw, replace the samples that weights or hidden pairs bear on."""
    ranks = np.empty(offsets[len(nodes)] - offsets[0])
    for row in range(len(nodes)):
        node, start, stop = np.int64(nodes[row]), spans[row, 0], spans[row, 1]
        mine = edges[offsets[row] : offsets[row + 1]]
        if (len(cumulative) and len(mine) < stop - start) or is_hidden(hidden, node, np.int64(ANY_NEIGHBOUR)):
            stream = mix(keys[node] ^ np.uint64(seed))
            _draw_visible(indices, cumulative, hidden, node, start, stop, stream, mine, ranks)
            for slot in range(len(mine)):
                neighbours[offsets[row] + slot] = indices[max(mine[slot], 0)]


@inline
def _node_slot(table: np.ndarray, dense: bool, nodes: np.ndarray, node: int) -> Any:
    if dense:
        return np.uint64(node)
    mask = np.uint64(len(table) - 1)
    slot = mix(np.uint64(node)) & mask
    while table[slot] >= 0 and nodes[table[slot]] != node:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def relabel(
    seeds: np.ndarray,
    values: np.ndarray,
    table: np.ndarray,
    dense: bool,
    nodes: np.ndarray,
    local: np.ndarray,
) -> int:
    """List the seeds, then other values as they appear, in `nodes`, and put values' rows in `local`.

    `table` starts as -1 and is indexed by node if `dense`, else by hash. Returns the number of nodes.
    """
    for row in range(len(seeds)):
        nodes[row] = seeds[row]
        slot = _node_slot(table, dense, nodes, seeds[row])
        table[slot] = row if table[slot] < 0 else table[slot]
    count = len(seeds)
    for at in range(len(values)):
        ahead = np.uint64(values[np.uint64(min(at + 32, len(values) - 1))])
        prefetch(table, ahead if dense else mix(ahead) & np.uint64(len(table) - 1))
        slot = _node_slot(table, dense, nodes, values[at])
        new = table[slot] < 0
        local[at] = table[slot] = count if new else table[slot]
        nodes[np.uint64(count)] = values[at]
        count += new
    return count


@kernel
def shuffled(positions: np.ndarray, total: int, seed: int, out: np.ndarray) -> None:
    """Entries of a random permutation of range(total) that is never held: a Feistel network."""
    bits = 1
    while (1 << (2 * bits)) < total:
        bits += 1
    mask = (1 << bits) - 1
    for row in range(len(positions)):
        value = positions[row]
        while True:
            left, right = value >> bits, value & mask
            for turn in range(4):
                noise = np.int64(mix(mix(np.uint64(seed + turn)) + np.uint64(right)))
                left, right = right, left ^ (noise & mask)
            value = (left << bits) | right
            if value < total:
                break
        out[row] = value


@kernel
def draw_with_replacement(cumulative: np.ndarray, total: int, seed: int, out: np.ndarray) -> None:
    """Draws from range(total): by weight, or uniform if `cumulative` is empty."""
    stream = mix(np.uint64(seed))
    for slot in range(len(out)):
        out[slot] = pick_edge(cumulative, np.int64(0), total, unit(stream, slot))

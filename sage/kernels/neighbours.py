"""One hop of neighbour sampling. An empty array stands for a column that the graph lacks."""

from typing import Any

import numpy as np

from sage.kernels.jit import first_above, inline, kernel, mix, prefetch, unit

ANY_NEIGHBOUR = -1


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
    offsets: np.ndarray,
) -> None:
    """Find each node's visible edges, and where its sample goes in the output."""
    total = offsets[0] = 0
    for row in range(len(nodes)):
        prefetch(indptr, nodes[min(row + 24, len(nodes) - 1)])
        start, stop = indptr[nodes[row]], indptr[nodes[row] + 1]
        if len(before):
            stop = first_above(times, start, stop, before[row])
        spans[row, 0], spans[row, 1] = start, stop
        total += min(stop - start, fanout)
        offsets[row + 1] = total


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


@kernel
def draw(
    indices: np.ndarray,
    cumulative: np.ndarray,
    hidden: np.ndarray,
    keys: np.ndarray,
    nodes: np.ndarray,
    spans: np.ndarray,
    offsets: np.ndarray,
    seed: int,
    edges: np.ndarray,
    neighbours: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """Sample without replacement into each row's slots; `ranks` is scratch as long as the longest.

    Draws depend on the node's stable key and not its row, so dividing a batch changes none.
    """
    done = offsets[0]
    for row in range(len(nodes)):
        prefetch(keys, nodes[min(row + 12, len(nodes) - 1)])
        node, start, degree = np.int64(nodes[row]), spans[row, 0], spans[row, 1] - spans[row, 0]
        first, count = offsets[row], offsets[row + 1] - offsets[row]
        stream = mix(keys[node] ^ np.uint64(seed))
        if (len(cumulative) and count < degree) or is_hidden(hidden, node, np.int64(ANY_NEIGHBOUR)):
            mine = edges[first : first + count]
            _draw_visible(indices, cumulative, hidden, node, start, start + degree, stream, mine, ranks)
        elif count == degree:
            prefetch(indices, start)
            for slot in range(count):
                edges[np.uint64(first + slot)] = start + slot
        else:  # Floyd's algorithm
            taken = np.uint64(0)  # a bit for each edge number modulo 64, so that most draws need no scan
            for slot in range(count):
                limit = degree - count + slot
                pick = np.int64(unit(stream, slot) * (limit + 1))
                repeated = (taken >> np.uint64(pick & 63)) & np.uint64(1) != 0
                if degree > 64 and repeated:
                    repeated = _holds(edges, first, slot, start + pick)
                pick = limit if repeated else pick
                taken |= np.uint64(1) << np.uint64(pick & 63)
                prefetch(indices, start + pick)
                edges[np.uint64(first + slot)] = start + pick
        # Read neighbours some way behind, once their prefetches have landed.
        ready = offsets[row + 1] - (64 if row + 1 < len(nodes) else 0)
        if ready - done >= 64 or row + 1 == len(nodes):
            for at in range(np.uint64(done), np.uint64(ready)):
                neighbours[at] = indices[np.uint64(max(edges[at], 0))]
            done = ready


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
        ahead = np.uint64(values[min(at + 24, len(values) - 1)])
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

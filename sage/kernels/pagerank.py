"""Personalised PageRank around a few nodes, and the subgraphs that it selects."""

import numpy as np

from sage.kernels.jit import kernel


@kernel
def one_hop_pagerank(
    indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, seeds: np.ndarray, damping: float, slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct seeds and then their neighbours, with their scores as shares of the highest.

    The walk uses the edges that touch a seed, which must be listed at both ends, and restarts at any seed. A neighbour
    leads only back to seeds, so the neighbours are summed out: only the seeds' scores are iterated, and a hub is read
    once. `slots` has a zero for each node, before and after.
    """
    count, most = len(seeds), len(seeds)
    for at in range(count):
        slots[seeds[at]] = at + 1
        most += indptr[seeds[at] + 1] - indptr[seeds[at]]
    nodes, degrees, latest = np.empty(most, np.int64), np.zeros(most), np.full(most, -1)
    nodes[:count] = seeds
    # The edges from seeds to neighbours. Each points to the one before it that has the same neighbour.
    origins, strengths, earlier = np.empty(most, np.int64), np.empty(most), np.empty(most, np.int64)
    moves, found, edges = np.zeros((count, count)), count, 0
    for at in range(count):
        for edge in range(indptr[seeds[at]], indptr[seeds[at] + 1]):
            other, weight = slots[indices[edge]] - 1, weights[edge]
            degrees[at] += weight
            if other < 0:
                other, nodes[found], slots[indices[edge]] = found, indices[edge], found + 1
                found += 1
            if other < count:
                moves[other, at] += damping * weight
            else:
                origins[edges], strengths[edges], earlier[edges] = at, weight, latest[other]
                latest[other] = edges
                degrees[other] += weight
                edges += 1
    for other in range(count, found):
        out = latest[other]
        while out >= 0:
            back = latest[other]
            while back >= 0:
                moves[origins[back], origins[out]] += damping**2 * strengths[out] * strengths[back] / degrees[other]
                back = earlier[back]
            out = earlier[out]
    scores, sent, change = np.zeros(found), np.zeros(count), 1.0
    while change > 1e-9:
        change = 0.0
        for at in range(count):
            score = 1.0
            for other in range(count):
                score += moves[at, other] * sent[other]
            change = max(change, score - scores[at])
            scores[at], sent[at] = score, score / max(degrees[at], 1e-30)
    for other in range(count, found):
        edge = latest[other]
        while edge >= 0:
            scores[other] += damping * strengths[edge] * sent[origins[edge]]
            edge = earlier[edge]
    highest = 1.0
    for at in range(found):
        slots[nodes[at]] = 0
        highest = max(highest, scores[at])
    return nodes[:found], scores / highest


@kernel
def select_subgraphs(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    seeds: np.ndarray,
    damping: float,
    threshold: float,
    slots: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """For each list of seeds: those, the neighbours that score above the threshold, and every edge among them.

    Returns each subgraph's offset, the nodes, their scores, each node's offset among the edges, and for each edge the
    place of its far end among the nodes and its own in `indices`.
    """
    bounds, kept, shares, ends, sources, edges = [0], [0][:0], [0.0][:0], [0], [0][:0], [0][:0]
    for graph in range(len(offsets) - 1):
        own = seeds[offsets[graph] : offsets[graph + 1]]
        nodes, scores = one_hop_pagerank(indptr, indices, weights, own, damping, slots)
        for at in range(len(nodes)):
            if at < len(own) or scores[at] > threshold:
                kept.append(nodes[at])
                shares.append(scores[at])
                slots[nodes[at]] = len(kept)
        for at in range(bounds[-1], len(kept)):
            for edge in range(indptr[kept[at]], indptr[kept[at] + 1]):
                if slots[indices[edge]]:
                    sources.append(slots[indices[edge]] - 1)
                    edges.append(edge)
            ends.append(len(edges))
        for at in range(bounds[-1], len(kept)):
            slots[kept[at]] = 0
        bounds.append(len(kept))
    return np.array(bounds), np.array(kept), np.array(shares), np.array(ends), np.array(sources), np.array(edges)

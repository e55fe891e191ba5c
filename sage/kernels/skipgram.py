"""node2vec's biased steps, and the pairs that skip-gram trains on."""

import numpy as np

from sage.kernels.jit import first_above, kernel, mix, unit
from sage.kernels.neighbours import pick_edge
from sage.kernels.walks import AT, EDGE, SLOT, STREAM


@kernel
def bias_edges(
    graph: tuple[np.ndarray, np.ndarray, np.ndarray],
    ordered: np.ndarray,
    back: float,
    away: float,
    step: int,
    alive: int,
    previous: np.ndarray,
    state: np.ndarray,
) -> None:
    """Redraw each walker's edge until one is accepted, with odds `back`, 1 or `away` by where it leads.

    `ordered` is the graph's indices with each list sorted. `previous[slot]` is the node that a walker came from.
    """
    indptr, indices, cumulative = graph
    ceiling = max(back, 1.0, away)
    for walker in range(alive):
        node, edge, last = state[AT, walker], state[EDGE, walker], previous[state[SLOT, walker]]
        start, stop = indptr[node], indptr[node + 1]
        stream, draws = mix(np.uint64(state[STREAM, walker]) + np.uint64(step)), 0
        while stop - start > 1:
            bar, far = unit(stream, draws) * ceiling, indices[edge]
            if far == last:
                odds = back
            elif (bar < 1.0) == (bar < away):  # the search could not change the answer
                odds = away
            else:
                at = first_above(ordered, indptr[last], indptr[last + 1], far)
                odds = 1.0 if at > indptr[last] and ordered[at - 1] == far else away
            if bar < odds:
                break
            edge = pick_edge(cumulative, start, stop, unit(stream, draws + 1))
            draws += 2
        state[EDGE, walker] = edge


@kernel
def window_pairs(
    walks: np.ndarray, window: int, seed: int, offsets: np.ndarray, fill: bool, contexts: np.ndarray, signs: np.ndarray
) -> None:
    """For each visit, the nodes within a random distance up to `window`, each followed by a random visit's node.

    `walks` holds rows, and -1 after a walk's end. Without `fill` it counts row r's pairs in offsets[r]; with it, it
    writes them from offsets[r] on, with the sign 1 for a context and -1 for a negative.
    """
    flat, length, stream = walks.reshape(-1), walks.shape[1], mix(np.uint64(seed))
    for number in range(len(walks)):
        walk, end = walks[number], length
        while end and walk[end - 1] < 0:
            end -= 1
        for place in range(end):
            own = mix(stream + np.uint64(number * length + place))
            reach = 1 + int(unit(own, 0) * window)
            first, stop, at = max(place - reach, 0), min(place + reach + 1, end), offsets[walk[place]]
            offsets[walk[place]] += 2 * (stop - first - 1)
            for other in range(first, stop if fill else first):
                if other != place:
                    drawn = np.int64(unit(own, 1 + other) * len(flat))
                    while flat[drawn] < 0:  # a walk's first visit is always there
                        drawn -= 1
                    contexts[at], contexts[at + 1], signs[at], signs[at + 1] = walk[other], flat[drawn], 1, -1
                    at += 2

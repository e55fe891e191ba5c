"""Properties of the samplers. A failing test's name shows its seed."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest

from sage.core.adjacency import Adjacency
from sage.core.ragged import Ragged, owners_of
from sage.core.sections import Walks
from sage.core.threads import using_threads
from sage.sampling.batches import relabel, sample_batch
from sage.sampling.hidden import NOTHING_HIDDEN, Hidden
from sage.sampling.negatives import DegreeNegatives, HardNegatives, InBatchNegatives, Negatives
from sage.sampling.neighbours import Neighbours, WeightedNeighbours
from sage.sampling.traverse import Examples, Histories, Interactions, ItemPairs, Traverse, epoch_slice
from sage.sampling.walks import WalkNeighbours
from tests.messy import HUB, ISOLATED, keys_of, lists_of, messy_lists, pairs_of, rows_of

SEEDS = range(3)
NODES = np.arange(60, dtype=np.int32)


def sampler_of(kind, lists):
    keys = keys_of(len(lists))
    if kind == "walks":
        return WalkNeighbours(lists, keys, Walks(count=20, length=3), range(len(lists)))
    return {"uniform": Neighbours, "weighted": WeightedNeighbours}[kind](lists, keys)


def assert_frequencies(counts, chances, draws):
    """Within five standard deviations of the binomial."""
    chances = np.asarray(chances)
    assert (np.abs(counts - draws * chances) <= 5 * np.sqrt(draws * chances * np.abs(1 - chances)) + 1e-6).all()


def stars(copies, degree, weights=None):
    """Many centres with the same leaves, which are nodes 0 to degree - 1, so that one hop makes many draws."""
    centres = np.arange(degree, degree + copies, dtype=np.int32)
    weights = None if weights is None else np.tile(weights, copies)
    return centres, lists_of(degree + copies, centres.repeat(degree), np.tile(np.arange(degree), copies), weights)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fanout", [1, 4, 1000])
@pytest.mark.parametrize("kind", ["uniform", "weighted"])
def test_a_hop_takes_as_many_distinct_real_edges_as_it_may(kind, fanout, seed):
    lists = messy_lists(seed, weighted=True)
    block = sampler_of(kind, lists).hop(NODES, fanout, seed)
    assert np.array_equal(np.diff(block.offsets), np.minimum(lists.degrees, fanout))
    assert np.array_equal(lists.owners[block.edges], owners_of(block.offsets))
    assert np.array_equal(lists.indices[block.edges], block.neighbours)
    assert np.array_equal(lists.weights[block.edges], block.weights)
    assert len(set(block.edges)) == block.num_edges


@pytest.mark.parametrize("hide", [False, True])
@pytest.mark.parametrize("degree", [5, 30])
@pytest.mark.parametrize("kind", ["uniform", "weighted"])
def test_frequencies_are_those_of_successive_draws(kind, degree, hide):
    weights = np.arange(1.0, degree + 1) ** 2
    centres, lists = stars(6000, degree, weights)
    hidden = Hidden(centres, np.full(len(centres), degree - 1)) if hide else NOTHING_HIDDEN
    block = sampler_of(kind, lists).hop(centres, 3, 7, hidden)
    weights = (weights if kind == "weighted" else np.ones(degree))[: degree - hide]
    orders = np.array(list(permutations(range(len(weights)), 3)))
    drawn = weights[orders]
    chances = (drawn / (weights.sum() - drawn.cumsum(1) + drawn)).prod(1)
    included = np.bincount(orders.ravel(), chances.repeat(3), degree)
    assert_frequencies(np.bincount(block.neighbours, minlength=degree), included, len(centres))


def test_uniform_subsets_are_equally_likely():
    centres, lists = stars(6000, 6)
    subsets = Counter(map(frozenset, rows_of(sampler_of("uniform", lists).hop(centres, 3, 0))))
    assert len(subsets) == 20
    assert_frequencies(np.array(list(subsets.values())), 1 / 20, len(centres))


def test_weights_of_very_different_sizes_still_fill_the_sample():
    centres, lists = stars(200, 20, [1e30, *[1e-3] * 19])
    rows = rows_of(sampler_of("weighted", lists).hop(centres, 3, 0))
    assert all(0 in row and len(set(row)) == 3 for row in rows)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fanout", [3, 1000])
@pytest.mark.parametrize("kind", ["uniform", "weighted"])
def test_hidden_pairs_lose_every_copy_both_ways_and_nothing_else(kind, fanout, seed):
    lists = messy_lists(seed, weighted=True)
    # Nearly all of the hub, some other pairs and a self-loop.
    chosen = np.append(np.flatnonzero(lists.indices[: lists.indptr[1]] > 3), np.arange(0, len(lists.indices), 9))
    first, second = np.append(lists.owners[chosen], 1), np.append(lists.indices[chosen], 1)
    banned = {*zip(first, second, strict=True), *zip(second, first, strict=True)}
    block = sampler_of(kind, lists).hop(NODES, fanout, seed, Hidden(first, second))
    assert not banned & set(pairs_of(block))
    visible = [pair not in banned for pair in zip(lists.owners, lists.indices, strict=True)]
    assert np.array_equal(np.diff(block.offsets), np.minimum(lists.filter(np.array(visible)).degrees, fanout))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["uniform", "weighted"])
def test_no_hop_uses_an_edge_later_than_its_seed(kind, seed):
    lists = messy_lists(seed, weighted=True)
    seeds = np.append(NODES[:20], [HUB, HUB])
    before = np.random.default_rng(seed).integers(0, 30, len(seeds)).astype(float)
    batch = sample_batch(sampler_of(kind, lists), seeds, [3, 3, 3], seed, before=before)
    reached = list(enumerate(before))  # (row, the time of a seed that depends on it)
    for block in batch.blocks[::-1]:
        for row, time in list(reached):
            mine, node = slice(*block.offsets[row : row + 2]), block.dst_nodes[row]
            assert (lists.times[block.edges[mine]] <= time).all()
            assert len(block.edges[mine]) == min(3, (lists.times[lists.owners == node] <= time).sum())
            reached += [(source, time) for source in block.indices[mine]]


def exact_visits(lists, origin, walks, counted, visible):
    """The expected visits of one walk to each node."""
    moves = np.zeros((len(lists), len(lists)))
    weights = np.ones(len(lists.indices)) if lists.weights is None else lists.weights
    np.add.at(moves, (lists.owners, lists.indices), weights * visible)
    moves /= np.maximum(moves.sum(1, keepdims=True), 1e-30)
    counts = np.isin(np.arange(len(lists)), counted)
    at, visits = np.zeros((walks.length + 1, len(lists))), np.zeros(len(lists))  # a row for each number of visits
    at[0, origin] = 1
    for _ in range(2 * walks.length):
        moved = at[:-1] @ moves
        visits += moved.sum(0) * counts
        at[:] = 0
        at[:-1] += moved * ~counts
        at[1:] += moved * counts * (1 - walks.restart)
    visits[origin] = 0
    return visits


@pytest.mark.parametrize("limit", ["none", "hidden", "before"])
@pytest.mark.parametrize("counted", [range(60), range(20, 60)])
@pytest.mark.parametrize("weighted", [False, True])
def test_walks_visit_nodes_as_often_as_they_should(weighted, counted, limit):
    lists, walks, origin = messy_lists(0, weighted=weighted), Walks(count=20_000, length=3, restart=0.3), 3
    visible, options = np.ones(len(lists.indices), bool), {}
    if limit == "hidden":
        others = np.append(origin, np.arange(20, 30))
        options = {"hidden": Hidden(np.full(len(others), HUB), others)}
        ends = np.sort([lists.owners, lists.indices], axis=0)
        visible = (ends[0] != HUB) | ~np.isin(ends[1], others)
    if limit == "before":
        options, visible = {"before": np.array([18.0])}, lists.times <= 18
    block = WalkNeighbours(lists, keys_of(60), walks, counted).hop(np.array([origin], np.int32), 60, 1, **options)
    expected = walks.count * exact_visits(lists, origin, walks, counted, visible)
    assert expected.sum() > 1000
    assert (np.abs(np.bincount(block.neighbours, block.weights, 60) - expected) <= 6 * np.sqrt(expected)).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_walk_neighbourhood_is_the_most_visited_others(seed):
    sampler = sampler_of("walks", messy_lists(seed))
    everything, top = sampler.hop(NODES, 1000, seed), sampler.hop(NODES, 4, seed)
    assert rows_of(top) == [row[:4] for row in rows_of(everything)]
    assert all((np.diff(counts) <= 0).all() for counts in np.split(everything.weights, everything.offsets[1:]))
    assert all(receiver != sender for receiver, sender in pairs_of(everything))
    assert rows_of(top)[-ISOLATED:] == [[]] * ISOLATED


def test_walks_do_not_cross_a_hidden_bridge():
    first, second = np.array([[0, 1, 2, 2, 3], [1, 2, 3, 3, 4]])
    sampler = sampler_of("walks", lists_of(5, np.append(first, second), np.append(second, first)))
    assert {2, 3} <= set(rows_of(sampler.hop(NODES[1:2], 5, 0))[0])
    block = sampler.hop(NODES[:5], 5, 0, Hidden(np.array([3]), np.array([2])))
    assert all((receiver <= 2) == (sender <= 2) for receiver, sender in pairs_of(block))


@pytest.mark.parametrize("kind", ["uniform", "weighted", "walks"])
def test_neither_threads_nor_the_rest_of_the_batch_change_a_draw(kind):
    sampler = sampler_of(kind, messy_lists(0, 20_000, weighted=True))
    nodes, hidden = np.arange(20_000, dtype=np.int32), Hidden(np.zeros(500, int), np.arange(500))
    with using_threads(1):
        whole = rows_of(sampler.hop(nodes, 5, 3, hidden))
    with using_threads(4):
        assert rows_of(sampler.hop(nodes, 5, 3, hidden)) == whole
    assert rows_of(sampler.hop(nodes[::-7].copy(), 5, 3, hidden)) == whole[::-7]
    assert rows_of(sampler.hop(nodes, 5, 4, hidden)) != whole


@pytest.mark.parametrize("kind", ["uniform", "weighted", "walks"])
def test_blocks_chain_from_the_seeds_and_own_their_memory(kind):
    sampler, seeds = sampler_of(kind, messy_lists(1, weighted=True)), np.array([7, HUB, 59, 7], np.int32)
    batch = sample_batch(sampler, seeds, [4, 3, 2], 0)
    pairs = [pairs_of(block) for block in batch.blocks]
    assert [np.diff(block.offsets).max() for block in batch.blocks] == [2, 3, 4]
    assert all(np.array_equal(batch.blocks[at].dst_nodes, batch.blocks[at + 1].src_nodes) for at in range(2))
    assert all(np.array_equal(block.src_nodes[: block.num_dst], block.dst_nodes) for block in batch.blocks)
    assert [pairs_of(it) for it in sample_batch(sampler, seeds, [4, 3, 2], 0, relabel_last=False).blocks] == pairs

    seeds[:] = 1
    for other in range(5):
        sample_batch(sampler, seeds, [4, 3, 2], other)
    assert batch.seeds.tolist() == [7, HUB, 59, 7]
    assert [pairs_of(block) for block in batch.blocks] == pairs


@pytest.mark.parametrize("kind", ["uniform", "weighted", "walks"])
@pytest.mark.parametrize("seeds", [[], [59]])
def test_a_batch_may_have_no_seeds_or_no_edges(kind, seeds):
    seeds = np.array(seeds, int)
    batch = sample_batch(sampler_of(kind, messy_lists(0)), seeds, [3, 3], 0, before=np.ones(len(seeds)))
    assert [block.num_edges for block in batch.blocks] == [0, 0]
    assert batch.input_nodes.tolist() == seeds.tolist()


@pytest.mark.parametrize("node_count", [1000, 2**40])
def test_relabelling_lists_nodes_as_they_appear(node_count):
    values = np.random.default_rng(0).integers(1000, size=900) * (node_count // 1000)
    nodes, local = relabel(values[-3:], values, node_count)
    assert nodes.tolist() == list(dict.fromkeys([*values[-3:], *values]))
    assert np.array_equal(nodes[local], values)


@pytest.fixture(scope="module")
def purchases():
    """Users are nodes 0 to 39 and items 40 to 69. The first user and the last item have no edge."""
    random = np.random.default_rng(0)
    users, items = random.integers(1, 40, 400), 40 + (29 * random.random(400) ** 2).astype(int)
    lists = lists_of(70, np.append(users, items), np.append(items, users), times=np.tile(random.permutation(400), 2))
    return Interactions(lists, lists, range(40), range(40, 70), keys_of(70))


@pytest.mark.parametrize(("kind", "power"), [(Negatives, 0), (DegreeNegatives, 0.75)])
def test_negatives_come_as_often_as_they_say(purchases, kind, power):
    degrees = purchases.sources.degrees[40:]
    expected = (degrees > 0) * degrees**power / ((degrees > 0) * degrees**power).sum()
    nodes, chances = kind(purchases).sample(None, 50_000, 0)
    assert_frequencies(np.bincount(nodes - 40, minlength=30), expected, 50_000)
    assert np.allclose(chances, expected[nodes - 40])


def test_in_batch_negatives_are_some_of_the_targets(purchases):
    examples = Traverse(purchases, 40, 0).examples(0)
    nodes, chances = InBatchNegatives(purchases).sample(examples, 10, 0)
    assert len(nodes) == 10 and not Counter(nodes) - Counter(examples.targets.values)
    assert np.allclose(chances, purchases.sources.degrees[nodes] / 400)


def test_hard_negatives_are_candidates_that_walks_reach_but_not_the_nearest():
    path = np.arange(59)  # user, item, user, ... in a line
    nodes = np.where(np.arange(60) % 2, 30, 0) + np.arange(60) // 2
    lists = lists_of(60, np.append(nodes[path], nodes[path + 1]), np.append(nodes[path + 1], nodes[path]))
    line = Interactions(lists, lists, range(30), range(30, 60), keys_of(60))
    users = np.arange(8, 22, dtype=np.int32)
    hard = HardNegatives(line, (20, 30)).sample(users, 3, 0, NOTHING_HIDDEN)
    distances = np.abs(2 * (hard.values - 30) + 1 - 2 * users[hard.owners])
    assert (hard.lengths == 3).all()
    assert distances.max() <= 7 and (distances > 1).mean() > 0.9


@pytest.mark.parametrize("total", [1, 2, 17, 256, 1000])
def test_an_epoch_visits_everything_once(total):
    steps = -(-total // 16)
    first, second = (np.concatenate([epoch_slice(total, 16, at + it, 5) for it in range(steps)]) for at in (0, steps))
    assert sorted(first) == sorted(second) == list(range(total))
    assert total < 17 or first.tolist() != second.tolist()


def listed(examples: Examples):
    return list(zip(examples.queries[examples.targets.owners].tolist(), examples.targets.values.tolist(), strict=True))


@pytest.mark.parametrize("temporal", [False, True])
@pytest.mark.parametrize("kind", [Traverse, Histories])
def test_examples_are_edges_and_workers_divide_them(purchases, kind, temporal):
    edges = Counter(zip(purchases.targets.owners, purchases.targets.indices, strict=True))
    for step in range(5):
        examples = kind(purchases, 32, 0, temporal).examples(step)
        assert listed(examples) and not Counter(listed(examples)) - edges
        assert sorted(pair for rank in range(3) for pair in listed(examples.part(rank, 3))) == sorted(listed(examples))


def test_item_pairs_are_what_one_user_took_in_a_row(purchases):
    lists = Ragged(purchases.targets.indptr, purchases.targets.indices)
    examples = ItemPairs(purchases, 40, 0).examples(0)
    assert len(examples.queries) > 20
    for user, pair in zip(examples.also_hidden[0], listed(examples), strict=True):
        assert pair[0] != pair[1] and pair in zip(lists[user], lists[user][1:], strict=False)


@pytest.mark.parametrize("fanout", [1, 7, 70])
def test_both_uniform_kernels_draw_the_same(fanout, monkeypatch):
    degrees = np.random.default_rng(0).integers(0, 200, 150)
    lists = Adjacency(np.append(0, degrees.cumsum()), np.arange(degrees.sum(), dtype=np.int32))
    sampler, found = Neighbours(lists, np.arange(150, dtype=np.uint64)), []
    for few in (0, 100):
        monkeypatch.setattr("sage.sampling.neighbours._FEW", few)
        found.append(sampler.hop(np.arange(150, dtype=np.int32), fanout, 3).indices)
    assert np.array_equal(*found) and len(set(found[0])) == np.minimum(degrees, fanout).sum()

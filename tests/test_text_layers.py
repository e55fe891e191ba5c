"""The layers, searches and kernels of the text tasks, against plain maths."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
import torch

from sage.core.adjacency import Adjacency
from sage.core.blocks import to_device
from sage.core.plugins import load_class
from sage.evaluation.texts import bleu_scores, entities, f1_metrics
from sage.kernels.pagerank import one_hop_pagerank
from sage.nn.text.decoder import AttentionDecoder
from sage.nn.text.matching import MATCHERS
from sage.nn.text.sequences import BothWays, Cnn, Dropout, padded
from sage.nn.text.syntactic import GatedLayer
from sage.sampling.concepts import Extractor, Linker
from sage.sampling.texts import Epochs, Examples, padding
from sage.store.knowledge import Knowledge, both_ways
from sage.tables.text.examples import SCHEMA
from sage.tasks.text.tags import best_path

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def layout(*lengths):
    return to_device(padding(np.cumsum([0, *lengths[:-1]]), np.array(lengths)), CPU)


def test_the_gated_layer_follows_its_equation():
    arcs = [(1, 0, "a:x"), (1, 2, "a:y"), (3, 0, "b:x"), (2, 2, "b:never seen")]
    row = dict(zip(("heads", "dependents", "arcs"), zip(*arcs, strict=True), strict=True))
    row = {name: [] for name in SCHEMA.names} | row | {"words": list("abcde"), "length": 3}
    names = ["a:x", "a:y", "b:x"]
    examples = Examples(pa.Table.from_pylist([row], SCHEMA), {"arcs": names, "labels": [], "features": []}, ["a", "b"])
    layer, h = GatedLayer(6, 5, 7), torch.randn(5, 6, requires_grad=True)
    for values in (layer.label_biases, layer.label_gates):
        torch.nn.init.normal_(values)

    messages, expected = [(node, node, 0, 0) for node in range(5)], torch.zeros(5, 6)
    for head, dependent, name in arcs:
        for way, ends in enumerate([(head, dependent), (dependent, head)], 1):
            messages.append((*ends, 2 * (name[0] == "b") + way, 2 * names.index(name) + way if name in names else 0))
    for source, target, direction, label in messages:
        gate = (layer.gates.linear(h[source])[direction] + layer.label_gates[label]).sigmoid()
        expected[target] += gate * (layer.messages.linear(h[source]).view(5, 6)[direction] + layer.label_biases[label])

    graph = to_device(examples.arcs_of(np.array([0])), CPU)
    found, learned, weights = layer(h, graph), [h, *layer.parameters()], torch.randn(5, 6)
    torch.testing.assert_close(found, expected.relu())
    torch.testing.assert_close(*(torch.autograd.grad(it, learned, weights) for it in (found, expected.relu())))
    layer.edge_dropout = 0.999
    alone = layer(h, graph)
    assert torch.equal(alone[4], found[4]) and not torch.allclose(alone[0], found[0])
    assert torch.equal(layer.eval()(h, graph), found)


def test_the_lstm_matches_torchs_on_packed_sentences():
    ours, theirs, rows = BothWays(4, 6), torch.nn.LSTM(4, 3, bidirectional=True, batch_first=True), layout(2, 5, 1)
    back = {f"{name}_reverse": it for name, it in ours.back.state_dict().items()}
    theirs.load_state_dict(ours.ahead.state_dict() | back)
    x = torch.randn(8, 4)
    expected = torch.cat([theirs(sentence[None])[0][0] for sentence in x.split([2, 5, 1])])
    torch.testing.assert_close(ours(padded(x, rows), rows)[rows.real], expected)


def test_padding_does_not_reach_a_convolution():
    cnn, x = Cnn(4, 2, 0.0), torch.randn(8, 4)
    torch.testing.assert_close(cnn(padded(x, layout(2, 6)), layout(2, 6))[:1, :2], cnn(x[None, :2], layout(2)))


@pytest.mark.parametrize("name", ["match-lstm", "decomposable-attention", "hbmp"])
def test_a_pairs_vector_does_not_depend_on_its_batch(name):
    model, x, y = load_class(name, MATCHERS, "")(6, 0.0), torch.randn(7, 6), torch.randn(9, 6)
    together = model(padded(x, layout(2, 5)), padded(y, layout(3, 6)), layout(2, 5), layout(3, 6))
    assert together.shape == (2, model.outputs)
    torch.testing.assert_close(together[:1], model(x[None, :2], y[None, :3], layout(2), layout(3)))


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = Dropout(0.25)(torch.ones(999, 101))
    assert (dropped == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


@torch.no_grad()
def test_a_wide_beam_finds_the_best_of_all_translations():
    decoder, h, real = AttentionDecoder(8, 3, 0.0), torch.randn(6, 3, 8), layout(3, 2, 1, 3, 3, 2).real
    for values in decoder.parameters():
        values.normal_()

    def score(row, words):
        targets = torch.tensor([[*words, 0]])
        return -float(torch.nn.functional.cross_entropy(decoder(h[[row]], real[[row]], targets), targets[0]))

    found, scores = decoder.search(h, real, 24, torch.full((6,), 3))
    candidates = [list(it) for length in range(4) for it in itertools.product((1, 2), repeat=length)]
    assert found == [max(candidates, key=lambda words: score(row, words)) for row in range(6)]
    assert scores.tolist() == pytest.approx([score(*it) for it in enumerate(found)], abs=1e-4)
    assert len(set(map(len, found))) > 1


def test_tags_are_decoded_and_scored_by_span():
    moves = np.array([[0, 0, -np.inf], [0, 0, 0], [0, 0, 0]])  # O, B, I
    assert best_path(np.log([[0.5, 0.4, 0.1], [0.1, 0.1, 0.8]]), moves).tolist() == [1, 2]
    tags = ["B-A", "I-A", "B-A", "I-B", "O", "I-B"]
    assert entities(tags) == [(0, 2, "A"), (2, 3, "A"), (3, 4, "B"), (5, 6, "B")]
    figures = f1_metrics(np.array([[1, 2, 1], [2, 2, 5]]))
    assert [it["mean"] for it in figures.values()] == pytest.approx([0.6, 0.75, 0.5])


def test_bleu_is_sacrebleus():
    import sacrebleu

    guessed, actual = ["a b c d e f", "g h i j."] * 15, ["a b c d e", "g h i j k."] * 15
    assert bleu_scores(guessed, actual).mean() == pytest.approx(sacrebleu.corpus_bleu(guessed, [actual]).score)


def test_an_epoch_has_each_example_once():
    epochs = Epochs(np.random.default_rng(0).integers(1, 40, 1001), 16, 0)
    first, second = (np.concatenate([epochs.batch(epoch * 63 + it) for it in range(63)]) for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(range(1001)) and (first != second).any()


def test_linking_takes_the_longest_match():
    names = ["ice", "ice_cream", "ice cream van driver", "/c/en/Dog/n", "run", "the", "van", "bake", "t-shirt"]
    linker = Linker(names)
    words = ["The", "Ice", "cream", "van", ",", "dogs", "running", "baked", "T", "-", "shirt", "ice"]
    assert linker.link(words) == [-1, 1, 1, 6, -1, 3, 4, 7, 8, 8, 8, 0]
    assert Linker(names, ["dogs"]).link(["the", "dogs"]) == [5, -1]


@pytest.mark.parametrize("seed", [1, 2])
def test_pagerank_and_subgraphs_agree_with_networkx(seed):
    networkx, draw = pytest.importorskip("networkx"), np.random.default_rng(seed)
    rows, columns = np.sort(draw.zipf(1.3, 200) % 59), draw.integers(0, 59, 200)  # hubs, loops, and 59 alone
    offsets, codes = np.searchsorted(rows, np.arange(61)), 2 * draw.integers(0, 3, 200)
    lists = both_ways(Adjacency(offsets, columns, codes, None, draw.uniform(0.5, 2, 200)))
    seeds, slots, graph = [1, 2, 7, 30, 59], np.zeros(60, np.int32), networkx.MultiGraph()
    graph.add_nodes_from(seeds)
    edges = zip(lists.owners, lists.indices, lists.weights, lists.relations, strict=True)
    graph.add_weighted_edges_from((a, b, float(w)) for a, b, w, code in edges if code % 2 and {a, b} & set(seeds))
    expected = networkx.pagerank(graph, personalization=dict.fromkeys(seeds, 1), tol=1e-12, max_iter=999)
    expected = {node: score / max(expected.values()) for node, score in expected.items()}
    nodes, scores = one_hop_pagerank(lists.indptr, lists.indices, lists.weights, np.array(seeds), 0.85, slots)
    assert dict(zip(nodes, scores, strict=True)) == pytest.approx(expected, abs=1e-6) and not slots.any()

    extractor = Extractor(Knowledge([f"w{it}" for it in range(60)], list("abc"), lists, np.zeros((60, 2))))
    found = extractor.select([[["none"], ["here"]], [["w1", "w2", "w7"], ["w7", "w30", "w59"]]], 0.1)
    kept = {*seeds, *(node for node, score in expected.items() if score > 0.1)}
    assert found.pairs.tolist() == [0, 0, len(kept)] and set(found.concepts) == kept and 5 < len(kept) < len(nodes)
    assert found.sides.tolist() == [1, 1, 3, 2, 2] + [0] * (len(kept) - 5)
    assert found.mentions.tolist() == [-1, -1, 0, 1, 2, 2, 3, 4]
    targets = np.repeat(found.concepts, np.diff(found.offsets))
    among = {it for it in zip(lists.owners, lists.indices, lists.relations, strict=True) if {*it[:2]} <= kept}
    assert set(zip(targets, found.concepts[found.sources], found.relations, strict=True)) == among
    joined = extractor.joined(found)
    supernodes = np.split(joined.sources, joined.offsets[len(kept) : -1])[1:]
    assert [it.tolist() for it in supernodes] == [[], [0, 1, 2], [], [2, 3, 4]]

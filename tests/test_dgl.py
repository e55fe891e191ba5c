"""DGL as an oracle and as a guest, and the Python API for graphs and sampling."""

import sys

import numpy as np
import pyarrow as pa
import pytest
import torch

import sage
from sage.core.errors import JobError, MissingLibrary, QueryError
from sage.nn.graphsage import AGGREGATORS
from sage.sampling.batches import sample_batch
from sage.sampling.neighbours import Neighbours
from tests.messy import as_tensors, assert_same_with_gradients, keys_of, messy_lists, pairs_of
from tests.worlds import genre_of, paper_job, paper_tables, shop_job


@pytest.fixture(scope="module")
def papers():
    return paper_tables(np.random.default_rng(0))


@pytest.fixture(scope="module")
def paper_graph(papers, tmp_path_factory):
    output = tmp_path_factory.mktemp("papers")
    sage.run(paper_job(papers, output), until="ingest", quiet=True)
    return sage.Graph.open(output)


@pytest.fixture(scope="module")
def shop_graph(shop, tmp_path_factory):
    output = tmp_path_factory.mktemp("shop")
    sage.run(shop_job(shop, output), until="ingest", quiet=True)
    return sage.Graph.open(output)


def edge_rows(graph, relation):
    """(source id, target id, *edge data) of a DGL relation, sorted."""
    source, _, target = graph.to_canonical_etype(relation)
    ends = zip((source, target), graph.edges(etype=relation), strict=True)
    columns = [graph.nodes[name].data["id"][rows] for name, rows in ends]
    columns += [values for _, values in sorted(graph.edges[relation].data.items())]
    return sorted(zip(*(it.tolist() for it in columns), strict=True))


@pytest.mark.parametrize("name", AGGREGATORS)
def test_layers_match_sageconv(name, dgl):
    torch.manual_seed(0)
    block = sample_batch(Neighbours(messy_lists(0), keys_of(60)), np.arange(0, 60, 2), [6], 0).blocks[0]
    ours, theirs = AGGREGATORS[name](8, 5), dgl.nn.SAGEConv(8, 5, name)
    torch.nn.init.normal_(ours.linear.bias)
    weight, bias = ours.linear.weight, ours.linear.bias
    shared = {"fc_self.weight": weight[:, :8], "fc_self.bias": bias, "fc_neigh.weight": weight[:, 8:]}
    shared = {"fc_neigh.weight": weight, "bias": bias} if name == "gcn" else shared
    shared |= {key.replace("pool", "fc_pool"): it for key, it in ours.named_parameters() if "linear" not in key}
    h = torch.randn(len(block.src_nodes), 8, requires_grad=True)
    expected = torch.func.functional_call(theirs, shared, (block.to_dgl(), h), strict=True)
    assert_same_with_gradients(ours(h, as_tensors(block)), expected, [h, *ours.parameters()])


def test_a_graph_keeps_its_edges_to_dgl_and_back(dgl, shop, shop_graph):
    expected = sorted(zip(*(shop["edges"][it].to_pylist() for it in ("user", "item", "when", "stars")), strict=True))
    converted = shop_graph.to_dgl()
    back = sage.Graph.from_dgl(converted)
    for graph in (converted, back.to_dgl()):
        assert edge_rows(graph, "bought") == expected
        assert edge_rows(graph, "rev_bought") == sorted((item, user, *rest) for user, item, *rest in expected)
    assert np.array_equal(back.features("item"), shop_graph.features("item"))
    assert shop_graph.to_dgl("train").num_edges("bought") == pytest.approx(0.85 * 4200, abs=2)


def test_a_graph_of_one_type_is_homogeneous_with_both_directions(dgl, papers, paper_graph):
    converted, cited = paper_graph.to_dgl(), list(zip(*papers["edges"].to_pydict().values(), strict=True))
    assert converted.is_homogeneous and converted.ndata["feat"].shape == (600, 12)
    assert set(edge_rows(converted, "cites")) == {*cited, *(pair[::-1] for pair in cited)}


def test_a_dgl_graph_is_sampled_along_its_incoming_edges(dgl):
    given = dgl.graph(([0, 1, 1, 2, 2], [2, 2, 2, 2, 0]), num_nodes=5, idtype=torch.int32)
    given.edata["weight"] = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0])
    graph = sage.Graph.from_dgl(given)
    block = sage.NeighborSampler(graph, [-1]).sample([2, 4, 0]).blocks[0]
    assert (graph.num_nodes, graph.num_edges) == (5, 5)
    found = sorted(zip(pairs_of(block), block.weights.tolist(), strict=True))
    assert found == [((0, 2), 5), ((2, 0), 1), ((2, 1), 2), ((2, 1), 3), ((2, 2), 4)]


def test_dgl_weights_of_zero_drop_an_edge_and_bad_ones_are_refused(dgl):
    given = dgl.graph(([0, 1, 2], [3, 3, 3]))
    given.edata["weight"] = torch.tensor([0.0, 1.0, 0.0])
    assert pairs_of(sage.NeighborSampler(sage.Graph.from_dgl(given), [2]).sample([3]).blocks[0]) == [(3, 1)]
    given.edata["weight"] = torch.tensor([1.0, -2.0, 1.0])
    with pytest.raises(sage.SageError, match=r"edge 1 .*-2"):
        sage.Graph.from_dgl(given)


def test_batches_keep_their_edges_to_dgl_and_back(dgl, shop_graph):
    batch = sage.NeighborSampler(shop_graph, [5, 3]).sample(shop_graph.indices([1, 2, 3], "user"))
    blocks = batch.to_dgl()
    assert blocks[-1].dstdata[dgl.NID].tolist() == batch.seeds.tolist() and blocks[0].idtype == torch.int64
    for ours, back in zip(batch.blocks, sage.Batch.from_dgl(blocks).blocks, strict=True):
        assert pairs_of(back) == pairs_of(ours) and np.array_equal(back.weights, ours.weights)


def test_sages_layers_run_on_dgls_own_batches(dgl, paper_graph):
    graph = paper_graph.to_dgl()
    inputs, _, blocks = dgl.dataloading.NeighborSampler([4]).sample(graph, torch.arange(20))
    block, h, layer = sage.Batch.from_dgl(blocks).blocks[0], graph.ndata["feat"][inputs], AGGREGATORS["mean"](12, 3)
    pooled = dgl.ops.copy_u_mean(blocks[0], h)
    torch.testing.assert_close(layer(h, as_tensors(block)), layer.linear(torch.cat([h[:20], pooled], 1)))


def test_a_dgl_layer_trains_on_sages_batches(dgl, paper_graph):
    torch.manual_seed(0)
    features, labels = torch.tensor(paper_graph.features()), torch.tensor(genre_of(paper_graph.ids()))
    sampler, layer = sage.NeighborSampler(paper_graph, [8]), dgl.nn.SAGEConv(12, 6, "mean")
    optimiser = torch.optim.Adam(layer.parameters(), 0.1)

    def logits(nodes, seed):
        batch = sampler.sample(nodes, seed=seed)
        return layer(batch.to_dgl()[0], features[batch.input_nodes])

    for step in range(40):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits(range(400), step), labels[:400]).backward()
        optimiser.step()
    assert (logits(range(400, 600), 0).argmax(1) == labels[400:]).float().mean() > 0.8


def test_dgl_layers_can_be_a_jobs_model(dgl, papers, tmp_path):
    model = sage.run(paper_job(papers, tmp_path, model={"name": "tests.own_classes:WithDgl", "hidden": 32}), quiet=True)
    assert model.info()["metrics"]["model"]["accuracy"]["mean"] > 0.8
    new = pa.table({"id": [600], "vector": [[1.5] + [0.0] * 11]})
    assert model.predict(new, edges=pa.table({"from": [600] * 3, "to": [0, 6, 12]}))["label"].to_pylist() == ["jazz"]


def test_without_dgl_only_its_calls_fail(papers, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "dgl", None)
    assert len(sage.run(paper_job(papers, tmp_path, train={"steps": 3}), quiet=True).predict()) == 600
    graph = sage.Graph.open(tmp_path)
    batch = sage.NeighborSampler(graph, [3]).sample([0])
    for call in (graph.to_dgl, batch.to_dgl, lambda: sage.Graph.from_dgl(None), lambda: sage.Batch.from_dgl([None])):
        with pytest.raises(MissingLibrary, match=r"pip install .* dgl==1\.1\.3"):
            call()


def test_the_sampler_keeps_to_its_split_exclusions_and_time(shop, shop_graph):
    edges, user = shop["edges"].to_pydict(), shop_graph.indices([4], "user")
    taken = sorted((when, item) for who, item, _, when in zip(*edges.values(), strict=True) if who == 4)

    def items(split="all", **options):
        nodes = sage.NeighborSampler(shop_graph, [-1], split).sample(user, **options).blocks[0].neighbours
        return shop_graph.ids("item").take(nodes - shop_graph.ranges["item"].start).to_pylist()

    assert items() == [item for _, item in taken]
    assert items("train") == [item for when, item in taken if when <= np.quantile(edges["when"], 0.85)]
    for moment in (taken[5][0], np.datetime64(taken[5][0], "s")):
        assert items(before=moment) == [item for _, item in taken[:6]]
    first = shop_graph.indices([taken[0][1]], "item")
    for pairs in ((user, first), (first, user), [[user[0], first[0]]]):
        assert items(exclude=pairs) == [item for _, item in taken if item != taken[0][1]]


@pytest.mark.parametrize("seed", [-1, np.int64(3), 2**70])
def test_the_sampler_can_walk_with_any_seed(seed, shop_graph):
    sampler = sage.NeighborSampler(shop_graph, [5], walks={"count": 200}, counted="item")
    block = sampler.sample(shop_graph.indices(range(60), "item"), seed=seed).blocks[0]
    ids = np.asarray(shop_graph.ids("item"))[np.array(pairs_of(block)) - shop_graph.ranges["item"].start]
    assert len(ids) == 300 and (genre_of(ids[:, 0]) == genre_of(ids[:, 1])).mean() > 0.7


def test_the_sampler_refuses_bad_arguments(paper_graph):
    sampler = sage.NeighborSampler(paper_graph, [3])
    for options in ({"indices": [600]}, {"indices": [0.5]}, {"exclude": [1, 2, 3]}, {"before": 1}):
        with pytest.raises(QueryError):
            sampler.sample(**{"indices": [0], **options})
    for options in ({"fanouts": [0]}, {"fanouts": 5}, {"split": "trian"}, {"walks": {"cuont": 3}}):
        with pytest.raises(JobError):
            sage.NeighborSampler(paper_graph, **{"fanouts": [3], **options})

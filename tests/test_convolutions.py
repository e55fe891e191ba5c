"""The message-passing models against dense maths and DGL, in outputs and gradients."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy import sparse

import sage
from sage.core.blocks import Block, to_device
from sage.nn.convolutions import ChebNet, Gcn, Gin
from sage.nn.encoder import Shape
from sage.nn.mpnn import Mpnn
from sage.nn.readout import Readout
from sage.nn.spectral import Spectral
from sage.query.published import Published
from sage.sampling.batches import edgeless_block
from sage.sampling.degrees import Degrees
from sage.sampling.hidden import NOTHING_HIDDEN, Hidden
from sage.training.feed import Feed
from tests.messy import keys_of, messy_lists
from tests.worlds import paper_job, paper_tables

COUNT, WIDTH = 40, 6


@pytest.fixture
def whole():
    """A graph with hubs, loops, copies and isolated nodes: as one block, as a matrix, and its nodes' states."""
    lists, nodes = messy_lists(0, COUNT, False), np.arange(COUNT, dtype=np.int32)
    block = Block(nodes, nodes, lists.indptr, lists.indices, degrees=lists.degrees.astype(np.float32))
    matrix = torch.zeros(COUNT, COUNT)
    matrix.index_put_(
        (torch.tensor(lists.owners), torch.tensor(lists.indices).long()), torch.tensor(1.0), accumulate=True
    )
    torch.manual_seed(0)
    return to_device(block, torch.device("cpu")), matrix, torch.randn(COUNT, WIDTH, requires_grad=True)


def assert_same(found, expected, *leaves):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    noise = torch.randn_like(found)
    pairs = zip(*(torch.autograd.grad(it, leaves, noise, retain_graph=True) for it in (found, expected)), strict=True)
    for own, other in pairs:
        assert other.any()
        torch.testing.assert_close(own, other, rtol=1e-3, atol=1e-3)


def normalised(matrix):
    scale = matrix.sum(1).clamp_min(1).rsqrt()
    return scale[:, None] * matrix * scale


def test_gcn(whole):
    block, matrix, h = whole
    model, spread = Gcn(Shape(WIDTH, 5, 3, 2)), normalised(matrix + torch.eye(COUNT))
    expected = model.layers[1](spread @ model.layers[0](spread @ h).relu())
    assert_same(model(h, [block] * 2), expected, h, *model.parameters())


@pytest.mark.parametrize(("order", "projected"), [(1, False), (3, False), (2, True)])
def test_chebnet(order, projected, whole):
    block, matrix, h = whole
    model = ChebNet(Shape(WIDTH, WIDTH, 3, 2 * order, options={"order": order}, projected=projected))
    laplacian = -normalised(matrix)
    one, squared = torch.eye(COUNT), laplacian @ laplacian
    polynomials = [one, laplacian, 2 * squared - one, 4 * squared @ laplacian - 3 * laplacian][: order + 1]
    smoothed = projected * torch.matrix_power((one - laplacian) / 2, order) @ h
    hidden = (
        model.layers[0](torch.cat([it @ h for it in polynomials], 1)) * (0.25 if projected else 1) + smoothed
    ).relu()
    expected = model.layers[1](torch.cat([it @ hidden for it in polynomials], 1))
    assert_same(model(h, [block] * 2 * order), expected, h, *model.parameters())


@pytest.mark.parametrize("name", ["gcn", "chebnet", "gin"])
def test_against_dgl(name, whole, dgl):
    block, _, h = whole
    graph = dgl.graph((block.indices.long(), torch.repeat_interleave(block.offsets.diff())), num_nodes=COUNT)
    if name == "gcn":
        model, theirs = Gcn(Shape(WIDTH, 5, 3, 1)), dgl.nn.GraphConv(WIDTH, 3, weight=False, bias=False)
        expected = model.layers[0](theirs(dgl.add_self_loop(graph), h))
    elif name == "chebnet":
        model, theirs = ChebNet(Shape(WIDTH, 5, 3, 2)), dgl.nn.ChebConv(WIDTH, 3, 3, activation=None)
        theirs.linear = model.layers[0]
        expected = theirs(graph, h, lambda_max=[2])
    else:
        model = Gin(Shape(WIDTH, 5, 3, 1))
        expected = dgl.nn.GINConv(torch.nn.Sequential(*model.first, *model.norms, torch.nn.ReLU(), *model.second))(
            graph, h
        )
    assert_same(model(h, [block] * model.shape.layers), expected, h, *model.parameters())


def test_mpnn_gives_each_edge_its_matrix(whole):
    block, _, h = whole
    model, features = Mpnn(Shape(WIDTH, 5, 3, 1)), torch.randn(block.num_edges, 4, requires_grad=True)
    block = replace(block, features=features, relations=torch.randint(2, (block.num_edges,), dtype=torch.int16))
    mixtures = torch.nn.functional.pad((features + model.relations[block.relations.long()]).tanh(), (1, 0), value=1)
    matrices, states = torch.einsum("ek,oki->eoi", mixtures, model.matrices.weight.view(5, 5, 5)), model.entry(h)
    messages = torch.einsum("eoi,ei->eo", matrices, states[block.indices])
    summed = torch.zeros(COUNT, 5).index_add(0, torch.repeat_interleave(block.offsets.diff()), messages)
    expected = model.exit(model.gru(summed + model.matrices.bias, states))
    assert_same(model(h, [block]), expected, h, features, *model.parameters())


def test_spectral_with_every_eigenvector_is_a_function_of_the_laplacian(whole):
    _, matrix, h = whole
    matrix = (matrix + torch.eye(COUNT)).sign()
    model = Spectral(Shape(WIDTH, 5, 3, 1, nodes=COUNT, options={"eigenvectors": COUNT, "knots": 2}))
    model.observe(sparse.csr_array(matrix.double().numpy()), 0)
    laplacian = torch.eye(COUNT) - normalised(matrix)
    high = laplacian / torch.linalg.eigvalsh(laplacian).max()
    expected = model.filters[0](torch.cat([h - high @ h, high @ h], 1)) + model.rest[0](h)
    block = to_device(edgeless_block(np.array([7, 3]), COUNT), h.device)
    assert_same(model(h[block.src_nodes], [block]), expected[[7, 3]], h, *model.parameters())


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_a_subclass_with_a_message_for_each_edge(reduce, whole):
    class Differences(sage.MessagePassing):
        def message(self, depth, sent, receivers, block):
            return (sent - 2 * receivers).tanh()

        def update(self, depth, own, pooled, block):
            return own + pooled

    block, _, h = whole
    Differences.reduce, lists = reduce, block.indices.split(block.offsets.diff().tolist())
    pool = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[reduce]
    rows = [own + (pool((h[near] - 2 * own).tanh(), 0) if len(near) else 0) for own, near in zip(h, lists, strict=True)]
    assert_same(Differences(Shape(WIDTH, WIDTH, WIDTH, 1))(h, [block]), torch.stack(rows), h)


@pytest.mark.parametrize("kind", ["sum", "mean", "attention"])
def test_readouts(kind, whole):
    block, _, h = whole
    readout, rows = Readout(kind, WIDTH), []
    for members in block.indices.split(block.offsets.diff().tolist()):
        own = h[members]
        shares = readout.score(own).softmax(0) if kind == "attention" else 1 if kind == "sum" else 1 / max(len(own), 1)
        rows.append((shares * own).sum(0))
    assert_same(readout(h, block), torch.stack(rows), h, *readout.parameters())


def test_degrees_leave_out_the_edges_being_predicted():
    lists, nodes = messy_lists(0, COUNT, False), np.arange(COUNT, dtype=np.int32)
    first, second = lists.owners[::7], lists.indices[::7]
    gone = np.isin(lists.owners * COUNT + lists.indices, [first * COUNT + second, second * COUNT + first])
    degrees = Degrees(lists, keys_of(COUNT))
    assert (degrees.of(nodes, NOTHING_HIDDEN, None) == lists.degrees).all()
    assert (degrees.of(nodes, Hidden(first, second), None) == lists.filter(~gone).degrees).all()


@pytest.mark.parametrize("name", ["gcn", "chebnet", "mpnn", "spectral"])
def test_export_and_embed_equal_a_forward_pass(name, tmp_path):
    papers = paper_tables(np.random.default_rng(0), papers=120)
    papers["edges"] = papers["edges"].append_column("kind", pa.array(np.arange(480) % 3))
    job = paper_job(papers, tmp_path, model={"name": name, "hidden": 8, "fanouts": [99, 99]}, train={"steps": 3})
    model = sage.run(job, overrides={"edges.cites.features": {"kind": "category"}}, quiet=True)
    published = Published(tmp_path)
    graph, network = published.graph, published.network
    sampled = Feed(graph, graph.adjacency(), network).sample(np.arange(120), [99, 99], 0, training=False)
    with torch.no_grad():
        expected = network(to_device(sampled, network.device)).numpy()
    np.testing.assert_allclose(published.vectors("logits", "paper"), expected, atol=1e-4)
    again = model.predict(papers["nodes"][:20])
    np.testing.assert_allclose(again["score"], model.predict(range(20))["score"], atol=1e-4)

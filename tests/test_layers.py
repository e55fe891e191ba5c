"""Layers against dense maths, in outputs and gradients, and export against a forward pass."""

import threading
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch.nn import functional

import sage
from sage.core.threads import parallel_map, using_threads
from sage.kernels.simd import HAS_BF16
from sage.nn.adam import Adam
from sage.nn.compute import mode, precision
from sage.nn.encoder import Shape
from sage.nn.fused import linear
from sage.nn.graphsage import AGGREGATORS
from sage.nn.history import HistoryEncoder
from sage.nn.ops import neighbour_mean
from sage.nn.pinsage import PinSageLayer
from sage.nn.tables import RowTable
from sage.query.published import Published
from sage.sampling.batches import sample_batch
from sage.sampling.neighbours import Neighbours
from sage.training.feed import Feed
from tests.messy import as_tensors, assert_same_with_gradients, keys_of, messy_lists
from tests.runs import vectors_of
from tests.worlds import paper_job, paper_tables, shop_job

LAYERS = {**AGGREGATORS, "pinsage": PinSageLayer}


def messy_block(count=60, weighted=False, relabel=True):
    """Every other node receives, and one does so twice."""
    sampler = Neighbours(messy_lists(0, count, weighted), keys_of(count))
    seeds = np.append(np.arange(0, count, 2), 4)
    return as_tensors(sample_batch(sampler, seeds, [6], 0, relabel_last=relabel).blocks[0])


def dense_layer(name, layer, h, block):
    owners = torch.repeat_interleave(block.offsets.diff())
    weights = torch.ones(block.num_edges) if block.weights is None else block.weights
    matrix = torch.zeros(block.num_dst, len(h)).index_put((owners, block.indices.long()), weights, accumulate=True)
    matrix = matrix / matrix.sum(1, keepdim=True).clamp_min(1e-9)
    own, degrees = h[block.dst_nodes] if block.src_nodes is None else h[: block.num_dst], block.offsets.diff()[:, None]
    if name == "gcn":
        return layer.linear((own + degrees * (matrix @ h)) / (degrees + 1))
    if name == "pinsage":
        return functional.normalize(layer.update(torch.cat([own, matrix @ layer.message(h).relu()], 1)).relu())
    if name == "mean":
        return layer.linear(torch.cat([own, matrix @ h], 1))
    pool = (lambda rows: layer.pool(rows).relu().max(0)[0]) if name == "pool" else lambda rows: layer.lstm(rows)[0][-1]
    lists = block.indices.split(degrees[:, 0].tolist())
    pooled = torch.stack([pool(h[rows]) if len(rows) else torch.zeros(h.shape[1]) for rows in lists])
    return layer.linear(torch.cat([own, pooled], 1))


def states_for(block, count, width=8):
    torch.manual_seed(0)
    return torch.randn(count if block.src_nodes is None else len(block.src_nodes), width, requires_grad=True)


@pytest.mark.parametrize("relabel", [True, False])
@pytest.mark.parametrize("weights", ["none", "fixed", "learned"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_matches_its_equation(name, weights, relabel):
    block = messy_block(weighted=weights != "none", relabel=relabel)
    h, layer = states_for(block, 60), LAYERS[name](8, 5)
    leaves = [h, *layer.parameters(), *([block.weights.requires_grad_()] if weights == "learned" else [])]
    assert_same_with_gradients(layer(h, block), dense_layer(name, layer, h, block), leaves)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("relabel", [True, False])
def test_the_fused_layer_matches_over_several_pieces(relabel, weighted):
    block = messy_block(2200, weighted, relabel)
    h, layer = states_for(block, 2200).requires_grad_(relabel), LAYERS["mean"](8, 5)
    expected = dense_layer("mean", layer, h, block).relu()
    with precision("bf16", h.device), torch.no_grad():
        torch.testing.assert_close(layer(h, block, relu=True), expected, rtol=0.05, atol=0.05)
    assert_same_with_gradients(layer(h, block, relu=True), expected, [*layer.parameters(), *[h] * relabel], 1e-3)


@pytest.mark.parametrize("learned_inputs", [False, True])
def test_pinsages_layer_matches_over_several_pieces_on_any_threads(learned_inputs):
    block = messy_block(2200, weighted=True)
    h, layer = states_for(block, 2200, 70).requires_grad_(learned_inputs), PinSageLayer(70, 67)
    leaves, found = [*layer.parameters(), *[h] * learned_inputs], []
    assert_same_with_gradients(layer(h, block), dense_layer("pinsage", layer, h, block), leaves, 1e-3)
    for threads in (1, 3):
        with using_threads(threads):
            found.append(torch.autograd.grad(layer(h, block).sum(), leaves))
    assert all(map(torch.equal, *found, strict=True))


@pytest.mark.skipif(not HAS_BF16, reason="without the instruction, products stay in float32")
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(768, 64, 128), (1001, 7, 47), (901, 531, 3)])
def test_bf16_products_are_those_of_the_rounded_values(rows, inputs, outputs):
    def rounded(values):
        return values.detach().bfloat16().float()

    torch.manual_seed(0)
    h, slope = torch.randn(rows, inputs, requires_grad=True), torch.randn(rows, outputs)
    layer = torch.nn.Linear(inputs, outputs)
    with precision("bf16", h.device):
        found = linear(h, layer)
        found.backward(slope)
    weight = rounded(layer.weight)
    expected = rounded(h) @ weight.T + layer.bias, rounded(slope) @ weight, rounded(slope).T @ rounded(h), slope.sum(0)
    torch.testing.assert_close((found, h.grad, layer.weight.grad, layer.bias.grad), expected, atol=1e-3, rtol=1e-4)


def test_a_layer_refuses_inputs_of_another_width():
    with pytest.raises(RuntimeError, match="4 inputs was given 5"):
        linear(torch.ones(2, 5), torch.nn.Linear(4, 3))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_takes_a_block_with_no_nodes(name):
    sampler = Neighbours(messy_lists(0, weighted=True), keys_of(60))
    block = as_tensors(sample_batch(sampler, np.empty(0, int), [3], 0).blocks[0])
    layer = LAYERS[name](8, 5)
    outputs = layer(states_for(block, 0), block)
    outputs.sum().backward()
    assert outputs.shape == (0, 5) and not any(it.grad.any() for it in layer.parameters() if it.grad is not None)


def test_the_default_models_query_matches_its_equation():
    block = messy_block(weighted=True)
    block = replace(block, relations=(torch.arange(block.num_edges) % 4).short())
    x, encoder = states_for(block, 60), HistoryEncoder(Shape(8, 8, 8, 1, relations=4))
    torch.nn.init.normal_(encoder.log_relations)
    own = torch.arange(block.num_dst, dtype=torch.int32)
    scales = block.weights.sqrt()[:, None] * encoder.log_relations.exp()[block.relations.long()]
    owners = torch.repeat_interleave(block.offsets.diff())
    expected = functional.normalize((encoder.log_own.exp() * x[own]).index_add(0, owners, scales * x[block.indices]))
    assert_same_with_gradients(encoder.queries(x, block, own), expected, [x, *encoder.parameters()])


@pytest.mark.parametrize("portable", [False, True])
def test_a_table_takes_adagrad_steps_on_only_the_rows_given(portable, monkeypatch):
    monkeypatch.setattr(mode, "portable", portable)
    table, rows = RowTable.random(keys_of(9), 4, 0.1, 0), torch.tensor([7, 2], dtype=torch.int32)
    expected, gradient = table.values.clone(), torch.arange(8.0).view(2, 4)
    for steps in (1, 2):
        table.push(rows, gradient, 0.5)
        expected[rows] -= 0.5 * functional.normalize(gradient) / steps**0.5
    torch.testing.assert_close(table.values, expected)


@pytest.mark.parametrize("world", ["papers", "shop"])
@pytest.mark.parametrize("aggregator", ["mean", "gcn", "pool"])
def test_export_equals_a_forward_pass_over_whole_neighbourhoods(aggregator, world, shop, tmp_path):
    changes = {
        "task": "embed",
        "model": {"name": "graphsage", "aggregator": aggregator, "dim": 8, "hidden": 8, "ids": world == "shop"},
        "train": {"steps": 5, "batch_size": 64},
        "split": {"valid": 0, "test": 0},
    }
    if world == "shop":
        job = shop_job(shop, tmp_path / "out", **changes)
        job["edges"]["bought"]["features"] = {"stars": "number"}
    else:
        job = paper_job(paper_tables(np.random.default_rng(0)), tmp_path / "out", **changes)
    sage.run(job, quiet=True).export(tmp_path / "vectors")
    published = Published(tmp_path / "out")
    graph = published.graph
    network = published.network
    sampled = Feed(graph, graph.adjacency(), network).sample(np.arange(graph.num_nodes), [999, 999], 0, training=False)
    with torch.no_grad():
        expected = functional.normalize(network(as_tensors(sampled))).numpy()
    for name, nodes in graph.ranges.items():
        exported = pq.read_table(tmp_path / "vectors" / name)
        assert exported["id"].to_pylist() == graph.ids(name).to_pylist()
        np.testing.assert_allclose(vectors_of(exported), expected[nodes], atol=1e-4)


def test_pool_threads_start_no_threads_of_their_own():
    together = threading.Barrier(3)

    def threads(_):
        together.wait(60)
        return threading.current_thread() is threading.main_thread(), torch.get_num_threads()

    with using_threads(3):
        assert sorted(parallel_map(threads, range(3))) == [(False, 1), (False, 1), (True, 3)]


def test_adam_takes_torchs_steps_and_skips_idle_parameters():
    torch.manual_seed(0)
    ours = [torch.randn(3, 4, requires_grad=True) for _ in range(2)]
    theirs = [it.detach().clone().requires_grad_() for it in ours]
    optimiser, peer = Adam(ours, 0.01), torch.optim.Adam(theirs, 0.1, weight_decay=0.01)
    for step in range(6):
        for values in (ours, theirs):
            sum(it.sin().sum() for it in values[: 1 + step % 2]).backward()
        optimiser.step(0.1), peer.step(), peer.zero_grad()
    torch.testing.assert_close(ours, theirs)


def test_states_in_float64_are_taken_as_float32():
    block = messy_block()
    h, layer = states_for(block, 60), LAYERS["mean"](8, 5)
    for apply in (layer, neighbour_mean):
        assert_same_with_gradients(apply(h.double(), block), apply(h, block), [h])

"""The relational layer against dense maths and DGL, in outputs and gradients."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from sage.core.errors import JobError
from sage.core.threads import using_threads
from sage.nn import relational
from sage.nn.rgcn import RelationalLayer
from tests.messy import assert_same_with_gradients
from tests.test_layers import messy_block, states_for

FORMS, RELATIONS = ["full", "basis", "block", "diagonal"], 5


def relational_block(count=60, **options):
    """Relation 3 has no edge."""
    block = messy_block(count, **options)
    return replace(block, relations=torch.from_numpy(np.random.default_rng(0).choice([0, 1, 2, 4], block.num_edges)))


def dense_matrices(layer):
    weight = layer.matrices()
    if weight.dim() == 3:
        return weight
    return torch.einsum("rijb,bc->ribjc", weight, torch.eye(weight.shape[3])).flatten(3).flatten(1, 2)


def dense_layer(layer, h, block, keep=1):
    cells = (block.relations, torch.repeat_interleave(block.offsets.diff()), block.indices.long())
    weights = keep * (torch.ones(block.num_edges) if block.weights is None else block.weights)
    matrix = torch.zeros(RELATIONS, block.num_dst, len(h)).index_put(cells, weights, accumulate=True)
    messages = (matrix / matrix.sum(2, keepdim=True).clamp_min(1e-9) @ h @ dense_matrices(layer)).sum(0)
    own = h[block.dst_nodes] if block.src_nodes is None else h[: block.num_dst]
    return layer.own(own) + (messages if layer.shared is None else layer.shared(messages))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("weighted", "outputs"), [(False, 8), (True, 3)])
def test_layer_matches_dense_maths(form, weighted, outputs, monkeypatch):
    monkeypatch.setattr(relational, "_VALUES_A_SLAB", 1)  # so that relations span slabs
    block = relational_block(200, weighted=weighted, relabel=not weighted)
    h, layer = states_for(block, 200), RelationalLayer(8, outputs, RELATIONS, form, 2)
    leaves = [h, *layer.parameters(), *([block.weights.requires_grad_()] if weighted else [])]
    assert_same_with_gradients(layer(h, block), dense_layer(layer, h, block), leaves)
    with using_threads(1):
        alone = layer(h, block)
    with using_threads(3):
        assert torch.equal(layer(h, block), alone)


def test_dropped_edges_leave_the_means_too():
    block = relational_block()
    h, layer = states_for(block, 60), RelationalLayer(8, 8, RELATIONS, "block", edge_dropout=0.5)
    torch.manual_seed(1)
    keep = torch.rand(block.num_edges) >= 0.5
    torch.manual_seed(1)
    assert_same_with_gradients(layer(h, block), dense_layer(layer, h, block, keep), [h, *layer.parameters()])
    torch.testing.assert_close(layer.eval()(h, block), dense_layer(layer, h, block))


@pytest.mark.parametrize(("form", "regularizer"), [("full", None), ("basis", "basis"), ("block", "bdd")])
def test_layer_matches_dgl(form, regularizer, dgl):
    from dgl.nn import RelGraphConv

    block = relational_block()
    h, layer = states_for(block, 60), RelationalLayer(8, 8, RELATIONS, form, 2)
    peer, owners = RelGraphConv(8, 8, RELATIONS, regularizer, 2), torch.repeat_interleave(block.offsets.diff())
    # DGL keeps a block's columns together, where Sage interleaves them.
    order = torch.arange(8).view(4, 2).T.flatten() if form == "block" else torch.arange(8)
    weights = {
        "linear_r.W": layer.weight.permute(0, 3, 1, 2).flatten(1) if form == "block" else layer.weight,
        **({"linear_r.coeff": layer.mix} if form == "basis" else {}),
        "loop_weight": layer.own.weight.T[order][:, order],
        "h_bias": layer.own.bias[order],
    }
    _, groups, sizes = (owners * RELATIONS + block.relations).unique(return_inverse=True, return_counts=True)
    graph = dgl.create_block((block.indices.long(), owners), len(h), block.num_dst)
    expected = torch.func.functional_call(peer, weights, (graph, h[:, order], block.relations, 1 / sizes[groups, None]))
    assert_same_with_gradients(layer(h, block)[:, order], expected, [h, *layer.parameters()])


def test_blocks_must_divide_the_width():
    with pytest.raises(JobError, match="3 blocks do not divide a layer's 8 inputs"):
        RelationalLayer(8, 8, RELATIONS, "block", 3)

"""A training step of two relational layers on FB15k-237, in Sage and in DGL, on the same sampled blocks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from bench.knowledge.clock import in_turns, task_of
from sage.core.blocks import Block, to_device
from sage.interop.library import load_dgl
from sage.nn.rgcn import RelationalLayer
from sage.sampling.batches import sample_batch

WIDTH, SEEDS, FANOUTS = 128, 1024, [10, 10]
FORMS = {"full": (None, None), "basis": ("basis", 30), "block": ("bdd", 32)}


def _for_dgl(block: Block, codes: int) -> tuple[Any, ...]:
    """Sorted by relation and with its norms ready, which is RelGraphConv's fastest path."""
    owners, relations = torch.repeat_interleave(block.offsets.diff()), block.relations.long()
    _, groups, sizes = (owners * codes + relations).unique(return_inverse=True, return_counts=True)
    order = relations.argsort(stable=True)
    graph = load_dgl().create_block((block.indices.long()[order], owners[order]), len(block.src_nodes), block.num_dst)
    return graph, relations[order], 1 / sizes[groups[order], None]


def _step(
    layers: nn.ModuleList, call: Callable[..., torch.Tensor], blocks: list[Any], h: torch.Tensor
) -> Callable[[], None]:
    optimiser, labels = torch.optim.Adam(layers.parameters(), 1e-3, fused=True), torch.arange(SEEDS) % WIDTH

    def step() -> None:
        hidden = call(layers[0], h.detach().requires_grad_(), blocks[0]).relu()
        nn.functional.cross_entropy(call(layers[1], hidden, blocks[1]), labels).backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def timings() -> dict[str, Any]:
    load_dgl()
    from dgl.nn import RelGraphConv

    task, found = task_of({}), {}
    seeds, codes = np.random.default_rng(0).choice(task.graph.num_nodes, SEEDS, replace=False), task.graph.num_codes
    blocks = to_device(sample_batch(task.feed.sampler, seeds, FANOUTS, 0).blocks, torch.device("cpu"))
    h, converted = torch.randn(len(blocks[0].src_nodes), WIDTH), [_for_dgl(block, codes) for block in blocks]
    for form, (regularizer, bases) in FORMS.items():
        own = nn.ModuleList(RelationalLayer(WIDTH, WIDTH, codes, form, bases) for _ in FANOUTS)
        peer = nn.ModuleList(RelGraphConv(WIDTH, WIDTH, codes, regularizer, bases) for _ in FANOUTS)
        steps = {
            "Sage": _step(own, lambda layer, h, block: layer(h, block), blocks, h),
            "DGL": _step(peer, lambda layer, h, it: layer(it[0], h, *it[1:], presorted=True), converted, h),
        }
        found[form] = in_turns(steps)
    return {"edges": [block.num_edges for block in blocks], "seconds": found, "peer": load_dgl().__version__}

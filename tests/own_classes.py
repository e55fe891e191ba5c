"""A user's own model and samplers. Jobs ship this file, so it imports nothing from the tests."""

import os
import signal
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import nn

import sage
from sage.nn.graphsage import GraphSage
from sage.nn.ops import neighbour_mean
from sage.sampling.negatives import Negatives
from sage.sampling.neighbours import Neighbours
from sage.sampling.traverse import Traverse


class Plain(sage.Encoder):
    def __init__(self, shape):
        super().__init__(shape)
        self.layers = nn.ModuleList(nn.Linear(2 * inputs, outputs) for inputs, outputs in pairwise(shape.widths))

    def layer(self, depth, h, block):
        h = self.layers[depth](torch.cat([h[: block.num_dst], neighbour_mean(h, block)], 1))
        return h.tanh() if depth < len(self.layers) - 1 else h


class Recording(Plain):
    """Writes each step's sampled edges, as (layer, receiver, sender), under `options.folder`."""

    steps = 0

    def forward(self, h, blocks):
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        edges = [
            (depth, int(receiver), int(sender))
            for depth, it in enumerate(blocks)
            for receiver, sender in zip(it.dst_nodes.repeat_interleave(it.offsets.diff()), it.neighbours, strict=True)
        ]
        np.save(Path(self.shape.options["folder"], f"{self.steps}-{rank}.npy"), edges)
        self.steps += 1
        return super().forward(h, blocks)


class FailsOnSecondWorker(Plain):
    def layer(self, depth, h, block):
        if torch.distributed.get_rank() == 1:
            raise ValueError("the second worker objects")
        return super().layer(depth, h, block)


class Mortal(GraphSage):
    """Kills its own process at the training step that the variable DIE_AT names."""

    steps = 0

    def forward(self, h, blocks):
        self.steps += self.training
        if str(self.steps) == os.environ.get("DIE_AT"):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(h, blocks)


class Constant(Plain):
    """Gives every node `options.value`, when exporting if `options.late`, and else always."""

    def layer(self, depth, h, block):
        h, options = super().layer(depth, h, block), self.shape.options
        return h if options.get("late") and self.training else 0 * h + float(options["value"])


class WithDgl(sage.Encoder):
    def __init__(self, shape):
        from dgl.nn import SAGEConv

        super().__init__(shape)
        self.layers = nn.ModuleList(SAGEConv(*pair, "mean") for pair in pairwise(shape.widths))

    def layer(self, depth, h, block):
        h = self.layers[depth](block.to_dgl(), h)
        return h.relu() if depth < len(self.layers) - 1 else h


CALLED = set()


class Unweighted(Traverse):
    def examples(self, step):
        CALLED.add("traverse")
        return replace(super().examples(step), weights=None)


class AtMostFour(Neighbours):
    def hop(self, nodes, fanout, *rest):
        CALLED.add("neighbours")
        return super().hop(nodes, min(fanout, 4), *rest)


class Everything(Negatives):
    def sample(self, examples, count, seed):
        CALLED.add("negatives")
        nodes = np.array(self.interactions.candidates)
        return nodes, np.full(len(nodes), 1 / len(nodes))

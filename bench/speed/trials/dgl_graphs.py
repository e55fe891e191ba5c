"""DGL's side, in version 1.1.3 or 2.1, with GraphBolt in the latter."""

from collections.abc import Iterator
from copy import copy
from itertools import pairwise
from pathlib import Path
from typing import Any

import dgl
import numpy as np
import torch
from torch import Tensor, nn

from bench.speed.measure import Sample, Turns, each_timed, timed, warmed
from bench.speed.trials import jobs
from bench.speed.trials.peer import Library, glorot
from bench.speed.workspace import (
    CLASSES,
    SHAPES,
    WALK_LENGTH,
    WALK_ORIGINS,
    WALK_RESTART,
    WALKS_TO_TIME,
    Workspace,
    node_ids,
)


def _graph(form: str, indptr: Tensor, indices: Tensor) -> Any:
    return dgl.graph((form, (indptr, indices, indices[:0])), num_nodes=len(indptr) - 1)


def _edges(counts: list[int]) -> dict[str, float]:
    return {"first-hop edges": counts[-1], "edges": sum(counts)}


class Dgl(Library):
    def prepare(self, indptr: Tensor, indices: Tensor) -> None:
        self.graph = _graph("csc", indptr, indices)
        self.sampler = dgl.dataloading.NeighborSampler(self.shape.fanouts[::-1])

    def sample(self, seeds: Tensor) -> Any:
        return self.sampler.sample_blocks(self.graph, seeds)

    def edges(self, batch: Any) -> dict[str, float]:
        return _edges([block.num_edges() for block in batch[2]])

    def blocks(self, batch: Any) -> tuple[Tensor, list[Any]]:
        return batch[0], batch[2]

    def layer(self, inputs: int, outputs: int) -> nn.Module:
        return dgl.nn.SAGEConv(inputs, outputs, "mean")


class GraphBolt(Dgl):
    def prepare(self, indptr: Tensor, indices: Tensor) -> None:
        from dgl import graphbolt

        self.bolt, self.graph = graphbolt, graphbolt.fused_csc_sampling_graph(indptr, indices)

    def batches(self, seeds: list[Tensor]) -> Iterator[Any]:
        items = self.bolt.ItemSampler(self.bolt.ItemSet(torch.cat(seeds), names="seed_nodes"), len(seeds[0]))
        return iter(items.sample_neighbor(self.graph, list(self.shape.fanouts[::-1])))

    def edges(self, batch: Any) -> dict[str, float]:
        return _edges([len(it.sampled_csc.indices) for it in batch.sampled_subgraphs])

    def blocks(self, batch: Any) -> tuple[Tensor, list[Any]]:
        return batch.input_nodes, batch.blocks


def _walker(indptr: Tensor, indices: Tensor, count: int, top: int) -> Any:
    """DGL walks along out-edges and Sage towards senders, so the lists are given as out-edges."""
    graph = _graph("csr", indptr, indices)
    return dgl.sampling.RandomWalkNeighborSampler(graph, WALK_LENGTH, WALK_RESTART, count, top)


def _dense(inputs: int, outputs: int) -> nn.Module:
    return glorot(nn.Linear(inputs, outputs), inputs, outputs)


class _PinSageModel(nn.Module):
    """The equations of `sage.nn.pinsage`."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.messages = nn.ModuleList(_dense(*pair) for pair in pairwise(widths))
        self.updates = nn.ModuleList(_dense(sum(pair), pair[1]) for pair in pairwise(widths))
        self.head = nn.Sequential(_dense(widths[-1], widths[-1]), nn.ReLU(), _dense(widths[-1], CLASSES))

    def forward(self, blocks: list[Any], h: Tensor) -> Tensor:
        for block, message, update in zip(blocks, self.messages, self.updates, strict=True):
            visits = block.edata["weights"].float()[:, None]
            totals = dgl.ops.copy_e_sum(block, visits).clamp_min(1)
            pooled = dgl.ops.u_mul_e_sum(block, message(h).relu_(), visits) / totals
            h = nn.functional.normalize(update(torch.cat([h[: len(pooled)], pooled], 1)).relu_())
        return self.head(h)


class PinSage(Dgl):
    def prepare(self, indptr: Tensor, indices: Tensor) -> None:
        first = _walker(indptr, indices, self.shape.walks, self.shape.fanouts[0])
        self.walkers = [copy(first) for _ in self.shape.fanouts]  # they share the graph
        for walker, top in zip(self.walkers, self.shape.fanouts, strict=True):
            walker.num_neighbors = top

    def sample(self, seeds: Tensor) -> Any:
        nodes, blocks = seeds, []
        for walker in self.walkers:
            blocks.append(dgl.to_block(walker(nodes), nodes))
            nodes = blocks[-1].srcdata[dgl.NID]
        return nodes, seeds, blocks[::-1]

    def model(self) -> nn.Module:
        return _PinSageModel([*self.shape.widths[:-1], self.shape.hidden])


def sample(work: Workspace, graph: str, shape: str, bolt: bool = False) -> Turns:
    return (GraphBolt if bolt else Dgl)(work, graph, shape).sampling()


def step(work: Workspace, graph: str, shape: str, bolt: bool = False) -> Turns:
    return (PinSage if SHAPES[shape].walks else GraphBolt if bolt else Dgl)(work, graph, shape).training()


def walks(work: Workspace, graph: str, count: int, top: int) -> Turns:
    def kept(found: Any) -> dict[str, float]:
        others = torch.ne(*found.edges())  # Sage does not count a walk's return to its origin
        return {"neighbours": found.num_edges(), "visits": int(found.edata["weights"][others].sum())}

    walker = _walker(*(torch.from_numpy(work.array(graph, it)) for it in ("indptr", "indices")), count, top)
    seeds = [torch.from_numpy(it) for it in work.seeds(graph, WALKS_TO_TIME // count, WALK_ORIGINS)]
    return warmed(lambda: each_timed(map(walker, seeds), kept))


def export(work: Workspace, graph: str) -> Turns:
    """With Sage's weights, and each layer on the whole graph at once, so that DGL builds no blocks."""
    from safetensors.torch import load_file

    library, output = Dgl(work, graph, "small"), Path(jobs.classify_job(work, graph)["output"])
    weights, layers = load_file(next(output.glob("weights/*/shared.safetensors"))), library.model().layers
    for depth, layer in enumerate(layers):
        layer.fc_self.weight.data, layer.fc_neigh.weight.data = (
            half.contiguous() for half in weights[f"dense/encoder.layers.{depth}.linear.weight"].chunk(2, dim=1)
        )
        layer.fc_self.bias.data = weights[f"dense/encoder.layers.{depth}.linear.bias"]
    features, labels, test = map(library.tensor, ("features", "labels", "test"))
    files = [work.folder / f"dgl-layer-{depth}.npy" for depth in range(len(layers))]

    @torch.no_grad()
    def run() -> Tensor:
        h = features
        for layer, file in zip(layers, files, strict=True):
            h = layer(library.graph, h)
            np.save(file, (h if layer is layers[-1] else h.relu_()).numpy())
        return h

    while True:
        seconds, logits = timed(run)
        for file in files:
            file.unlink()
        yield Sample(seconds, {"accuracy": float((logits[test].argmax(1) == labels[test]).float().mean())})


def first_batch(work: Workspace, graph: str) -> Turns:
    import pandas as pd
    import pyarrow.parquet as pq

    folder, (seeds,) = work.data(graph), work.seeds(graph, 1)

    def run() -> dict[str, float]:
        # Through pandas, each node's features would become an array of their own.
        nodes = pq.read_table(folder / "nodes.parquet", columns=["id", "label", "split", "features"])
        features = nodes["features"].combine_chunks().flatten().to_numpy().reshape(len(nodes), -1)
        index = pd.Index(nodes["id"].to_numpy())
        del nodes
        ends = (pd.read_parquet(folder / "edges.parquet", columns=[end])[end] for end in ("source", "target"))
        built = dgl.graph(tuple(torch.from_numpy(index.get_indexer(ids)) for ids in ends), num_nodes=len(index))
        sampler = dgl.dataloading.NeighborSampler(SHAPES["small"].fanouts[::-1])
        inputs, _, blocks = sampler.sample_blocks(built, torch.from_numpy(index.get_indexer(node_ids(seeds))))
        features[inputs.numpy()]
        return {"graph edges": built.num_edges(), **_edges([block.num_edges() for block in blocks])}

    while True:
        yield Sample(*timed(run))

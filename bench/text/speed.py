"""Subgraph extraction, frozen encoding and the gated layer, each on one thread."""

import os
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch

import sage
from sage.core.blocks import to_device
from sage.core.buffers import scratch
from sage.core.files import Folder
from sage.core.jobfile import load_job
from sage.core.texts import Arcs
from sage.core.threads import using_threads
from sage.kernels.pagerank import one_hop_pagerank
from sage.kernels.products import multiply
from sage.nn.compute import matmul
from sage.nn.text.frozen import FrozenEncoder
from sage.nn.text.syntactic import GatedLayer
from sage.query.published import open_graph
from sage.sampling.concepts import DAMPING, Extractor
from sage.store import versions
from sage.store.knowledge import Knowledge
from sage.tables.text.examples import split_words

THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8)
SENTENCES, WORDS, LABELS = 128, 25, 50


def _pairs(path: Any) -> list[list[list[str]]]:
    return [[split_words(it["premise"]), split_words(it["hypothesis"])] for it in pq.read_table(path).to_pylist()]


def _networkx_difference(extractor: Extractor, pair: list[list[str]]) -> float:
    import networkx

    lists, graph = extractor.knowledge.lists, networkx.MultiGraph()
    seeds = sorted({concept for words in pair for concept in extractor.linker.link(words)} - {-1})
    graph.add_nodes_from(seeds)
    for seed in seeds:
        own = lists.rows(seed, seed + 1)
        edges = zip(own.indices.tolist(), own.weights.tolist(), strict=True)
        graph.add_weighted_edges_from((seed, it, weight) for it, weight in edges if it > seed or it not in seeds)
    theirs = networkx.pagerank(graph, DAMPING, dict.fromkeys(seeds, 1), max_iter=1000, tol=1e-13)
    slots, most = np.zeros(len(lists), np.int32), max(theirs.values())
    nodes, scores = one_hop_pagerank(lists.indptr, lists.indices, lists.weights, np.array(seeds), DAMPING, slots)
    assert set(nodes) == theirs.keys()
    return float(np.abs(scores - [theirs[node] / most for node in nodes]).max())


def subgraphs(job: Path, concepts: Path, output: Path) -> dict[str, Any]:
    """On the job's validation pairs, in batches of 64: linking, PageRank, edges, supernodes and vectors."""
    path = load_job(job).holdout.valid
    sage.run(job, output=output, overrides={"text.knowledge": str(concepts), "text.path": path}, until="ingest")
    segment = open_graph(Folder(output), versions.last_ingested(Folder(output))).segment
    extractor, pairs, sizes = Extractor(Knowledge.open(segment)), _pairs(path), {}
    extractor.select(pairs[:1], 1.0)  # compiles
    for threshold in THRESHOLDS:
        started, counts = time.perf_counter(), np.zeros(3)
        for start in range(0, len(pairs), 64):
            extractor.joined(found := extractor.select(pairs[start : start + 64], threshold))
            counts += np.count_nonzero(found.sides), len(found.concepts), len(found.sources) / 2
        sizes[str(threshold)] = dict(zip(("linked", "concepts", "edges"), counts / len(pairs), strict=True))
        sizes[str(threshold)]["pairs_a_second"] = len(pairs) / (time.perf_counter() - started)
    checked = pairs[:: len(pairs) // 20][:20]
    return {
        **{key: segment.manifest["knowledge"][key] for key in ("concepts", "edges")},
        "thresholds": sizes,
        "networkx_difference": max(_networkx_difference(extractor, pair) for pair in checked),
    }


def encoding(job: Path, path: Path) -> dict[str, Any]:
    options, pairs = load_job(job).text, _pairs(path)[:1024]
    encoder = FrozenEncoder(options.encoder, options.encoder_layers)
    with using_threads(1):
        encoder.encode(pairs[:64], torch.device("cpu"))
        started = time.perf_counter()
        encoder.encode(pairs, torch.device("cpu"))
    return {"pairs_a_second": len(pairs) / (time.perf_counter() - started)}


def _trees() -> Arcs:
    draw, edges = random.Random(0), []
    for node in range(SENTENCES * WORDS):
        edges.append((node, node, 0, 0))
        if node % WORDS:
            head, label = draw.randrange(node - node % WORDS, node), 2 * draw.randrange(LABELS)
            edges += [(node, head, 1, label + 1), (head, node, 2, label + 2)]
    targets, *columns = np.array(sorted(edges), np.int32).T.copy()
    return to_device(Arcs(np.searchsorted(targets, np.arange(SENTENCES * WORDS + 1)), *columns), torch.device("cpu"))


def _in_dgl(layer: GatedLayer, arcs: Arcs) -> Callable[[torch.Tensor], torch.Tensor]:
    """The same weights and the same plan, on DGL's fused kernel: no message is made for each edge."""
    os.environ.setdefault("DGLBACKEND", "pytorch")
    import dgl

    nodes, labels = len(arcs.offsets) - 1, arcs.labels.long()
    sent, targets = (3 * arcs.sources + arcs.directions).long(), torch.repeat_interleave(arcs.offsets.diff())
    messages, biases = (
        dgl.heterograph({("a", "to", "b"): (sources, targets)}, {"a": count, "b": nodes})
        for sources, count in ((sent, 3 * nodes), (labels, len(layer.label_biases)))
    )

    def forward(h: torch.Tensor) -> torch.Tensor:
        gates = (layer.gates.linear(h).view(-1, 1)[sent] + layer.label_gates[labels]).sigmoid()
        summed = dgl.ops.u_mul_e_sum(messages, layer.messages.linear(h).view(3 * nodes, -1), gates)
        return (summed + dgl.ops.u_mul_e_sum(biases, layer.label_biases, gates)).relu()

    return forward


def _layer_times(width: int) -> dict[str, float]:
    arcs, layer = _trees(), GatedLayer(width, 3, 2 * LABELS + 1)
    torch.nn.init.normal_(layer.label_biases)
    h, gradient = torch.randn(SENTENCES * WORDS, width, requires_grad=True), torch.randn(SENTENCES * WORDS, width)
    peer, weight, wide = _in_dgl(layer, arcs), layer.messages.linear.weight, torch.randn(len(h), 3 * width)
    torch.testing.assert_close(layer(h, arcs), peer(h), atol=1e-3, rtol=1e-3)
    products = [(h.detach(), weight.detach().T.contiguous()), (wide, weight.detach()), (h.detach().T, wide)]
    arrays = [(left.numpy(), right.numpy()) for left, right in products]
    ways = {
        "sage": lambda: layer(h, arcs).backward(gradient),
        "dgl": lambda: peer(h).backward(gradient),
        "oneDNN": lambda: [matmul(*pair) for pair in products],
        "products": lambda: [multiply(left, right, scratch((len(left), right.shape[1]))) for left, right in arrays],
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(12):  # in turns, so that all meet the same noise
        for name, way in ways.items():
            started = time.perf_counter()
            way()
            times[name].append(1e3 * (time.perf_counter() - started))
    found = {name: statistics.median(values[2:]) for name, values in times.items()}
    found["products"] = min(found["products"], found.pop("oneDNN"))
    return found


def gated_layer() -> dict[str, Any]:
    with using_threads(1):
        return {"widths": {str(width): _layer_times(width) for width in (128, 256, 512)}}

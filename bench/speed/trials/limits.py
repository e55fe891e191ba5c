"""What the machine can do: matrix products alone, and memory bandwidth."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from bench.speed.measure import PartTurns, Sample, Turns, each_timed, warmed
from bench.speed.trials import jobs
from bench.speed.workspace import SHAPES, Workspace, node_ids
from sage.core.buffers import scratch
from sage.core.threads import parallel_map
from sage.kernels.products import multiply

_PIECE, _DNN_PIECE, _SAGE_PIECE = 1 << 14, 2048, 512
Product = tuple[np.ndarray, np.ndarray]


def _in_pieces(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """oneDNN allocates its result and wants rows, so it gets pieces that stay in the cache, laid out beforehand."""
    times = max(1, max(left.shape) // _DNN_PIECE)
    rows = _ready(len(left), left.shape[1], times)
    for _ in range(times):
        torch.ops.mkldnn._linear_pointwise(rows, torch.from_numpy(right[: rows.shape[1]]).T, None, "none", [], "")


@cache
def _ready(rows: int, columns: int, times: int) -> torch.Tensor:
    return torch.rand(rows // times, columns) if rows >= columns else torch.rand(rows, columns // times)


def _sage_in_pieces(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """On the same cached pieces, shared among the threads."""
    times = max(1, max(left.shape) // _SAGE_PIECE)
    rows = _ready(len(left), left.shape[1], times).numpy()
    operand = _ready(rows.shape[1], right.shape[1], 1).numpy()
    parallel_map(lambda _: multiply(rows, operand, scratch((len(rows), right.shape[1]))), range(times))


_LIBRARIES: dict[str, Callable[..., Any]] = {
    "NumPy": lambda left, right, out: np.matmul(left, right, out=out),
    "torch": lambda left, right, out: torch.mm(*map(torch.from_numpy, (left, right)), out=torch.from_numpy(out)),
    "oneDNN": _in_pieces,
    "Sage's kernel": _sage_in_pieces,
}


def _matrix(rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(0).random((rows, columns), np.float32)


def _by_library(products: list[Product], times: float = 1) -> PartTurns:
    """Each library's time to do the products so many times over, into outputs that exist."""
    outputs = [_matrix(len(left), right.shape[1]) for left, right in products]
    done = {"GFLOP": times * sum(2 * left.size * right.shape[1] for left, right in products) / 1e9}

    def seconds(multiply: Callable[..., Any]) -> float:
        passes = ([multiply(*pair, out) for pair, out in zip(products, outputs, strict=True)] for _ in range(3))
        return times * each_timed(passes).seconds

    while True:
        yield {name: Sample(seconds(multiply), done) for name, multiply in _LIBRARIES.items()}


def _fastest(products: list[Product], times: float = 1) -> Turns:
    return (min(turn.values(), key=lambda it: it.seconds) for turn in _by_library(products, times))


def step(work: Workspace, graph: str, shape: str) -> Turns:
    """A product a layer forward, and two backward, less the gradient of the features."""
    import sage
    from bench.speed.trials.sage_graphs import open_graph

    opened, model, products = open_graph(work, graph), SHAPES[shape], []
    batch = sage.NeighborSampler(opened, model.fanouts).sample(opened.indices(node_ids(work.seeds(graph, 1)[0])))
    for block, (inputs, outputs) in zip(batch.blocks, pairwise(model.widths), strict=True):
        h, gradient = _matrix(block.num_dst, 2 * inputs), _matrix(block.num_dst, outputs)
        weights = _matrix(2 * inputs, outputs)
        products += [(h, weights), (h.T, gradient)] + [(gradient, weights.T)] * bool(products)
    return _fastest(products)


def export(work: Workspace, graph: str) -> Turns:
    widths, nodes = SHAPES["small"].widths, len(work.array(graph, "labels"))
    products = [(_matrix(_PIECE, 2 * inputs), _matrix(2 * inputs, outputs)) for inputs, outputs in pairwise(widths)]
    return _fastest(products, nodes / _PIECE)


def recommend(work: Workspace) -> Turns:
    from bench.speed.trials.retrieval import vectors

    job = jobs.served_job(work, "gowalla")
    (_, users), (_, items) = vectors(job, "query", "user"), vectors(job, "candidate", "item")
    return _fastest([(users[:1024], items.T)], len(users) / len(users[:1024]))


def machine(work: Workspace) -> PartTurns:
    size, threads = 512 if work.quick else 2048, torch.get_num_threads()
    products = _by_library([(_matrix(size, size), _matrix(size, size))])
    source = np.ones((threads, (1 << (22 if work.quick else 27)) // threads), np.int64)
    target, pool = np.ones_like(source), ThreadPoolExecutor(threads)
    passes = {"read": (1, (np.max, source)), "copy, read plus written": (2, (np.copyto, target, source))}

    def turn() -> dict[str, Sample]:
        found = {f"fp32 matrix product, {name}": sample for name, sample in next(products).items()}
        for name, (streams, call) in passes.items():
            seconds = each_timed(list(pool.map(*call)) for _ in range(3)).seconds
            found[f"Memory {name}"] = Sample(seconds, {"GB": streams * source.nbytes / 1e9})
        return found

    return warmed(turn)

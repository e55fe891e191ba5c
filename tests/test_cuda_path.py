"""The CUDA path against the CPU path: on a GPU if there is one, else on CPU tensors in Triton's interpreter."""

import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from sage.core.blocks import to_device
from sage.core.jobfile import load_job
from sage.core.progress import Reporter
from sage.nn.compute import mode, precision
from sage.nn.ops import gather_sum
from sage.pipeline import Run
from sage.sampling.batches import sample_batch
from sage.sampling.neighbours import Neighbours
from sage.tasks.fitting import Fitting
from sage.training import feed
from sage.training.id_tables import push_gradients
from sage.training.network import choose_id_types
from sage.training.workers import Workers
from tests.facts import fact_job, grouped_facts
from tests.worlds import paper_job, paper_tables, shop_job, shop_tables

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda", 0) if GPU else torch.device("cpu")
if not GPU:
    os.environ["TRITON_INTERPRET"] = "1"
pytest.importorskip("triton")


@contextmanager
def device_path():
    mode.portable = True
    try:
        yield
    finally:
        mode.portable = False


def graph_of(settings, device="cpu"):
    return Run(load_job(settings, {"train.device": device}), Reporter(quiet=True)).ingest()


def one_step(settings, device, products="fp32"):
    """The loss, every gradient, and the tables after their update."""
    graph = graph_of(settings, device.type)
    task = Fitting(graph, choose_id_types(graph)[0], None, None).task("train")
    with precision(products, device):
        loss = task.loss(to_device(task.batch(0, Workers()), device))
        loss.backward()
    found = {name: it.grad for name, it in task.network.named_parameters() if it.grad is not None}
    for name, table in task.network.tables.items():
        push_gradients(table, Workers(), 0.1)
        found[name] = table.squares.sqrt()
    return {name: values.detach().cpu() for name, values in {"loss": loss, **found}.items()}


def assert_same_step(settings):
    expected = one_step(settings, torch.device("cpu"))
    with device_path():
        found, rough = one_step(settings, DEVICE), one_step(settings, DEVICE, "bf16")
    assert found.keys() == expected.keys() == rough.keys() and len(found) > 2
    assert rough["loss"].item() == pytest.approx(expected["loss"].item(), rel=0.03)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)


@pytest.fixture
def papers(tmp_path):
    def job(**model):
        tables = paper_tables(np.random.default_rng(0), papers=60)
        model = {"name": "graphsage", "hidden": 8, "fanouts": [3, 2], **model}
        return paper_job(tables, tmp_path, model=model, train={"batch_size": 6})

    return job


def test_device_sampler_draws_the_cpu_samples(papers):
    from sage.sampling.device import DeviceSampler

    graph, seeds = graph_of(papers()), np.array([5, 0, 17, 5, 59])
    expected = sample_batch(Neighbours(graph.adjacency(), graph.keys), seeds, [5, 9, 2], 7, relabel_last=False)
    found = DeviceSampler(graph.adjacency(), graph.keys, DEVICE).sample(seeds, [5, 9, 2], 7)
    for ours, theirs in zip(found.blocks, expected.blocks, strict=True):
        for name in ("dst_nodes", "offsets", "indices", "edges"):
            assert getattr(ours, name).tolist() == getattr(theirs, name).tolist()


@pytest.mark.parametrize("aggregator", ["mean", "gcn", "pool"])
def test_classifier_step_matches(papers, aggregator):
    assert_same_step(papers(aggregator=aggregator))


def test_step_matches_when_only_hub_features_fit_on_the_device(papers, monkeypatch):
    expected = one_step(papers(), torch.device("cpu"))
    monkeypatch.setattr(feed, "device_budget", lambda device: 20 * 12 * 4)
    with device_path():
        torch.testing.assert_close(one_step(papers(), DEVICE), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", ["sage", "pinsage"])
def test_recommender_step_matches(tmp_path, name):
    tables = shop_tables(np.random.default_rng(0), users=20, items=18, each=5)
    model = {"name": name, "dim": 8, "hidden": 8, "dropout": 0, "fanouts": [3]}
    assert_same_step(shop_job(tables, tmp_path, model=model, train={"batch_size": 4, "negatives": 6}))


@pytest.mark.parametrize("weights", ["basis", "block", None])
def test_completion_step_matches(tmp_path, weights):
    model = {"name": "rgcn", "weights": weights, "edge_dropout": 0} if weights else {"name": "nbfnet", "hops": 2}
    settings = {"model": model | {"dim": 8, "hidden": 8, "dropout": 0}, "train": {"batch_size": 2}}
    assert_same_step(fact_job(grouped_facts(np.random.default_rng(0), 6, 20), output=tmp_path, **settings))


def test_kernels_compile_for_a_gpu():
    """The interpreter accepts code that the compiler does not."""
    settings = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    result = subprocess.run([sys.executable, "-m", "tests.cubins"], env=settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_few_long_lists_are_summed_as_on_the_cpu():
    table, indices = torch.randn(50, 3), torch.randint(50, (1500,))
    arguments = [table, torch.tensor([0, 1, 1, 1500]), indices, torch.rand(1500)]
    with device_path():
        found = gather_sum(*(it.to(DEVICE) for it in arguments))
    torch.testing.assert_close(found.cpu(), gather_sum(*arguments), rtol=1e-4, atol=1e-3)

"""Each recipe, with each kind of graph, finds the planted groups. `test_contract.py` has a case for every model."""

import numpy as np
import pyarrow as pa
import pytest

import sage
from sage.core.errors import JobError
from tests.cases.graphs import BRISK, LEARNED, PAPERS, QUICK, SMALL, WHOLE, check_fields, check_links, check_shop
from tests.cases.graphs import SAMPLED as MODELS
from tests.runs import same_group
from tests.worlds import GENRES, genre_of, paper_job, shop_job


@pytest.mark.parametrize("name", ["gcn", "pool", "lstm"])
def test_recommending_with_other_aggregators(name, shop, tmp_path):
    job = shop_job(shop, tmp_path / "out", model=MODELS[name] | SMALL, train=QUICK, split=WHOLE)
    check_shop(sage.run(job, quiet=True), tmp_path)


@pytest.mark.parametrize("task", ["recommend", "embed"])
@pytest.mark.parametrize("name", ["sage", "mean", "pool", "pinsage"])
def test_links_in_a_graph_of_one_type(name, task, tmp_path):
    job = paper_job(PAPERS, tmp_path / "out", task=task, model=MODELS[name] | SMALL, train=BRISK, split=WHOLE)
    check_links(sage.run(job, quiet=True), tmp_path)


@pytest.mark.parametrize("name", ["sage", "mean", "pinsage"])
def test_classifying_nodes(name, tmp_path):
    job = paper_job(PAPERS, tmp_path / "out", model=MODELS[name] | SMALL, train=BRISK)
    check_fields(sage.run(job, quiet=True), tmp_path)


RECIPES = {
    **{loss: {"train.loss": loss} for loss in ("softmax", "margin", "logistic")},
    **{name: {"samplers.negatives": name} for name in ("uniform", "in-batch")},
    "hard negatives": {"train.hard_negatives": 2, "train.hard_ranks": [60, 120]},
    "weak margin": {"train.weak_margin": 0.05},
    "temporal": {"samplers.temporal": True},
    "walks": {"samplers.neighbours": "walks"},
    "edge features": {"edges.bought.features": {"stars": "number"}},
    "edge categories": {"edges.bought.features": {"stars": "category"}, "edges.bought.weight": None},
    "no ids": {"model.ids": False},
    "ids that do not fit": {"graph.memory": "1KiB"},
    "ids for users": {"model.ids": ["user", "item"]},
    "no features": {"nodes": {}, "train.steps": 120},
    "bf16": {"train.precision": "bf16"},
}


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("name", ["sage", "mean"])
def test_each_option(name, recipe, shop, tmp_path):
    job = shop_job(shop, tmp_path / "out", model=MODELS[name] | SMALL, train=QUICK, split=WHOLE)
    check_shop(sage.run(job, overrides=RECIPES[recipe], quiet=True), tmp_path)


@pytest.mark.parametrize("temporal", [False, True])
def test_pinsage_in_full(temporal, shop, tmp_path):
    train = QUICK | {"steps": 80, "hard_negatives": 2, "hard_ranks": [60, 120]}
    samplers = {"traverse": "item-pairs", "temporal": temporal}
    job = shop_job(shop, tmp_path, model=MODELS["pinsage"] | SMALL, train=train, samplers=samplers, split=WHOLE)
    model = sage.run(job, quiet=True)
    assert same_group(model.similar(range(120), k=5)) > LEARNED
    assert same_group(model.recommend(range(120), k=5, rerank=False)) > LEARNED


@pytest.mark.parametrize("name", ["sage", "mean", "pinsage"])
def test_several_relations_with_validation(name, shop, tmp_path):
    job = shop_job(shop, tmp_path / "out", model=MODELS[name] | SMALL, train=QUICK | {"steps": None, "epochs": 8})
    bought, users = job["edges"]["bought"], np.arange(300)
    job["edges"] = {
        "bought": bought | {"where": "stars >= 3"},
        "viewed": bought | {"where": "stars < 3", "features": {"stars": "number"}},
        "tagged": {
            "path": pa.table({"item": np.arange(240), "tag": [GENRES[it] for it in genre_of(range(240))]}),
            "source": {"type": "item", "column": "item"},
            "target": {"type": "tag", "column": "tag"},
        },
        "follows": {
            "path": pa.table({"a": users, "b": (users + 6) % 300}),
            "source": {"type": "user", "column": "a"},
            "target": {"type": "user", "column": "b"},
            "directed": True,
        },
    }
    model = sage.run(job, quiet=True)
    check_shop(model, tmp_path)
    methods = model.info()["metrics"]
    assert methods["model"]["recall"]["mean"] > 2 * methods["popularity"]["recall"]["mean"]


@pytest.mark.parametrize("task", ["recommend", "classify-nodes"])
@pytest.mark.parametrize("name", ["sage", "mean", "pinsage"])
def test_directed_edges(name, task, tmp_path):
    job = paper_job(PAPERS, tmp_path, task=task, model=MODELS[name] | SMALL, train=BRISK, split=WHOLE)
    model = sage.run(job, overrides={"edges.cites.directed": True}, quiet=True)
    assert same_group(model.similar(range(120), k=5)) > 0.5
    graph = sage.Graph.open(tmp_path)
    senders = sage.NeighborSampler(graph, [-1]).sample(graph.indices([7])).blocks[0].neighbours
    citing = np.asarray(PAPERS["edges"]["from"])[np.asarray(PAPERS["edges"]["to"]) == 7]
    assert sorted(graph.ids().take(senders).to_pylist()) == sorted(citing)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"model.ids": False, "nodes": {}}, "no input"),
        ({"samplers.traverse": "item-pairs"}, "pinsage"),
        ({"train.weak_margin": 0.1, "edges.bought.weight": None}, "edges.bought.weight"),
        ({"model.name": "pinsag"}, "Did you mean 'pinsage'"),
    ],
)
def test_options_that_cannot_work_say_so(overrides, words, shop, tmp_path):
    with pytest.raises(JobError, match=words):
        sage.run(shop_job(shop, tmp_path), overrides=overrides, quiet=True)

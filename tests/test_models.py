"""One contract for every model, task and recipe: it runs, answers, embeds new nodes and finds the planted groups."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sage
from sage.core.errors import JobError
from tests.runs import same_group, vectors_of
from tests.worlds import GENRES, genre_of, paper_job, paper_tables, shop_job

MODELS = {
    "sage": {"name": "sage"},
    **{name: {"name": "graphsage", "aggregator": name, "fanouts": [5, 3]} for name in ("mean", "gcn", "pool", "lstm")},
    "pinsage": {"name": "pinsage", "fanouts": [5, 3]},
}
SMALL = {"dim": 16, "hidden": 16}
QUICK = {"steps": 60, "batch_size": 128, "negatives": 64, "learning_rate": 0.005, "threads": 1}
BRISK = QUICK | {"steps": 50, "learning_rate": 0.015}  # dense features alone bear a higher rate
WHOLE = {"valid": 0, "test": 0}
LEARNED = 0.65  # chance is 0.17


@pytest.fixture(scope="module")
def papers():
    return paper_tables(np.random.default_rng(0), each=8)


def nearest_group(vectors, model, node_type, folder):
    """The commonest group among each vector's ten nearest exported nodes."""
    model.export(folder)
    stored = pq.read_table(folder / node_type)
    nearest = np.argsort(-vectors @ vectors_of(stored).T, axis=1)[:, :10]
    return np.array([np.bincount(row).argmax() for row in genre_of(stored["id"])[nearest]])


def check_shop(model, folder):
    assert same_group(model.recommend(range(120), k=5, rerank=False)) > LEARNED
    assert same_group(model.similar(range(120), k=5)) > LEARNED
    histories = [[group + 6 * number for number in range(5)] for group in range(6)]
    assert same_group(model.recommend(histories=histories, k=5, rerank=False)) > LEARNED

    items = np.ravel(histories)
    edges = {"user": 600 + genre_of(items), "item": items, "stars": [4.0] * 30, "when": [1_800_000_000] * 30}
    users = model.embed(edges={"bought": pa.table(edges)})["user"]
    assert (nearest_group(vectors_of(users), model, "item", folder / "vectors") == genre_of(users["id"])).sum() >= 5


def new_papers():
    """Papers 600 to 605, one of each field, and what they cite."""
    nodes = pa.table({"id": 600 + np.arange(6), "vector": list(1.5 * np.eye(12, dtype=np.float32)[:6])})
    return nodes, pa.table({"from": 600 + genre_of(range(30)), "to": np.arange(30)})


def check_papers(model, folder):
    assert same_group(model.similar(range(120), k=5)) > 0.5
    nodes, edges = new_papers()
    found = model.embed(edges=edges, nodes={"paper": nodes})["paper"].sort_by("id")[-6:]
    assert (nearest_group(vectors_of(found), model, "paper", folder / "vectors") == np.arange(6)).sum() >= 5


@pytest.mark.parametrize("name", MODELS)
def test_recommending_items_to_users(name, shop, tmp_path):
    job = shop_job(shop, tmp_path / "out", model=MODELS[name] | SMALL, train=QUICK, split=WHOLE)
    check_shop(sage.run(job, quiet=True), tmp_path)


@pytest.mark.parametrize("task", ["recommend", "embed"])
@pytest.mark.parametrize("name", MODELS)
def test_links_in_a_graph_of_one_type(name, task, papers, tmp_path):
    job = paper_job(papers, tmp_path / "out", task=task, model=MODELS[name] | SMALL, train=BRISK, split=WHOLE)
    model = sage.run(job, quiet=True)
    check_papers(model, tmp_path)
    ranked = model.recommend(range(120), k=5, rerank=False)
    assert same_group(ranked) > 0.5
    assert (np.asarray(ranked["query"]) != np.asarray(ranked["id"])).all()


@pytest.mark.parametrize("name", MODELS)
def test_classifying_nodes(name, papers, tmp_path):
    model = sage.run(paper_job(papers, tmp_path / "out", model=MODELS[name] | SMALL, train=BRISK), quiet=True)
    check_papers(model, tmp_path)
    right = np.equal(model.predict()["label"].to_pylist(), papers["nodes"]["field"].to_pylist())
    accuracy = right[np.asarray(papers["nodes"]["split"]) == "test"].mean()
    assert accuracy > 0.75  # the vectors alone give about 0.55
    assert model.info()["metrics"]["model"]["accuracy"]["mean"] == pytest.approx(accuracy, abs=1e-3)
    nodes, edges = new_papers()
    assert np.equal(model.predict(nodes, edges=edges)["label"].to_pylist(), GENRES).sum() >= 5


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
def test_directed_edges(name, task, papers, tmp_path):
    job = paper_job(papers, tmp_path, task=task, model=MODELS[name] | SMALL, train=BRISK, split=WHOLE)
    model = sage.run(job, overrides={"edges.cites.directed": True}, quiet=True)
    assert same_group(model.similar(range(120), k=5)) > 0.5
    graph = sage.Graph.open(tmp_path)
    senders = sage.NeighborSampler(graph, [-1]).sample(graph.indices([7])).blocks[0].neighbours
    citing = np.asarray(papers["edges"]["from"])[np.asarray(papers["edges"]["to"]) == 7]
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

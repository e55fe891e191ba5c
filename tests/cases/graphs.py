"""Recommendation, embedding and classification."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sage
from sage.core.errors import QueryError
from tests.cases import Case
from tests.runs import same_group, vectors_of
from tests.worlds import GENRES, genre_of, paper_job, paper_tables, ring_job, ring_tables, shop_job, shop_tables

SAMPLED = {
    "sage": {"name": "sage"},
    **{name: {"name": "graphsage", "aggregator": name, "fanouts": [5, 3]} for name in ("mean", "gcn", "pool", "lstm")},
    "pinsage": {"name": "pinsage", "fanouts": [5, 3]},
}
CONVOLUTIONS = {
    "kipf": {"name": "gcn", "fanouts": [5, 3]},
    "chebnet": {"name": "chebnet", "fanouts": [5, 3]},
    "gin": {"name": "gin", "fanouts": [5, 3]},
    "mpnn": {"name": "mpnn", "fanouts": [5, 3]},
}
SMALL = {"dim": 16, "hidden": 16}
QUICK = {"steps": 60, "batch_size": 128, "negatives": 64, "learning_rate": 0.005, "threads": 1}
BRISK = QUICK | {"steps": 50, "learning_rate": 0.015}  # dense features alone bear a higher rate
WHOLE = {"valid": 0, "test": 0}
LEARNED = 0.65  # chance is 0.17
SHOP, PAPERS = shop_tables(np.random.default_rng(0)), paper_tables(np.random.default_rng(0), each=8)
RINGS = ring_tables(np.random.default_rng(0))


def nearest_group(vectors, model, node_type, folder):
    """The commonest group among each vector's ten nearest exported nodes."""
    model.export(folder)
    stored = pq.read_table(folder / node_type)
    nearest = np.argsort(-vectors @ vectors_of(stored).T, axis=1)[:, :10]
    return np.array([np.bincount(row).argmax() for row in genre_of(stored["id"])[nearest]])


def check_shop(model, folder):
    ranked = model.recommend(range(120), k=5, rerank=False)
    assert same_group(ranked) > LEARNED
    assert same_group(model.similar(range(120), k=5)) > LEARNED
    histories = [[group + 6 * number for number in range(5)] for group in range(6)]
    assert same_group(model.recommend(histories=histories, k=5, rerank=False)) > LEARNED

    items = np.ravel(histories)
    edges = {"user": 600 + genre_of(items), "item": items, "stars": [4.0] * 30, "when": [1_800_000_000] * 30}
    users = model.embed(edges={"bought": pa.table(edges)})["user"]
    assert (nearest_group(vectors_of(users), model, "item", folder / "vectors") == genre_of(users["id"])).sum() >= 5
    return ranked


def new_papers():
    """Papers 600 to 605, one of each field, and what they cite."""
    nodes = pa.table({"id": 600 + np.arange(6), "vector": list(1.5 * np.eye(12, dtype=np.float32)[:6])})
    return nodes, pa.table({"from": 600 + genre_of(range(30)), "to": np.arange(30)})


def check_papers(model, folder):
    ranked = model.similar(range(120), k=5)
    assert same_group(ranked) > 0.5
    nodes, edges = new_papers()
    if model.job.model.name in ("spectral", "planetoid", "deepwalk", "node2vec"):
        with pytest.raises(QueryError, match=r"a new paper\. Run the job again with it, or use \w+"):
            model.embed(edges=edges, nodes={"paper": nodes})
        return ranked
    found = model.embed(edges=edges, nodes={"paper": nodes})["paper"].sort_by("id")[-6:]
    assert (nearest_group(vectors_of(found), model, "paper", folder / "vectors") == np.arange(6)).sum() >= 5
    return ranked


def check_links(model, folder):
    ranked = model.recommend(range(120), k=5, rerank=False)
    assert same_group(ranked) > 0.5
    assert (np.asarray(ranked["query"]) != np.asarray(ranked["id"])).all()
    return check_papers(model, folder)


def check_fields(model: sage.Model, folder):
    labels, name = model.predict(), model.job.model.name
    right = np.equal(labels["label"].to_pylist(), PAPERS["nodes"]["field"].to_pylist())
    accuracy = right[np.asarray(PAPERS["nodes"]["split"]) == "test"].mean()
    # The vectors alone give about 0.55, and they are all that the inductive Planetoid reads.
    assert accuracy > (0.45 if name == "planetoid-inductive" else 0.75), accuracy
    assert model.info()["metrics"]["model"]["accuracy"]["mean"] == pytest.approx(accuracy, abs=1e-3)
    if name != "planetoid-inductive":
        check_papers(model, folder)
    if name not in ("spectral", "planetoid"):
        nodes, edges = new_papers()
        assert np.equal(model.predict(nodes, edges=edges)["label"].to_pylist(), GENRES).sum() >= 5
    return labels


def check_rings(model, folder):
    """The new graphs reuse the stored ones' ids."""
    assert model.info()["metrics"]["model"]["accuracy"]["mean"] > 0.85
    new = ring_tables(np.random.default_rng(1), graphs=30)
    labels = model.predict(new["nodes"], edges=new["edges"]).sort_by("id")
    assert np.equal(labels["label"].to_pylist(), new["graphs"]["shape"].to_pylist()).mean() > 0.85
    return labels


def recommending(model, **options):
    return Case(lambda out: shop_job(SHOP, out, model=model | SMALL, train=QUICK, split=WHOLE), check_shop, **options)


def embedding(model, train=BRISK, **options):
    changes = {"task": "embed", "model": model | SMALL, "train": train, "split": WHOLE}
    return Case(lambda out: paper_job(PAPERS, out, **changes), check_links, **options)


def labelling(model, **options):
    return Case(
        lambda out: paper_job(PAPERS, out, model=SMALL | model, train=BRISK | {"negatives": 1}), check_fields, **options
    )


def pooling(model, **options):
    return Case(lambda out: ring_job(RINGS, out, model=model | SMALL), check_rings, **options)


WALKING = {"steps": 30, "batch_size": 128, "threads": 1}
CASES = {
    "recommend sage": recommending(SAMPLED["sage"], workers=True),
    **{f"recommend {name}": recommending(SAMPLED[name]) for name in ("mean", "pinsage")},
    "recommend gcn": recommending(CONVOLUTIONS["kipf"]),
    "embed sage": embedding(SAMPLED["sage"]),
    "embed deepwalk": embedding({"name": "deepwalk", "options": {"length": 20}}, WALKING),
    "embed node2vec": embedding({"name": "node2vec", "options": {"length": 20}}, WALKING, workers=True),
    **{f"classify {name}": labelling(SAMPLED[name]) for name in ("gcn", "pool", "lstm")},
    "classify kipf": labelling(CONVOLUTIONS["kipf"] | {"dropout": 0.0}, workers=True),
    "classify chebnet": labelling(CONVOLUTIONS["chebnet"]),
    "classify spectral": labelling({"name": "spectral", "options": {"eigenvectors": 12}}),
    **{f"classify {name}": labelling({"name": name}) for name in ("planetoid", "planetoid-inductive")},
    "graphs gin": pooling({"fanouts": [3, 3]}, workers=True, tolerance=None),
    "graphs mpnn": pooling(CONVOLUTIONS["mpnn"] | {"readout": "attention"}),
}

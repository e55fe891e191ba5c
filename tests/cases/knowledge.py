"""Decoders, R-GCN and NBFNet."""

import numpy as np
import pyarrow as pa

from sage.core.decoders import DECODERS
from tests.cases import Case
from tests.facts import GROUPS, fact_job, family_facts, grouped_facts, right_group, triples
from tests.runs import same_group
from tests.worlds import shop_job, shop_tables

# DistMult is symmetric, and under TransE an entity is near its own translation.
LEAST = {"distmult": 0.5, "transe": 0.6}
NO_SPLIT = {"valid": 0, "test": 0}


def completing(model, least=0.9, workers=False, **train):
    def check(model, folder):
        answers, right = right_group(model)
        assert right > least, right
        return answers

    settings = {"model": {"dim": 16, "hidden": 16, **model}, "train": {"steps": 60, "learning_rate": 0.03, **train}}
    facts = grouped_facts(np.random.default_rng(0), ring=False)
    return Case(lambda folder: fact_job(facts, split=NO_SPLIT, **settings), check, workers=workers)


def families(folder):
    facts = pa.concat_tables(family_facts(np.random.default_rng(0), "old"))
    model = {"name": "nbfnet", "hops": 2, "hidden": 16, "dim": 8, "dropout": 0}
    return fact_job(facts, split=NO_SPLIT, model=model, train={"steps": 40, "learning_rate": 0.02})


def finds_grandparents_of_strangers(model, folder):
    parents, grandparents = family_facts(np.random.default_rng(1), "new")
    asked, known = grandparents[-20:], pa.concat_tables([parents, grandparents[:-20]])
    answers = model.predict(triples(asked["head"], asked["relation"], pa.nulls(20)), edges=known, k=1)
    assert np.mean(np.array(answers["id"]) == np.array(asked["tail"])) >= 0.9
    return answers


def labelled_by_relation(folder):
    """A node's label is the relation that ties it to a hub, so a model that ignores relations can only guess."""
    nodes = np.arange(3, 123)
    labels = pa.table({"id": nodes, "label": nodes % 2, "split": np.where(nodes < 83, "train", "test")})
    job = fact_job(triples(nodes, np.array(["even", "odd"])[nodes % 2], nodes % 3), model={"name": "rgcn", "hidden": 8})
    settings = {"task": "classify-nodes", "train": {"steps": 30, "learning_rate": 0.03}}
    return job | settings | {"nodes": {"thing": {"path": labels, "label": "label", "split": "split"}}}


def labels_follow_relations(model, folder):
    answers = model.predict(list(range(83, 123)))
    assert answers["label"].to_pylist() == [node % 2 for node in range(83, 123)]
    return answers


def shop_with_dislikes(folder):
    """What users dislike is of the next genre, and there is as much of it as of what they buy."""
    tables = shop_tables(np.random.default_rng(0), users=120, items=60, each=5)
    model = {"name": "rgcn", "dim": 16, "hidden": 16, "fanouts": [10]}
    job = shop_job(tables, folder, split=NO_SPLIT, model=model, train={"steps": 60, "negatives": 32})
    disliked = pa.table({"user": tables["edges"]["user"], "item": (np.asarray(tables["edges"]["item"]) + 1) % 60})
    job["edges"]["disliked"] = {**job["edges"]["bought"], "path": disliked, "time": None, "weight": None}
    return job


def recommends_own_genre(model, folder):
    answers = model.recommend(list(range(4 * GROUPS)), k=3, rerank=False)
    assert same_group(answers) > 0.7
    return answers


CASES = {
    **{name: completing({"name": name}, LEAST.get(name, 0.9), name == "complex") for name in DECODERS},
    "rgcn": completing({"name": "rgcn", "decoder": "complex"}),
    "variational": completing({"name": "rgcn", "weights": "basis", "decoder": "complex"}, autoencoder="variational"),
    "nbfnet": Case(families, finds_grandparents_of_strangers, workers=True, tolerance=None),
    "rgcn labels": Case(labelled_by_relation, labels_follow_relations),
    "rgcn recommends": Case(shop_with_dislikes, recommends_own_genre),
}

"""Several labels a node, whole graphs, and cross-validation."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer
from typer.testing import CliRunner

import sage
from sage.cli import app
from sage.core.errors import DataError, JobError, QueryError
from tests.cases.graphs import PAPERS, RINGS, new_papers
from tests.runs import assert_same_weights, interrupted
from tests.worlds import GENRES, genre_of, paper_job, ring_job

QUICK = {"steps": 4}


@pytest.mark.parametrize("as_text", [False, True])
def test_several_labels(as_text, tmp_path):
    """Half of the fields are also `loud`. Paper 0 has no label."""
    truth = [[GENRES[field], *["loud"] * (field % 2)] for field in genre_of(range(600))]
    column = [None, *(" | ".join(it) if as_text else it for it in truth[1:])]
    tables = PAPERS | {"nodes": PAPERS["nodes"].drop_columns("field").append_column("field", pa.array(column))}
    job = paper_job(tables, tmp_path, train={"epochs": 40, "learning_rate": 0.02})
    model = sage.run(job, overrides={"nodes.paper.label_separator": "|" if as_text else None}, quiet=True)
    found, flags = model.predict().group_by("id").aggregate([("label", "list")]).sort_by("id"), MultiLabelBinarizer()
    actual, guessed = flags.fit_transform(truth), flags.transform(found["label_list"].to_pylist())
    test = (np.asarray(PAPERS["nodes"]["split"]) == "test") & (np.arange(600) > 0)
    for average in ("micro", "macro"):
        expected = f1_score(actual[test], guessed[test], average=average)
        assert model.info()["metrics"]["model"][f"{average}_f1"]["mean"] == pytest.approx(expected) and expected > 0.85
    nodes, edges = new_papers()
    top = model.predict(nodes[1:2], edges=edges, k=3)
    assert set(top["label"][:2].to_pylist()) == {"folk", "loud"}
    assert top["score"][0].as_py() >= top["score"][1].as_py() > 0.5 > top["score"][2].as_py()


def test_folds_never_see_their_own_labels(tmp_path):
    """Ids can learn random labels by heart, but not those that are held out."""
    labels = pa.array(np.random.default_rng(0).integers(2, size=600))
    tables = PAPERS | {"nodes": PAPERS["nodes"].drop_columns("field").append_column("field", labels)}
    job = paper_job(tables, tmp_path, split={"folds": 3}, train={"steps": 30, "learning_rate": 0.02})
    model = sage.run(job, overrides={"nodes.paper.split": None, "model.ids": True, "model.fanouts": [1]}, quiet=True)
    measured = model.report["evaluation"]
    scores = [fold["methods"]["model"]["accuracy"]["mean"] for fold in measured["folds"]]
    assert [fold["nodes"] for fold in measured["folds"]] == [200] * 3
    assert measured["slices"]["all"]["methods"]["model"]["accuracy"]["mean"] == pytest.approx(np.mean(scores))
    assert np.mean(scores) < 0.6 < 0.9 < np.equal(model.predict()["label"], labels).mean()
    assert "3-fold cross-validation" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("min_degree", "accuracy"), [(0, 1.0), (3, 0.75)])
def test_rare_nodes_learn_no_id(min_degree, accuracy, tmp_path):
    leaves = np.arange(2, 82)
    labels = (leaves % 2) ^ (leaves % 8 < 2)  # a leaf's hub tells three labels in four; only its id tells the rest
    tables = {"nodes": pa.table({"id": leaves, "label": labels}), "edges": pa.table({"from": leaves, "to": leaves % 2})}
    job = paper_job(
        tables,
        tmp_path,
        nodes={"paper": {"path": tables["nodes"], "label": "label"}},
        split={"valid": 0, "test": 0},
        model={"name": "rgcn", "hidden": 16, "fanouts": [4], "min_degree": min_degree},
        train={"steps": 60, "learning_rate": 0.03, "table_learning_rate": 1.0},
    )
    predicted = sage.run(job, quiet=True).predict().sort_by("id")["label"].to_numpy()[2:]
    assert (predicted.astype(int) == labels).mean() == accuracy


def test_a_short_run_predicts_as_well_as_it_fitted(tmp_path):
    job = ring_job(RINGS, tmp_path, split={"valid": 0, "test": 0}, train={"steps": 20, "learning_rate": 0.01})
    assert np.equal(sage.run(job, quiet=True).predict()["label"], RINGS["graphs"]["shape"]).mean() > 0.9


def test_a_column_of_folds_and_a_resume_in_the_second(tmp_path, capsys):
    folds = pa.array([None] * 10 + ["a"] * 20 + ["b"] * 30)
    job = ring_job(RINGS | {"graphs": RINGS["graphs"].append_column("fold", folds)}, tmp_path / "whole")
    job["nodes"]["ring"]["split"], job["train"] = "fold", QUICK | {"checkpoint_every": 2}
    assert [fold["graphs"] for fold in sage.run(job, quiet=True).report["evaluation"]["folds"]] == [20, 30]
    interrupted(job, 7, output=tmp_path / "broken")
    sage.run(job, output=tmp_path / "broken")
    assert "Resuming from the checkpoint at step 2." in capsys.readouterr().err
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")
    assert len(list((tmp_path / "broken/weights").iterdir())) == 1
    with pytest.raises(DataError, match=r"split.folds is 3, but the split column 'fold' names 2"):
        sage.run(job, overrides={"split.folds": 3}, quiet=True)


@pytest.mark.parametrize("signal", ["edge features", "graph features", "structure"])
def test_what_a_graph_is_labelled_by(signal, tmp_path):
    """Stored graphs, given again in files, are new ones and get the same scores."""
    bonded = np.asarray(RINGS["graphs"]["shape"]) == "bonded"
    by_atom, edges = bonded[np.asarray(RINGS["nodes"]["graph"])], RINGS["edges"]
    edges = (
        edges.filter(by_atom | (np.arange(len(edges)) % 2 == 0))
        if signal == "structure"
        else edges.append_column("double", [by_atom])
    )
    tables = RINGS | {"edges": edges, "graphs": RINGS["graphs"].append_column("mass", [bonded * 2.0])}
    overrides = {
        "edge features": {"edges.bond.features": {"double": "category"}, "model.name": "mpnn"},
        "graph features": {"nodes.ring.features": {"mass": "number"}, "model.name": "graphsage"},
        "structure": {},
    }[signal] | {"nodes.atom.features": {}, "model.readout": "mean", "split": {"valid": 0, "test": 0.3}}
    model = sage.run(ring_job(tables, tmp_path / "out"), overrides=overrides, quiet=True)
    assert model.info()["metrics"]["model"]["accuracy"]["mean"] > 0.9
    for name, table in tables.items():
        pyarrow.csv.write_csv(table, tmp_path / f"{name}.csv")
    words = ["predict", "out", "nodes.csv", "--edges", "edges.csv", "--features", "ring=graphs.csv", "--json"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        again = pa.Table.from_pylist(json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)).sort_by(
            "id"
        )
    assert again["label"] == model.predict()["label"]
    np.testing.assert_allclose(again["score"], model.predict()["score"], atol=1e-4)
    with pytest.raises(QueryError, match="need their bond edges"):
        model.predict(tables["nodes"])


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"edges.in.target.type": "atom"}, "no relation has the node type 'ring'"),
        ({"edges.in.source.type": "ring", "edges.in.target.type": "atom"}, "which graph each node is in"),
        ({"model.min_degree": 2}, "min_degree does not apply"),
        ({"split.test": 0.2}, "takes the place of valid and test"),
        ({"model.name": "spectral"}, "spectral is for the task classify-nodes"),
    ],
)
def test_jobs_that_cannot_work(overrides, words, tmp_path):
    with pytest.raises(JobError, match=words):
        sage.run(ring_job(RINGS, tmp_path), overrides=overrides, quiet=True)

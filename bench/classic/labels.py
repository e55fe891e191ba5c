"""Classifiers and embeddings on the public sets, each through its job file in `pipelines/`."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import yaml
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer
from threadpoolctl import threadpool_limits

import sage

ROOT = Path(__file__).parents[2]
_SPLITS = 3


@dataclass(frozen=True)
class Row:
    """A job file, pointed at the set `data`. `paper` is the published figure."""

    job: str
    data: str
    changes: dict[str, Any] = field(default_factory=dict)
    paper: str = ""
    seeds: int = 5


def _named(name: str, job: str, papers: dict[str, str], seeds: int, **more: Any) -> dict[tuple[str, str], Row]:
    changes = {"model.name": name, **{f"model.{key}": value for key, value in more.items()}}
    label = ", ".join(["default" if name == "sage" else name, *more.values()])
    return {(label, data): Row(job, data, changes, paper, seeds) for data, paper in papers.items()}


_CITATIONS = {"cora": "", "citeseer": ""}
ROWS = {
    **_named("gcn", "cora-gcn", {"cora": "81.5", "citeseer": "70.3"}, 5),
    **_named("chebnet", "cora-chebnet", {"cora": "81.2", "citeseer": "69.8"}, 5),
    **_named("planetoid", "cora-planetoid", {"cora": "75.7", "citeseer": ""}, 3),
    **_named("planetoid-inductive", "cora-planetoid", {"cora": "", "citeseer": "64.7"}, 3),
    **_named("sage", "cora-gcn", _CITATIONS, 3),
    **_named("spectral", "cora-spectral", _CITATIONS, 2),
    **_named("deepwalk", "cora-manifold", {"cora": "67.2", "citeseer": "43.2"}, 3),
    **{
        key: row
        for name in ("pca", "mds", "isomap", "lle", "laplacian")
        for key, row in _named(name, "cora-manifold", {"cora": ""}, 1).items()
    },
    **_named("deepwalk", "blogcatalog-deepwalk", {"blogcatalog": "41.5"}, 3),
    **_named("node2vec", "blogcatalog-node2vec", {"blogcatalog": "40.4"}, 3),
    **_named("planetoid", "blogcatalog-labels", {"blogcatalog": ""}, 1),
    **_named("gin", "proteins-gin", {"mutag": "89.4", "proteins": "74.1"}, 2),
    **_named("gin", "proteins-gin", {"mutag": ""}, 1, readout="mean"),
    **_named("gin", "proteins-gin", {"mutag": ""}, 1, readout="attention"),
    **_named("mpnn", "mutag-mpnn", {"mutag": ""}, 1),
}


def job_of(row: Row) -> dict[str, Any]:
    job = yaml.safe_load((ROOT / f"pipelines/{row.job}.yaml").read_text())
    for table in [*job.get("nodes", {}).values(), *job["edges"].values()]:
        table["path"] = str(ROOT / "data" / row.data / Path(table["path"]).name)
    return dict(job)


def coordinates(model: sage.Model, folder: Path) -> np.ndarray:
    """By id. A node with no edge has none, and gets zeros."""
    model.export(folder, "coordinates")
    table = pq.read_table(folder / model.job.candidate_type)
    found = np.stack(table["embedding"].to_numpy(zero_copy_only=False))
    vectors = np.zeros((np.max(table["id"]) + 1, found.shape[1]), np.float32)
    vectors[np.asarray(table["id"])] = found
    return vectors


@threadpool_limits.wrap(1)  # these small fits are slower on several threads
def probe(vectors: np.ndarray, data: str) -> dict[str, float]:
    """Logistic regression on the vectors, centred and scaled to a root mean square length of 2."""
    nodes = pq.read_table(ROOT / f"data/{data}/nodes.parquet").sort_by("id")
    vectors = np.pad(vectors, ((0, len(nodes) - len(vectors)), (0, 0))).astype(float)
    vectors -= vectors.mean(axis=0)
    vectors *= 2 / np.sqrt((vectors**2).sum(axis=1).mean())
    if "split" in nodes.column_names:
        labels, split = (nodes[name].to_numpy(zero_copy_only=False) for name in ("label", "split"))
        fitted = LogisticRegression(max_iter=1000).fit(vectors[split == "train"], labels[split == "train"])
        return {"score": fitted.score(vectors[split == "test"], labels[split == "test"])}
    labels, scores = MultiLabelBinarizer().fit_transform(nodes["labels"].to_pylist()), []
    for seed in range(1, 1 + _SPLITS):
        train, test = np.array_split(np.random.default_rng(seed).permutation(len(nodes)), 2)
        logits = (
            OneVsRestClassifier(LogisticRegression())
            .fit(vectors[train], labels[train])
            .decision_function(vectors[test])
        )
        guessed = np.argsort(np.argsort(-logits)) < labels[test].sum(axis=1, keepdims=True)
        scores.append([f1_score(labels[test], guessed, average=it) for it in ("micro", "macro")])
    return dict(zip(("score", "macro_f1"), np.mean(scores, axis=0).tolist(), strict=True))


def measure(row: Row, seed: int) -> dict[str, float]:
    with TemporaryDirectory(prefix="sage-classic-") as folder:
        start, changes = time.process_time(), row.changes | {"seed": seed, "index": "none"}
        model = sage.run(job_of(row), output=f"{folder}/out", overrides=changes, quiet=True)
        cost = {"cpu_seconds": time.process_time() - start}
        if model.job.task == "embed":
            return probe(coordinates(model, Path(folder, "vectors")), row.data) | cost
        figures = model.info()["metrics"]["model"]
    judged = figures.get("known_count_f1") or figures["accuracy"]
    return {"score": judged["mean"], **({"fold_spread": judged["spread"]} if "spread" in judged else {}), **cost}

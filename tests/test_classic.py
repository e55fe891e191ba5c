"""Walks, the solved embeddings, and what each says when it cannot do a job."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import pdist

import sage
from sage.core.adjacency import Adjacency
from sage.core.errors import JobError, QueryError
from sage.manifold import methods, spectra
from sage.nn.lookup import Lle
from sage.sampling.corpus import Corpus
from tests.cases.graphs import PAPERS, WHOLE, new_papers
from tests.messy import keys_of
from tests.runs import same_group, vectors_of
from tests.worlds import paper_job


def matrix_of(pairs, weights=None):
    first, second = np.transpose(pairs)
    size = 1 + np.max(pairs)
    half = sparse.csr_array((np.ones(len(first)) if weights is None else weights, (first, second)), (size, size))
    return sparse.csr_array((half + half.T).toarray())


def lists_of(matrix, weighted=False):
    weights = matrix.data.astype(np.float32) if weighted else None
    return Adjacency(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), weights=weights)


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (4, 0.5)])
def test_steps_have_node2vecs_odds(p, q):
    matrix = matrix_of([(0, 1), (0, 2), (1, 2), (1, 3), (3, 4)], [1.0, 1, 2, 3, 1])
    corpus = Corpus(lists_of(matrix, weighted=True), keys_of(5), 4000, p, q)
    walks = corpus.walk(corpus.origins, 0)
    assert matrix.toarray()[walks[:, :-1], walks[:, 1:]].all()
    after = walks[:, 2:][(walks[:, :-2] == 0) & (walks[:, 1:-1] == 1)]
    odds = np.array([1 / p, 0, 2, 3 / q, 0])
    np.testing.assert_allclose(np.bincount(after, minlength=5) / len(after), odds / odds.sum(), atol=0.05)


def test_pairs_lie_within_the_window_and_stop_at_a_dead_end():
    chain = Adjacency(np.minimum(np.arange(31), 29), np.arange(1, 30, dtype=np.int32))
    pairs = Corpus(chain, keys_of(30), 12).pairs(0, 29, window=3, negatives=5, seed=0)
    gaps = np.repeat(pairs.nodes, np.diff(pairs.offsets)) - pairs.nodes[pairs.contexts]
    positive = pairs.weights > 0
    assert set(gaps[positive]) == {-3, -2, -1, 1, 2, 3}
    assert pairs.weights[positive].sum() == pytest.approx(1) and -pairs.weights[~positive].sum() == pytest.approx(
        5, 0.05
    )


@pytest.fixture(scope="module")
def two_parts():
    random = np.random.default_rng(0)
    chains = [(node, node + 1) for node in range(59) if node != 39]
    return matrix_of([*chains, *random.integers(40, size=(40, 2)), *random.integers(40, 60, (20, 2))]).sign()


def test_pca_is_the_centred_svd(two_parts):
    left, values, _ = np.linalg.svd(two_parts.toarray() - two_parts.mean(axis=0))
    np.testing.assert_allclose(pdist(methods.pca(two_parts, 5, 0)), pdist(left[:, :5] * values[:5]), atol=1e-6)


@pytest.mark.parametrize("landmarks", [5, 100])
def test_mds_lays_a_weighted_path_on_a_line(landmarks):
    path = matrix_of([(node, node + 1) for node in range(29)], 1.0 + np.arange(29) % 3)
    lengths = shortest_path(path.power(-1))[np.triu_indices(30, 1)]
    np.testing.assert_allclose(pdist(methods.mds(path, 2, 0, landmarks)), lengths, atol=1e-6)


def test_isomap_unrolls_a_band():
    band = matrix_of([(node, node + gap) for node in range(80) for gap in (1, 2, 3)])
    assert abs(np.corrcoef(methods.isomap(band, 1, 0, 20, 4)[:, 0], np.arange(83))[0, 1]) > 0.999


@pytest.mark.parametrize("dense_up_to", [0, 100])
def test_laplacian_skips_each_components_constant(dense_up_to, two_parts, monkeypatch):
    monkeypatch.setattr(spectra, "_DENSE_UP_TO", dense_up_to)
    degrees, dense = two_parts.sum(axis=1)[:, None], two_parts.toarray()
    values, found = np.sort(1 - np.linalg.eigvals(dense / degrees).real)[2:7], methods.laplacian(two_parts, 5, 0)
    np.testing.assert_allclose(degrees * found - dense @ found, values * degrees * found, atol=1e-6)
    np.testing.assert_allclose(found.T @ (degrees * found), np.eye(5), atol=1e-6)


def test_lle_leaves_the_least_error(two_parts):
    residual = np.eye(60) - two_parts.toarray() / two_parts.sum(axis=1)[:, None]
    errors = np.linalg.norm(residual @ methods.lle(two_parts, 4, 0), axis=0) / 60**0.5
    np.testing.assert_allclose(errors, np.linalg.svd(residual)[1][::-1][2:6], atol=1e-6)


def embedding(name, output, **changes):
    return paper_job(
        PAPERS, output, **{"task": "embed", "model": {"name": name, "dim": 5}, "train": {}, "split": WHOLE} | changes
    )


@pytest.mark.parametrize("name", ["pca", "mds", "isomap", "lle", "laplacian"])
def test_a_solved_model_is_published_like_any_other(name, tmp_path):
    job = embedding(name, tmp_path / "out", **({"split": None} if name == "pca" else {}))
    job["nodes"]["paper"]["path"] = pa.concat_tables(
        [PAPERS["nodes"], PAPERS["nodes"][:1].set_column(0, "id", [[999]])]
    )
    model = sage.run(job, quiet=True)
    assert same_group(model.similar(range(120), k=5)) > 0.7
    assert "takes no steps" in (tmp_path / "out/report.html").read_text()
    model.export(tmp_path / "vectors", "coordinates")
    lengths = np.linalg.norm(vectors_of(pq.read_table(tmp_path / "vectors/paper").sort_by("id")), axis=1)
    assert lengths[-1] == 0 < lengths[:-1].min() < 0.9 * lengths.max()
    with pytest.raises(QueryError, match=f"{name} has vectors only for .* use sage"):
        model.embed(edges=new_papers()[1])


@pytest.mark.parametrize(
    ("name", "overrides", "words"),
    [
        ("lle", {}, "at most 500 nodes, and this graph has 600. Use laplacian"),
        ("deepwalk", {"task": "recommend"}, "deepwalk is for the task embed"),
        ("deepwalk", {"model.options.p": 2}, "model.options: unknown key 'p'"),
        ("node2vec", {"model.options.q": 0}, r"model.options.q: .*found 0"),
        ("chebnet", {"model.fanouts": [3, 3, 3]}, "3 hops"),
        ("planetoid-inductive", {"task": "classify-nodes", "nodes.paper.features": {}}, "or use planetoid"),
    ],
)
def test_what_cannot_work_says_so_before_training(name, overrides, words, tmp_path, monkeypatch):
    monkeypatch.setattr(Lle, "most_nodes", 500)
    with pytest.raises(JobError, match=words):
        sage.run(embedding(name, tmp_path), overrides=overrides, quiet=True)
    assert not (tmp_path / "weights").exists()

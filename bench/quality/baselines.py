"""Classic recommenders over a binary (users, items) matrix."""

import re
from collections import Counter

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from bench.quality.scoring import CHUNK_CELLS, Exam, Scorer
from bench.quality.sets import Data


def popularity(x: sp.csr_matrix) -> Scorer:
    degree = x.getnnz(axis=0).astype(np.float32)
    return lambda users: np.tile(degree, (len(users), 1))


def als(x: sp.csr_matrix, factors: int, alpha: float, regularisation: float) -> Scorer:
    """Implicit ALS (Hu et al. 2008), on every core unless OMP_NUM_THREADS says otherwise."""
    with threadpool_limits(1, "blas"):  # its own threads call BLAS
        model = AlternatingLeastSquares(factors, regularisation, alpha, random_state=0)
        model.fit(x, show_progress=False)
    return lambda users: model.user_factors[users] @ model.item_factors.T


def item_knn(x: sp.csr_matrix, neighbours: int, shrink: float, power: float) -> Scorer:
    """Sum each history item's top similarities.

    sim(i, j) = covisits(i, j) / (degree(i)^(1 - power) degree(j)^power + shrink)
    """
    by_item = x.T.tocsr()
    degree = np.maximum(by_item.getnnz(axis=1), 1).astype(np.float32)
    step = max(1, CHUNK_CELLS // len(degree))
    blocks = []
    for first in range(0, len(degree), step):
        block = (by_item[first : first + step] @ x).tocsr()
        for row in range(block.shape[0]):
            span = slice(block.indptr[row], block.indptr[row + 1])
            items, sims = block.indices[span], block.data[span]
            sims /= degree[first + row] ** (1 - power) * degree[items] ** power + shrink
            sims[items == first + row] = 0
            if (extra := len(sims) - neighbours) > 0:
                sims[np.argpartition(sims, extra)[:extra]] = 0
        block.eliminate_zeros()
        blocks.append(block.copy())  # The copy frees the pruned entries.
    similarity = sp.vstack(blocks, format="csr")
    return lambda users: (x[users] @ similarity).toarray()


def ease(x: sp.csr_matrix, regularisation: float) -> Scorer:
    """EASE (Steck 2019): scores = X - X P / diag(P), P = (XᵀX + λI)⁻¹.

    Inverts the smaller Gram matrix: memory is min(users, items)² floats.
    """
    by_item = x.T.tocsr()
    dual = x.shape[0] < x.shape[1]
    gram = (x @ by_item if dual else by_item @ x).toarray()
    gram[np.diag_indices_from(gram)] += regularisation
    inverse = np.ascontiguousarray(scipy.linalg.inv(gram, overwrite_a=True))
    if not dual:
        return lambda users: x[users].toarray() - x[users] @ inverse / inverse.diagonal()
    # Woodbury: X P = (X Xᵀ + λI)⁻¹ X, and λ P = I - Xᵀ X P.
    solved = by_item @ inverse
    diagonal = (1 - np.ravel(by_item.multiply(solved).sum(axis=1))) / regularisation
    return lambda users: x[users].toarray() - solved[:, users].T / diagonal


def tfidf_profile(data: Data, exam: Exam) -> Scorer:
    """The cosine of a cold item with the sum of the history's unit TF-IDF vectors. Only cold items are ranked."""
    assert data.items is not None
    items = data.items.set_index("item").loc[exam.item_ids]
    documents = [Counter(re.findall(r"\w\w+", title.lower())) for title in items.title.fillna("")]
    if "tags" in data.features:
        for document, tags in zip(documents, items.tags, strict=True):
            document.update(f"#{tag}" for tag in (() if tags is None else tags))
    columns: dict[str, int] = {}
    indices = [columns.setdefault(term, len(columns)) for document in documents for term in document]
    counts = np.array([count for document in documents for count in document.values()])
    rarity = 1 + np.log((1 + len(documents)) / (1 + np.bincount(indices)))
    offsets = np.cumsum([0, *map(len, documents)])
    vectors = sp.csr_matrix(((1 + np.log(counts)) * rarity[indices], indices, offsets))
    vectors = sp.diags(1 / np.maximum(scipy.sparse.linalg.norm(vectors, axis=1), 1e-12)) @ vectors
    warm = exam.train.shape[1]

    def scores(users: np.ndarray) -> np.ndarray:
        cold = (exam.train[users] @ vectors[:warm] @ vectors[warm:].T).toarray()
        return np.pad(cold, ((0, 0), (warm, 0)), constant_values=-np.inf)

    return scores
